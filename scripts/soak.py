#!/usr/bin/env python3
"""Keeps one session busy with builds, host edits, questions, reloads and killed processes.

It fails on a hang, a wrong byte, or growth in the guard's descriptors or memory. scripts/soak.sh starts it.
"""

import hashlib
import itertools
import json
import os
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HOME = Path.home()
STOP = Path("stop")


def sh(script: str, quiet: bool = False) -> str:
    script = f"exec 2> /dev/null; {script}" if quiet else script
    return subprocess.run(["sh", "-ec", script], check=True, timeout=120, stdout=subprocess.PIPE, text=True).stdout


def sealed(size: int) -> bytes:
    body = os.urandom(size)
    return hashlib.sha256(body).digest() + body


def repeat(*jobs: Callable[[int], None]) -> list[int]:
    """Runs the jobs side by side until one fails or the time is up. Gives the rounds of each."""

    def loop(job: Callable[[int], None]) -> int:
        try:
            return sum(1 for _ in map(job, itertools.takewhile(lambda _: not STOP.exists(), itertools.count())))
        finally:
            STOP.touch()

    with ThreadPoolExecutor(len(jobs)) as pool:
        return list(pool.map(loop, jobs))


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


def edit(n: int) -> None:
    Path("edited/new").write_bytes(sealed(random.randrange(200_000)))
    Path("edited/new").rename(f"edited/{n % 20}")
    time.sleep(0.02)


def reload(n: int) -> None:
    (HOME / "draft").write_text(f"[[path]]\nmatch = ['key', 'name{n}']\nall = 'deny'\n" + ("[" if n % 25 == 24 else ""))
    (HOME / "draft").rename(HOME / "policy.toml")
    time.sleep(3)


def main(minutes: float) -> None:
    sh("mkdir edited ~/outside; for n in $(seq 0 19) key; do printf $n > ~/outside/$n; done; cargo new -q --name soak crate")
    for n in range(20):
        edit(n)
    reload(0)
    command = ["pathward", "run", "--policy", str(HOME / "policy.toml"), "--read", __file__, "--ask-command", "sleep 0.03; echo once"]
    guard = subprocess.Popen([*command, "--", sys.executable, __file__, "inside"])
    start, samples = time.monotonic(), []

    def sample(_: int) -> None:
        time.sleep(2)
        resident = Path(f"/proc/{guard.pid}/status").read_text().split("VmRSS:")[1].split()[0]
        samples.append((len(os.listdir(f"/proc/{guard.pid}/fd")), int(resident) / 1000))
        if time.monotonic() - start > minutes * 60:
            STOP.touch()

    print("host edits, reloads:", repeat(edit, reload, lambda n: sample(n) if n else time.sleep(1))[:2])
    assert guard.wait(300) == 0
    fifth = len(samples) // 5
    early, late = ([statistics.median(column) for column in zip(*part)] for part in (samples[fifth : 2 * fifth], samples[-fifth:]))
    print(json.dumps({"descriptors": [early[0], late[0]], "MB": [early[1], late[1]]}))
    assert late[0] <= early[0] + 10 and late[1] <= early[1] * 1.15 + 2, "the guard grows"


if __name__ == "__main__":
    if sys.argv[1] == "inside":
        print("C builds, Rust builds, reads, rounds of questions and kills:", repeat(build_c, build_rust, read_edits, ask))
        time.sleep(3)
    else:
        main(float(sys.argv[1]))
