"""Programs for tests/user/commands.rs."""

import os

from prelude import libc

PR_SET_DUMPABLE = 4


def exec_with_hidden_arguments(program, arguments):
    """No other process may look into one that is not dumpable, so the guard cannot read what it executes."""
    libc.prctl(PR_SET_DUMPABLE, 0)
    os.execv(program, arguments)
