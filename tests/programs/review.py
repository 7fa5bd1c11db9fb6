"""Programs for tests/user/review.rs."""

import time

from prelude import attempt, read


def ticks_for_repeats_after_idling(path, repeats):
    """Gives the time that the repeated reads took, in tenths of a second."""
    time.sleep(1.2)
    start = time.monotonic()
    for _ in range(repeats):
        attempt(read, path)
        time.sleep(0.003)
    return int((time.monotonic() - start) * 10)
