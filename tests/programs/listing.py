"""Programs for tests/user/listing.rs."""

import os
import time

from prelude import attempt


def list_and_pause(directory):
    os.listdir(directory)
    time.sleep(0.05)


def count_names_by_turns(directory, readers):
    """Several readers take one entry each in turn. Gives the number of distinct names that each has got."""
    turns = zip(*[os.scandir(directory) for _ in range(readers)])
    return [len({entry.name for entry in entries}) for entries in zip(*turns)]


def remove_while_listing(directory):
    removed = 0
    for entry in os.scandir(directory):
        os.remove(entry)
        removed += 1
    return removed


def print_distinct_listings(directory, seconds):
    end = time.time() + seconds
    results = set()
    while time.time() < end:
        results.add(str(attempt(os.listdir, directory)))
    print(*results)


def list_one_entry(directory):
    with os.scandir(directory) as entries:
        next(entries)
