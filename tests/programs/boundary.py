"""Programs for tests/user/boundary.rs."""

import os

from prelude import attempt, read, write


def probe_hidden_names():
    """Lists the workspace, and tries each way to reach `diary`, which exists, and `unwritten`, which does not."""
    names = os.listdir()
    results = [
        attempt(os.stat, "diary"),
        attempt(read, "diary/day"),
        attempt(os.mkdir, "diary"),
        attempt(write, "unwritten", ""),
        attempt(os.rename, "shown", "diary"),
    ]
    print(names, results)
