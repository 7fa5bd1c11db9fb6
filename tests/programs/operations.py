"""Carries out the operations of the property tests."""

import json
import os
import subprocess

from prelude import EXCHANGE, NOREPLACE, attempt, link_descriptor, read, rename2, write

held = {}


def fill_slots(count):
    """Gives each slot a descriptor, so that any operation can follow any other."""
    for slot in range(count):
        held[slot] = os.open(".", os.O_TMPFILE | os.O_RDWR)


def read_through_proc(fd):
    with open(f"/proc/self/fd/{fd}", "rb") as file:
        return file.read()


def perform(operation):
    """Takes one `Op` of tests/user/operations.rs, as JSON. Gives what it has read, if anything."""
    match json.loads(operation):
        case {"Write": [path, length]}:
            write(path, "w" * length)
        case {"Append": [path, length]}:
            write(path, "a" * length, "a")
        case {"CreateNew": path}:
            write(path, "x", "x")
        case {"Read": path}:
            return read(path)
        case {"MakeDirectory": path}:
            os.mkdir(path)
        case {"MakeDirectories": path}:
            os.makedirs(path)
        case {"RemoveDirectory": path}:
            os.rmdir(path)
        case {"Unlink": path}:
            os.unlink(path)
        case {"Rename": [old, new]}:
            os.rename(old, new)
        case {"RenameNoReplace": [old, new]}:
            rename2(old, new, NOREPLACE)
        case {"Exchange": [one, other]}:
            rename2(one, other, EXCHANGE)
        case {"Link": [old, new]}:
            os.link(old, new, follow_symlinks=False)
        case {"Symlink": [target, path]}:
            os.symlink(target, path)
        case {"Truncate": [path, length]}:
            os.truncate(path, length)
        case {"OpenTruncating": path}:
            os.close(os.open(path, os.O_RDONLY | os.O_TRUNC))
        case {"Chmod": [path, mode]}:
            os.chmod(path, mode)
        case {"List": path}:
            return sorted(os.listdir(path))
        case {"SetXattr": [path, value]}:
            os.setxattr(path, "user.n", bytes([value]))
        case {"GetXattr": path}:
            return os.getxattr(path, "user.n")
        case {"Hold": [slot, path]}:
            held[slot] = os.open(path, os.O_RDWR | os.O_CREAT)
        case {"HoldPath": [slot, path]}:
            held[slot] = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        case {"WriteHeld": [slot, offset]}:
            return os.pwrite(held[slot], b"p" * 9, offset)
        case {"ReadHeld": slot}:
            return os.pread(held[slot], 9999, 0)
        case {"TruncateHeld": [slot, length]}:
            os.ftruncate(held[slot], length)
        case {"LinkHeld": [slot, path]}:
            link_descriptor(held[slot], path)
        case {"ReopenHeld": slot}:
            return read_through_proc(held[slot])
        case unknown:
            raise ValueError(f"there is no operation {unknown}")
    return None


def count_refusals(*operations):
    """Prints how many of the operations are refused, and whether `pathward why` names the path of each."""
    refused = []
    for path, operation in operations:
        if attempt(perform, operation) == "EACCES":
            refused.append(os.path.realpath(path))
    why = subprocess.check_output(["pathward", "why"], text=True)
    print(len(refused), all(path in why for path in refused))
