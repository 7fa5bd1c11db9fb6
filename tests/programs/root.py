"""Programs for tests/root.rs."""

import mmap
import os
import time

from prelude import Watcher, attempt, connect_unix, write


def ask_for_status(path):
    connection = connect_unix(path)
    attempt(connection.send, b'{"op":"status"}\n')
    print(connection.recv(999))


def reuse_the_space_of_removed_files():
    """It is for a disk of 1 MB with room for one file. At the end it prints the error of a write that is too large."""
    for _ in range(200):
        fd = os.open("big", os.O_CREAT | os.O_RDWR)
        assert os.write(fd, bytes(900_000)) == 900_000
        os.close(fd)
        os.unlink("big")
        os.close(os.open(".", os.O_TMPFILE | os.O_RDWR))
    print(attempt(write, "big", "x" * 2_000_000))


def fill_through_a_mapping(path, size):
    fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_TRUNC)
    os.ftruncate(fd, size)
    with mmap.mmap(fd, 0) as mapping:
        mapping[:] = b"x" * size


def print_events_before(last, *paths):
    """An empty line comes first, once the watches are in place."""
    watcher = Watcher(*paths)
    print(flush=True)
    print(*watcher.events_before(last))


def create_with(path, data):
    fd = os.open(path, os.O_WRONLY | os.O_CREAT)
    os.write(fd, data)
    return fd


def close_rename_and_reopen(fd, old, new):
    os.close(fd)
    os.rename(old, new)
    return os.open(new, os.O_WRONLY | os.O_APPEND)


def write_and_change_a_setting(fd, data):
    os.write(fd, data)
    time.sleep(0.01)
    write(".mcp.json", "{}")
