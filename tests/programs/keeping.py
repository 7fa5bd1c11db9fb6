"""Programs for tests/user/keeping.rs."""

import os


def links_after_removal(path):
    with open(path) as file:
        os.remove(path)
        return os.fstat(file.fileno()).st_nlink
