"""Programs for tests/user/trips.rs."""

import os

from prelude import read, write


def create_and_write_twice(path):
    fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL)
    os.write(fd, b"a")
    os.write(fd, b"b")
    os.close(fd)


def open_densely():
    for _ in range(2000):
        os.close(os.open("f", os.O_RDONLY))


def open_densely_and_then_change():
    open_densely()
    for _ in range(200):
        write("g", "text")
        os.remove("g")


def read_densely():
    for _ in range(5000):
        assert read("f") == "text"
