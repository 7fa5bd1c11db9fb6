"""What the tests' Python snippets can use, and what the modules in tests/programs import as `prelude`."""

import contextlib
import ctypes
import errno
import fcntl
import io
import json
import linecache
import mmap
import os
import resource
import select
import signal
import socket
import sqlite3
import stat
import struct
import subprocess
import sys
import threading
import time
import traceback

libc = ctypes.CDLL(None, use_errno=True)
HOME, OUT = os.environ["HOME"], os.environ["OUT"]
# In seconds. It is a little less than the time limit of a whole snippet.
PATIENCE = int(os.environ["TEST_LIMIT"]) - 10
NOREPLACE, EXCHANGE = 1, 2
FOR_SNIPPETS = fcntl, mmap, signal, socket, sqlite3, threading
sys.modules["prelude"] = sys.modules[__name__]


def read(path):
    with open(path) as file:
        return file.read()


def write(path, text, mode="w"):
    with open(path, mode) as file:
        file.write(text)


def attempt(action, *arguments, **options):
    """The result of a call, or the name of its error."""
    try:
        return action(*arguments, **options)
    except OSError as error:
        return errno.errorcode[error.errno]


def checked(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def rename2(old, new, flags):
    checked(libc.renameat2(-100, os.fsencode(old), -100, os.fsencode(new), flags))


def link_descriptor(fd, name):
    checked(libc.linkat(-100, f"/proc/self/fd/{fd}".encode(), -100, os.fsencode(name), 0x400))


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


def set_descriptor_limit(limit):
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))


def tree(top="."):
    """Everything beneath a directory, in a form that can be compared."""
    found = []
    for name in sorted(os.listdir(top)):
        path = os.path.join(top, name)
        info = os.lstat(path)
        if stat.S_ISDIR(info.st_mode):
            content = tree(path)
        elif stat.S_ISLNK(info.st_mode):
            content = os.readlink(path)
        else:
            content = (info.st_size, info.st_nlink, attempt(read, path))
        found.append((name, oct(info.st_mode), content))
    return found


class Watcher:
    """An inotify instance on some paths."""

    EVENTS = {
        0x2: "modify", 0x4: "attrib", 0x8: "close_write", 0x40: "moved_from", 0x80: "moved_to", 0x100: "create",
        0x200: "delete", 0x400: "delete_self",
    }  # fmt: skip

    def __init__(self, *paths):
        self.fd = checked(libc.inotify_init())
        mask = sum(self.EVENTS)
        self.paths = {checked(libc.inotify_add_watch(self.fd, os.fsencode(path), mask)): path for path in paths}

    def events_before(self, last):
        """The events up to the first about the name `last`, each as `watched path, event, name`."""
        events = []
        while True:
            assert select.select([self.fd], [], [], PATIENCE)[0], f"nothing came about {last}, only {events}"
            data = os.read(self.fd, 1 << 16)
            while data:
                watch, mask, _, length = struct.unpack_from("iIII", data)
                name, data = os.fsdecode(data[16 : 16 + length].rstrip(b"\0")), data[16 + length :]
                if name == last:
                    return events
                words = [word for bit, word in self.EVENTS.items() if mask & bit]
                events += [f"{self.paths[watch]} {word} {name}".strip() for word in words]


def connect(host, port):
    return socket.create_connection((host, port), PATIENCE)


def connect_unix(path):
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(path)
    return connection


def receive_all(connection):
    with connection:
        return connection.makefile("rb").read()


def exchange(host, port, data):
    """All that a server replies to the data, and to the end of the data."""
    connection = connect(host, port)
    connection.sendall(data)
    # After a reset this fails with another error, which would hide the first.
    attempt(connection.shutdown, socket.SHUT_WR)
    return receive_all(connection)


def echoes(connection):
    try:
        connection.sendall(b"\0")
        return connection.recv(1) == b"\0"
    except ConnectionError:
        return False


def reaches(host, port=7):
    """Whether an echo server answers."""
    try:
        with connect(host, port) as connection:
            return echoes(connection)
    except ConnectionError:
        return False


def sh(script):
    done = subprocess.run(["sh", "-c", script], stdin=subprocess.DEVNULL, capture_output=True, check=False)
    print((done.stdout + done.stderr).decode(errors="replace"), end="")


def load(source):
    """Defines the names of a module from tests/programs, so that tracebacks show its lines."""
    name = "<" + source.partition("\n")[0].strip('".') + ">"
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    exec(compile(source, name, "exec"), globals())


def serve():
    """Runs each snippet from stdin, and replies with what it printed and how it failed."""
    for line in sys.stdin:
        printed, failure = io.StringIO(), None
        try:
            with contextlib.redirect_stdout(printed):
                exec(json.loads(line), globals())
        except Exception:
            failure = traceback.format_exc()
        print(json.dumps([printed.getvalue(), failure]), flush=True)
