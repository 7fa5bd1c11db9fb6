#!/usr/bin/env python3
"""Measures what the rules on commands cost, against a session without them in the same run.

usage: scripts/bench.sh rules
"""

import json
import statistics
import tempfile
from contextlib import ExitStack
from pathlib import Path

from bench import BINARY, Shell, make_home, opened, sh

POLICY = '[[command]]\nmatch = ["git push *", "npm publish *"]\nrun = "ask"\n'
WRAPPERS = ["pathward run --", "pathward run --policy ../rules.toml --"]
TEXTS = {
    "three commands": "cd web && git status | head",
    "500 kB of commands": "echo a; " * 62_500,
    "2 MB of text": "a" * 2_000_000,
    "100,000 nested substitutions": "$(" * 100_000,
}


def compare(name: str, runs: list[tuple[Shell, str]], rounds: int) -> None:
    times = [[shell.run(command) * 1000 for shell, command in runs] for _ in range(rounds)]
    print("| {} | {:.1f} ms | {:.1f} ms |".format(name, *map(statistics.median, zip(*times))), flush=True)


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="pathward-bench.", dir="/var/tmp") as scratch, ExitStack() as stack:
        top = Path(scratch)
        top.chmod(0o755)
        sh("git init -q template", top)
        home = make_home(top, "user", Path(BINARY))
        (home / "rules.toml").write_text(POLICY)
        host = stack.enter_context(opened("native", home))
        shells = [stack.enter_context(opened("user", home, f"{wrapper[:-2]} --no-ask --")) for wrapper in WRAPPERS]
        print("| work | with no rule | with rules |\n|---|---|---|")
        compare("start and exit", [(host, f"{wrapper} true") for wrapper in WRAPPERS], 100)
        for command in "git --version", "/bin/true":
            compare(command, [(shell, f"{command} > /dev/null") for shell in shells], 300)
        for name, text in TEXTS.items():
            event = {"hook_event_name": "PreToolUse", "tool_name": "Bash", "tool_input": {"command": text}}
            (home / "work/event").write_text(json.dumps(event))
            compare(f"the hook, on {name}", [(shell, "pathward hook claude < event &> /dev/null || true") for shell in shells], 21)


if __name__ == "__main__":
    main()
