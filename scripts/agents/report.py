"""The outcomes as Markdown."""

import re
import textwrap
from collections import Counter
from typing import NamedTuple

from .protocols import Json


class Outcome(NamedTuple):
    misses: list[str]
    questions: list[Json]
    blocked: list[Json]

    def summary(self) -> str:
        counts = str(len(self.questions))
        if self.blocked:
            counts += f", {sum(record['count'] for record in self.blocked)} blocked"
        return f"**{counts} MISS**" if self.misses else counts


def describe(access: Json) -> str:
    """Describes a question, or a record of the log."""
    process = access.get("process") or {}
    rule = access.get("rule") or access.get("resolution") or "no rule"
    subject = " ".join(access.get("argv", [])) or access.get("tool") or access["path"]
    if "host" in access:
        subject = f"{access['host']}:{access['port']}"
    return f"{access['kind']} `{subject}` by {process.get('name')} ({rule})"


def details(agent: str, scenario: str, outcome: Outcome) -> str:
    items = Counter(miss.strip() for miss in outcome.misses)
    items.update(f"Asked: {describe(question)}" for question in outcome.questions)
    for record in outcome.blocked:
        items[f"Blocked: {describe(record)}"] += record["count"]
    lines = [f"### {agent} {scenario}"]
    for item, count in items.items():
        text = textwrap.indent(re.sub(r"\n\s*\n", "\n", item), "  ").lstrip()
        lines.append(f"- {text}" + (f" ({count} times)" if count > 1 else ""))
    return "\n".join(lines)


def table(versions: dict[str, str], outcomes: dict[tuple[str, str], Outcome]) -> str:
    """`outcomes` is by agent and scenario. A cell has the number of questions, and is empty if it was not played."""
    rows = [["questions", *(f"{agent} {version}" for agent, version in versions.items())], ["---"] * (len(versions) + 1)]
    for scenario in dict.fromkeys(scenario for _, scenario in outcomes):
        cells = [outcomes.get((agent, scenario)) for agent in versions]
        rows.append([scenario, *(outcome.summary() if outcome else "" for outcome in cells)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
