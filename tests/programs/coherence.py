"""Programs for tests/user/coherence.rs."""

import mmap
import os
import time

from prelude import attempt, libc, read, tree, until, write

IN_CREATE = 0x100


def open_and_read_both_links(first, second):
    """Gives the first name's open file, once the kernel has cached both names."""
    time.sleep(0.03)
    held = open(first)
    read(second)
    read(first)
    return held


def reopen_and_read(file):
    return read(f"/proc/self/fd/{file.fileno()}")


def open_once_it_exists(awaited, path):
    until(lambda: os.path.exists(awaited))
    return open(path)


def miss_one_and_stat_another(missing, other):
    error = attempt(read, missing)
    os.stat(other)
    return error


def replace_until_done(path):
    """Each version has at least 100 copies of one digit."""
    version = 0
    while not os.path.exists("done"):
        version += 1
        write("new", str(version % 10) * (100 + version % 7))
        os.rename("new", path)


def torn_reads(path):
    """The errors and mixed versions that many reads get. It ends `replace_until_done`."""
    texts = [attempt(read, path) for _ in range(1500)]
    write("done", "")
    return {text for text in texts if len(set(text)) != 1 or len(text) < 100}


def names_and_attributes():
    names = tree(), os.path.exists("new"), os.path.exists("empty/f")
    return *names, os.stat("d/f").st_mtime_ns if os.path.exists("d/f") else 0


def follow_and_append(directory, name):
    """Enters a directory and opens a file twice: for reading at its end, and for appending lines."""
    os.chdir(directory)
    reader = open(name)
    reader.read()
    return reader, open(name, "a", buffering=1)


def exist(*paths):
    return tuple(os.path.exists(path) for path in paths)


def hears_own_creation():
    watcher = libc.inotify_init()
    libc.inotify_add_watch(watcher, b".", IN_CREATE)
    write("made", "")
    return b"made" in os.read(watcher, 999)


def make_known(directory, may_fail=False):
    """Lists a directory a few times, with pauses in which the guard starts to watch it."""
    for _ in range(3):
        time.sleep(0.04)
        if may_fail:
            attempt(os.listdir, directory)
        else:
            os.listdir(directory)


def open_known(directory):
    make_known(directory)
    fd = os.open(directory, os.O_RDONLY)
    os.statvfs(".")
    time.sleep(0.1)
    return fd


def work_in_the_working_directory():
    return read("f"), write("new", ""), sorted(os.listdir()), attempt(read, "key"), os.getcwd().split("proj/")[1]


class Mapping:
    """A shared mapping of a whole file."""

    def __init__(self, path):
        self.file = open(path, "r+b")
        self.pages = mmap.mmap(self.file.fileno(), 0)

    def write_and_pause(self, offset, byte):
        self.pages[offset : offset + 1] = byte
        time.sleep(0.1)

    def write_and_close(self, offset, byte):
        self.pages[offset : offset + 1] = byte
        self.pages.close()
        self.file.close()
