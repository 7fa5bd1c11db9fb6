#!/usr/bin/env python3
"""Keeps one session busy with builds, host edits, questions, reloads and killed processes.

The history, content inspection, rules on commands and the guarded network are all on. The soak fails on a hang, a wrong
byte, a wrong verdict, work that cannot be brought back, or growth in the guard's descriptors or memory.
scripts/soak.sh starts it.
"""

import hashlib
import itertools
import json
import os
import random
import socket
import socketserver
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HOME = Path.home()
STOP = Path("stop")
# The session may connect to the first server, is asked about the second, and is denied the third.
VERDICTS = ["allow", "ask", "deny"]
RULES = """
sandbox.network = "guarded"
command = [{ match = "git tag *", run = "ask" }, { match = "git branch *", run = "deny" }]
"""
# This stands in for the user, who refuses whatever mentions the word "unwanted".
ANSWER = "sleep 0.03; if grep -q unwanted; then echo deny; else echo once; fi"


def sh(script: str, quiet: bool = False) -> str:
    script = f"exec 2> /dev/null; {script}" if quiet else script
    return subprocess.run(["sh", "-ec", script], check=True, timeout=120, stdout=subprocess.PIPE, text=True).stdout


def sealed(size: int) -> bytes:
    body = os.urandom(size)
    return hashlib.sha256(body).digest() + body


def repeat(*jobs: Callable[[int], None]) -> dict[str, int]:
    """Runs the jobs side by side until one fails or the time is up. Gives the rounds of each."""

    def loop(job: Callable[[int], None]) -> int:
        try:
            return sum(1 for _ in map(job, itertools.takewhile(lambda _: not STOP.exists(), itertools.count())))
        finally:
            STOP.touch()

    with ThreadPoolExecutor(len(jobs)) as pool:
        return {job.__name__: rounds for job, rounds in zip(jobs, pool.map(loop, jobs))}


def build_c(n: int) -> None:
    source = f'#include <stdio.h>\\nint main(void) {{ printf("%%d", {n}); }}'
    assert sh(f"mkdir -p c/{n}; cd c/{n}; printf '{source}' > m.c; cc -o m m.c; ./m; cd ..; rm -r {n}; sleep 0.5") == str(n)


def build_rust(n: int) -> None:
    Path("crate/src/main.rs").write_text(f'fn main() {{ print!("{n}"); }}')
    assert sh("cd crate; cargo run -q --offline; git add -A; git commit -qm round; sleep 2") == str(n)


def read_edits(n: int) -> None:
    content = Path(f"edited/{n % 20}").read_bytes()
    assert hashlib.sha256(content[32:]).digest() == content[:32], "a wrong byte"
    time.sleep(0.01)


def ask(n: int) -> None:
    assert sh(f"cat ~/outside/{n % 20}; cat ~/outside/key 2> /dev/null || true") == str(n % 20)
    sh(f"timeout -s KILL 0.0{n % 9 + 1} cat ~/outside/0 ~/outside/1 || sleep 0.3", quiet=True)
    sh("timeout -s KILL 0.05 sh -c 'while flock lock dd if=/dev/zero of=junk bs=64k count=4 status=none; do :; done' || sleep 0.3", quiet=True)


def succeeds(script: str) -> bool:
    return subprocess.run(["sh", "-ec", script], check=False, timeout=120, capture_output=True).returncode == 0


def change_git_settings(n: int) -> None:
    assert sh(f"cd settings; git config user.name N{n}; git config user.name") == f"N{n}\n"
    assert sh(f"cd settings; git config core.pager pager{n}; git config core.pager") == f"pager{n}\n"
    assert not succeeds(f"cd commands; git config core.pager unwanted{n}"), "a refused setting was written"
    assert "unwanted" not in Path("commands/.git/config").read_text()
    time.sleep(1)


def run_commands(n: int) -> None:
    assert sh(f"cd commands; git tag t{n}; git tag --list; git tag -d t{n} > /dev/null") == f"t{n}\n"
    assert not succeeds(f"cd commands; git branch b{n}"), "a denied command ran"
    time.sleep(1)


