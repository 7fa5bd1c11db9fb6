"""Programs for tests/user/watching.rs."""

import os

from prelude import read, write

DIRECTORIES = [f"d{number}" for number in range(30)]


def files_in(directory):
    return [f"{directory}/{number}" for number in range(100)]


def make_many_files(text):
    for directory in DIRECTORIES:
        os.mkdir(directory)
        for path in files_in(directory):
            write(path, text)


def replace_many_files(text):
    for directory in DIRECTORIES:
        for path in files_in(directory):
            os.unlink(path)
            write(path, text)


def contents_of_many_files():
    return {read(path) for directory in DIRECTORIES for path in files_in(directory)}


def count_creations(events):
    return len({event for event in events if "create" in event})


def kinds_of(events):
    return " ".join(event.split()[1] for event in events)


def write_chmod_rename_and_remove():
    write("f", "a")
    os.chmod("f", 0o600)
    os.rename("f", "g")
    os.unlink("g")
