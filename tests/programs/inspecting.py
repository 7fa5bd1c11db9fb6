"""Programs for tests/user/inspecting.rs."""

import json
import os
import shutil

from prelude import HOME, read, write

HOOK = ".husky/pre-commit"


def rewrite_and_copy_over(path, copy):
    write(path, read(path))
    shutil.copy2(copy, path)


def write_each(path, *texts):
    for text in texts:
        write(path, text)


def truncate_and_write_past_the_end():
    """Prints the size and content that the writer sees, and then what a reader sees after a sync.

    It gives that reader, so that the caller can keep it open.
    """
    with open(HOOK, "r+b", buffering=0) as writer:
        reader = open(HOOK, "rb", buffering=0)
        reader.read()
        writer.truncate(3)
        writer.seek(5)
        writer.write(b"x")
        print(writer.seek(0, os.SEEK_END), os.pread(writer.fileno(), 9, 0))
        os.fsync(writer.fileno())
        print(os.pread(reader.fileno(), 9, 0))
    return reader


def append_and_sync(path, data):
    file = open(path, "ab", buffering=0)
    file.write(data)
    os.fsync(file.fileno())
    return file


def write_through_several_handles():
    first, second = open(".envrc", "ab", buffering=0), open(".envrc", "ab", buffering=0)
    first.write(b"A")
    second.write(b"B")
    second.close()
    first.close()

    with open(HOOK, "wb", buffering=0) as hook:
        hook.write(b"new")
        print(read(HOOK))
        write(HOOK, "+more", "a")
    print(read(HOOK))

    write_each(HOOK, "", "new+more")
    print(read(".envrc"))


def update_claudes_state(**changes):
    path = HOME + "/.claude.json"
    state = json.loads(read(path))
    state.update(changes)
    with open(path, "w") as file:
        json.dump(state, file, indent=1)