def connect(n: int) -> None:
    for verdict, port in zip(VERDICTS, json.loads(Path("ports").read_text())):
        sent = os.urandom(1 + n * 997 % 50_000)
        try:
            with socket.create_connection(("localhost", port), 120) as connection:
                connection.sendall(sent)
                received = connection.makefile("rb").read(len(sent))
        except OSError:
            received = b""
        assert received == (b"" if verdict == "deny" else sent), f"a connection that the rules {verdict} went wrong"
    time.sleep(0.2)


class Echo(socketserver.StreamRequestHandler):
    def handle(self) -> None:
        while received := self.connection.recv(1 << 16):
            self.connection.sendall(received)


def start_echo_server() -> int:
    """Gives the server's port."""
    server = socketserver.TCPServer(("127.0.0.1", 0), Echo)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server.server_address[1]


def edit(n: int) -> None:
    Path("edited/new").write_bytes(sealed(random.randrange(200_000)))
    Path("edited/new").rename(f"edited/{n % 20}")
    time.sleep(0.02)


def reload(n: int) -> None:
    """Replaces the policy. Now and then the new one is broken, and the old one must stay in force."""
    text = f"{RULES}[[path]]\nmatch = ['key', 'name{n}']\nall = 'deny'\n"
    for verdict, port in zip(VERDICTS, json.loads(Path("ports").read_text())):
        text += f"[[host]]\nmatch = 'localhost:{port}'\nconnect = '{verdict}'\n"
    (HOME / "draft").write_text(text + ("[" if n % 25 == 24 else ""))
    (HOME / "draft").rename(HOME / "policy.toml")
    time.sleep(3)


def list_changes(_: int) -> None:
    time.sleep(30)
    assert "precious" in sh("pathward changes precious")


def prepare() -> None:
    sh("mkdir edited ~/outside; for n in $(seq 0 19) key; do printf $n > ~/outside/$n; done; cargo new -q --name soak crate")
    sh("git init -q settings; git init -q commands; git -C commands commit -q --allow-empty -m first")
    Path("ports").write_text(json.dumps([start_echo_server() for _ in VERDICTS]))
    for n in range(20):
        edit(n)
    reload(0)


def footprint() -> tuple[int, float]:
    """The guard's open descriptors, and its resident size in MB. The guard is a child of `pathward run`."""
    pid = json.loads(sh("pathward status --json"))["sessions"][0]["pid"]
    resident = Path(f"/proc/{pid}/status").read_text().split("VmRSS:")[1].split()[0]
    return len(os.listdir(f"/proc/{pid}/fd")), int(resident) / 1000


def check_growth(samples: list[tuple[int, float]]) -> None:
    """Compares the second fifth of the samples with the last."""
    fifth = len(samples) // 5
    early = [statistics.median(column) for column in zip(*samples[fifth : 2 * fifth])]
    late = [statistics.median(column) for column in zip(*samples[-fifth:])]
    print(json.dumps({"descriptors": [early[0], late[0]], "MB": [early[1], late[1]]}))
    assert late[0] <= early[0] + 10 and late[1] <= early[1] * 1.15 + 2, "the guard grows"


def main(minutes: float) -> None:
    prepare()
    precious = sealed(300_000)
    Path("precious").write_bytes(precious)
    command = ["pathward", "run", "--policy", str(HOME / "policy.toml"), "--read", __file__, "--ask-command", ANSWER]
    session = subprocess.Popen([*command, "--", sys.executable, __file__, "inside"])
    start = time.monotonic()
    samples = []

    def sample(_: int) -> None:
        time.sleep(2)
        samples.append(footprint())
        if time.monotonic() - start > minutes * 60:
            STOP.touch()

    print("on the host:", repeat(edit, reload, list_changes, sample))
    assert session.wait(300) == 0
    sh("pathward undo --yes precious")
    assert Path("precious").read_bytes() == precious
    check_growth(samples)


def inside() -> None:
    os.remove("precious")
    print("inside:", repeat(build_c, build_rust, read_edits, ask, change_git_settings, run_commands, connect))
    # The host may still be taking its last sample.
    time.sleep(3)


if __name__ == "__main__":
    if sys.argv[1] == "inside":
        inside()
    else:
        main(float(sys.argv[1]))
