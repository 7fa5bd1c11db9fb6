"""Stores a policy, trust, grants, logs and session records with the last release, and opens them with today's binary.

usage: stored_files.py RELEASED_BINARY

scripts/promises.sh runs this in a throwaway home, with today's binary on the PATH.
"""

import json
import subprocess
import sys
from pathlib import Path

HOME = Path.home()
TODAY = "pathward"
RELEASED = sys.argv[1]
USER_POLICY = "[[path]]\nmatch = '*.private'\nall = 'deny'\nreason = 'It is private.'\n"
WORKSPACE_POLICY = "[[external]]\nmatch = '~/trusted'\nread = 'allow'\n"
# The last name is not UTF-8.
DIRECTORIES = ["trusted", "readable", "writable", "answered", "approved", "refused", "odd \n\udcff"]
# Whether each command works. The stored policy, trust or grant decides, since nobody is there to ask.
EXPECTED = {
    "cat ~/trusted/f": True,
    "touch ~/trusted/f": False,
    "cat ~/readable/f": True,
    "touch ~/readable/f": False,
    "touch ~/writable/f": True,
    "cat ~/answered/f": True,
    "cat ~/odd*/f": True,
    "cat ~/approved/f": False,
    "cat ~/refused/f": False,
    "cat a.private": False,
}


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, timeout=60, capture_output=True, text=True).stdout


def works(binary: str, option: str, script: str) -> bool:
    command = [binary, "run", option, "--", "sh", "-c", script]
    return subprocess.run(command, check=False, timeout=60, capture_output=True).returncode == 0


def store() -> None:
    for name in DIRECTORIES:
        (HOME / name).mkdir()
        (HOME / name / "f").touch()
    Path("a.private").touch()
    (HOME / ".config/pathward").mkdir(parents=True)
    (HOME / ".config/pathward/policy.toml").write_text(USER_POLICY)
    Path(".pathward.toml").write_text(WORKSPACE_POLICY)
    output_of(RELEASED, "trust", "--yes")
    output_of(RELEASED, "allow", "--always", HOME / "readable")
    output_of(RELEASED, "allow", "--always", HOME / DIRECTORIES[-1])
    output_of(RELEASED, "allow", "--always", "--write", HOME / "writable")
    assert works(RELEASED, "--ask-command=echo always", "cat ~/answered/f")
    assert works(RELEASED, "--ask-command=echo once", "cat ~/approved/f")
    assert not works(RELEASED, "--ask-command=echo deny", "cat ~/refused/f")


def check_verdicts(binary: str) -> None:
    found = {script: works(binary, "--no-ask", script) for script in EXPECTED}
    assert found == EXPECTED, f"{binary}: {found}"


def includes(new: object, old: object) -> bool:
    """Whether `new` is `old`, apart from keys that were added."""
    if isinstance(new, dict) and isinstance(old, dict):
        return all(key in new and includes(new[key], value) for key, value in old.items())
    if isinstance(new, list) and isinstance(old, list):
        return len(new) == len(old) and all(map(includes, new, old))
    return new == old


def compare(*arguments: str) -> int:
    """Checks that both binaries print the same JSON lines. Gives their number."""
    old = [json.loads(line) for line in output_of(RELEASED, *arguments).splitlines()]
    new = [json.loads(line) for line in output_of(TODAY, *arguments).splitlines()]
    assert old and includes(new, old), f"{arguments} gave {old}, and now gives {new}"
    return len(old)


def main() -> None:
    store()
    check_verdicts(RELEASED)
    print("grants:", compare("grants", "--json"))
    print("log records:", compare("review", "--json", "--all", "--approved"))
    print("sessions:", compare("review", "--json", "--sessions"))
    compare("status", "--json")
    check_verdicts(TODAY)
    print("accesses with the same verdict:", len(EXPECTED))

    # Adding a grant rewrites their file, which must lose none of the old ones.
    output_of(TODAY, "allow", "--always", "--command", "git push")
    check_verdicts(TODAY)


if __name__ == "__main__":
    main()
