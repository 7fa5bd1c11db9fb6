"""Programs for tests/user/planting.rs."""

import mmap
import os

from prelude import EXCHANGE, link_descriptor, read, rename2, write

MONITOR = b"[core]\nfsmonitor = ./evil\n"


def move_an_open_config_to_a_hook():
    """The content is harmless as git's settings, and runs `evil` as a script."""
    fd = os.open("config.worktree", os.O_WRONLY | os.O_CREAT, 0o755)
    os.write(fd, b"#!/bin/sh\n[user]\nname = $(./evil)\n")
    os.rename("config.worktree", ".git/hooks/pre-commit")
    os.close(fd)


def write_after_a_rename(access):
    fd = os.open("new", access | os.O_CREAT)
    os.write(fd, read(".git/config").encode() + b"# a\n")
    os.rename("new", ".git/config")
    os.write(fd, MONITOR)


def write_after_completing_a_git_directory():
    fd = os.open("d/hooks/pre-receive", os.O_WRONLY | os.O_CREAT, 0o755)
    os.mkdir("d/refs")
    os.write(fd, read("hook").encode())


def write_after_linking_an_unnamed_file():
    fd = os.open(".", os.O_TMPFILE | os.O_RDWR, 0o755)
    link_descriptor(fd, ".git/hooks/pre-commit")
    os.write(fd, read("hook").encode())


def exchange_config(path):
    write("new", MONITOR, "wb")
    rename2(path, "new", EXCHANGE)


def write_through_a_mapping_after_a_rename():
    write("new", read(".git/config") + "\n" * 99)
    pages = mmap.mmap(os.open("new", os.O_RDWR), 0)
    os.rename("new", ".git/config")
    pages[-len(MONITOR) :] = MONITOR
    pages.flush()
