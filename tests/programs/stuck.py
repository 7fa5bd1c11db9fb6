"""Programs for tests/user/stuck.rs."""

import subprocess
import threading
import time

from prelude import HOME, read, until


def start_reader():
    return subprocess.Popen(["cat", HOME + "/stuck/f"], stdout=subprocess.PIPE)


def keeps_waiting(process):
    before = read(f"/proc/{process.pid}/schedstat")
    time.sleep(0.3)
    return read(f"/proc/{process.pid}/schedstat") == before


def start_readers(count):
    """Starts readers of the stuck file, of which the first can be killed.

    The kernel sends one lookup for all of them, and as on any FUSE mount, only the reader that sent it can be killed
    meanwhile. So the others start once the first one waits for its reply.
    """
    first = start_reader()
    until(lambda: keeps_waiting(first))
    return [first] + [start_reader() for _ in range(count - 1)]


def outputs(readers):
    return {reader.communicate()[0] for reader in readers}


def start_mkdir():
    maker = subprocess.Popen(["mkdir", HOME + "/stuck/new"])
    time.sleep(0.3)
    return maker


class Lister:
    """A process that lists the stuck directory when it is told to."""

    def __init__(self):
        self.process = subprocess.Popen("read line; ls ~/stuck", shell=True, stdin=subprocess.PIPE)

    def go(self):
        self.process.stdin.close()
        time.sleep(0.3)


def start_closing(file):
    threading.Thread(target=file.close).start()
    time.sleep(0.3)
