"""Programs for tests/user/groups.rs."""

import os

from prelude import read, write


def make_unrelated_file_with_the_mode_of(original, name):
    read(original)
    write(name, "x")
    os.chmod(name, os.stat(original).st_mode)
