"""Programs for tests/user/locks.rs."""

import fcntl
import os
import signal
import time

from prelude import attempt, until


def open_locked(path, lock):
    """Opens a file and locks it with `lock`, which is `fcntl.flock` or `fcntl.lockf`."""
    file = open(path, "r+")
    lock(file, fcntl.LOCK_EX)
    return file


def open_and_read(path):
    file = open(path, "r+")
    file.read()
    return file


def write_and_close(file, text):
    with file:
        file.write(text)


def read_once_locked(file, lock):
    """Waits for the lock, reads the first three bytes and closes the file."""
    with file:
        lock(file, fcntl.LOCK_EX)
        return os.pread(file.fileno(), 3, 0)


def is_byte_free(file, offset):
    if attempt(fcntl.lockf, file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, offset) is not None:
        return False
    fcntl.lockf(file, fcntl.LOCK_UN)
    return True


def lock_through_two_descriptors(path, length):
    first, second = open(path, "r+"), open(path, "r+")
    fcntl.lockf(first, fcntl.LOCK_EX, length)
    fcntl.lockf(second, fcntl.LOCK_EX | fcntl.LOCK_NB, length)
    return first, second


class Lease:
    """A write lease on a file."""

    def __init__(self, path):
        self.is_wanted = False
        signal.signal(signal.SIGIO, self.note_request)
        self.fd = os.open(path, os.O_RDONLY)
        fcntl.fcntl(self.fd, fcntl.F_SETLEASE, fcntl.F_WRLCK)

    def note_request(self, *_):
        self.is_wanted = True

    def give_up_slowly(self):
        until(lambda: self.is_wanted)
        time.sleep(0.3)
        os.close(self.fd)
