"""Programs for tests/user/judging.rs."""

import json
import os
import subprocess
import sys

from prelude import write


def run_with_a_closed_pipe_as_stdout(*command):
    reader, writer = os.pipe()
    os.close(reader)
    sys.exit(subprocess.call(command, stdout=writer))


def log_line(path, result, resolution):
    record = {
        "v": 1,
        "time": "2026-01-01T00:00:00Z",
        "session": "s",
        "kind": "read",
        "path": path,
        "location": "external",
        "result": result,
        "resolution": resolution,
        "gates": ["external"],
    }
    return json.dumps(record) + "\n"


def write_a_huge_log(name):
    """It has thousands of long paths in /srv/a and /srv/b that were allowed, and then the refusal of /srv/a/key."""
    allowed = [f"/srv/{top}/{number}/" + "f" * 2000 for top in "ab" for number in range(4000)]
    lines = [log_line(path, "allowed", "yolo") for path in allowed]
    write(name, "".join(lines) + log_line("/srv/a/key", "blocked", "user"))
