"""Programs for tests/user/asking.rs."""

import json
import os
import signal
import socket
import subprocess
import threading
import time

from prelude import HOME, OUT, attempt, libc, read, set_descriptor_limit, until, write

HARMLESS_SIGNALS = signal.SIGCHLD, signal.SIGWINCH, signal.SIGALRM


def read_while_open_and_just_after(path):
    with open(path):
        time.sleep(2.2)
        read(path)
    read(path)


def read_and_write_later(path):
    time.sleep(2.3)
    read(path)
    write(path, "")


def open_outside_with_handlers():
    """Exits with 0 if the open succeeds, and otherwise with 9. Python's own `open` would retry after a signal."""
    for number in signal.SIGINT, *HARMLESS_SIGNALS:
        signal.signal(number, lambda *_: None)
    os._exit(0 if libc.open(os.fsencode(OUT + "/x"), os.O_RDONLY) > 0 else 9)


def status_after_harmless_signals(process):
    for number in HARMLESS_SIGNALS:
        process.send_signal(number)
    time.sleep(0.3)
    return process.poll()


class Openers:
    """Threads that each open and close one file outside. A result is None, or the name of an error."""

    def __init__(self):
        # Each waiting open has taken a descriptor already.
        set_descriptor_limit(8192)
        threading.stack_size(1 << 16)
        self.results = []

    def open_and_close(self, path):
        self.results.append(attempt(lambda: os.close(os.open(path, os.O_RDONLY))))

    def start(self, names):
        for name in names:
            threading.Thread(target=self.open_and_close, args=[f"{OUT}/{name}"], daemon=True).start()

    def await_results(self, count):
        until(lambda: len(self.results) == count)
        return self.results


def start_writing_env():
    """First has the kernel cache the listing of `a`, and that `b/new` is missing."""
    os.listdir("a")
    os.path.exists("b/new")
    writer = threading.Thread(target=write, args=("a/.env", "x"))
    writer.start()
    return writer


def write_and_keep_open(path, text):
    file = open(path, "w")
    file.write(text)
    file.flush()
    return file


def ask_and_hang_up(name):
    """Poses as a session that asks one question, and ends without replying to the answer, which it returns."""
    question = {
        "event": "question",
        "id": 1,
        "session": name,
        "workspace": "/w",
        "kind": "read",
        "path": "/f",
        "location": "external",
        "scope": "/f",
        "scopes": ["/f"],
        "level": "read",
        "process": {},
        "also": [],
        "expires": "2100-01-01T00:00:00Z",
    }
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(name)
        server.listen()
        server.settimeout(20)
        with server.accept()[0] as peer, peer.makefile("rw") as lines:
            os.unlink(name)
            lines.readline()
            print(json.dumps(question), file=lines, flush=True)
            return json.loads(lines.readline())["answer"]


def approve_two_sessions_that_hang_up(answers):
    directory = HOME + "/.local/state/pathward/sessions"
    os.makedirs(directory)
    os.chdir(directory)
    approve = subprocess.Popen(["pathward", "approve"], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True)
    with approve.stdin:
        print(*answers, sep="\n", file=approve.stdin)
    for name in "ab":
        print(ask_and_hang_up(name))
    approve.wait()
