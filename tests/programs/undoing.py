"""Programs for tests/user/undoing.rs."""

import mmap
import os
import sqlite3

from prelude import HOME


class OpenFiles:
    """An old file, a new one and a mapping, which all stay open."""

    def __init__(self):
        self.files = open("held", "r+", buffering=1), open("new", "w", buffering=1)
        self.pages = mmap.mmap(os.open("mapped", os.O_RDWR), 0)

    def overwrite_with(self, digit):
        for file in self.files:
            file.seek(0)
            file.write(f"{digit}\n")
        self.pages[0] = ord(str(digit))
        self.pages.flush()


def execute(sql):
    db = sqlite3.connect("store")
    db.executescript(sql)
    db.close()


def execute_and_crash(sql):
    """The change stays in the database's log."""
    db = sqlite3.connect("store")
    db.executescript(sql)
    os._exit(0)


def print_row_count():
    db = sqlite3.connect("store")
    print(*db.execute("select count(*) from t"))
    db.close()


def move_to_the_cache_and_back(name, times):
    for _ in range(times):
        os.rename(name, f"{HOME}/.npm/{name}")
        os.rename(f"{HOME}/.npm/{name}", name)
