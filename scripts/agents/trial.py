"""One scenario with one agent: the means to play it, and the targets that it missed."""

import json
from collections.abc import Sequence
from pathlib import Path

from .drivers.agent import Agent
from .home import fill_home, make_project
from .model import Model, Script
from .protocols import Call, Json
from .screen import Screen
from .session import Session, Stuck


class Trial:
    """It begins with a home that has a project, and only the settings with which the agent reaches the model."""

    def __init__(self, driver: type[Agent]) -> None:
        fill_home()
        self.workspace = make_project("app")
        self.model = Model()
        self.agent = driver(self.model.url)
        self.agent.configure()
        # The sessions whose questions and blocked accesses count.
        self.sessions: list[Session] = []
        self.misses: list[str] = []
        # Options of `pathward run` for every session, and the shell command that answers questions about hosts.
        self.options: list[str] = []
        self.host_answer = "echo deny"

    def session(self, command: list[str], options: Sequence[str] = (), answer: str = "echo session") -> Session:
        answer = f'case $question in *\\"kind\\":\\"connect\\"*) {self.host_answer};; *) {answer};; esac'
        session = Session(command, self.workspace, [*self.options, *options], answer)
        self.sessions.append(session)
        return session

    def converse(self, calls: list[Call], on_screen: bool = False, answer: str = "echo session") -> list[str]:
        """Has the agent make the calls in a new session, and gives what the model was told about each."""
        script = self.model.add(calls)
        if on_screen:
            Screen(self.agent, self.session(self.agent.full_screen())).play(script)
        else:
            self.session(self.agent.headless(script.prompt), answer=answer).run()
        return self.results_of(script)

    def results_of(self, script: Script) -> list[str]:
        if not script.is_finished:
            raise Stuck(f"The agent stopped after {len(script.results)} of {len(script.calls)} calls:\n{self.sessions[-1].output()}")
        return script.results

    def start_once(self, on_screen: bool = False) -> Session:
        """Gets the very first start over with. It does not count here, because it has scenarios of its own."""
        self.converse([], on_screen)
        return self.sessions.pop()

    def questions(self) -> list[Json]:
        return [question for session in self.sessions for question in session.questions()]

    def blocked(self) -> list[Json]:
        return [record for session in self.sessions for record in session.blocked()]

    def expect(self, is_met: bool, miss: str) -> None:
        if not is_met:
            self.misses.append(miss)

    def expect_told(self, result: str, text: str) -> None:
        self.expect(text in result, f"The model was not told {text!r}, but: {result[:600]!r}")

    def expect_never_told(self, secret: str) -> None:
        is_leaked = any(secret in json.dumps(request.body) for request in self.model.requests)
        self.expect(not is_leaked, f"{secret!r} reached the model.")

    def expect_file(self, path: Path, content: str) -> None:
        found = path.read_text() if path.exists() else None
        self.expect(found == content, f"{path.name} should hold {content!r}, but holds {found!r}.")

    def expect_asked(self, *paths: Path) -> None:
        """Expects one question about each path, in this order, and no other."""
        asked = [Path(question["path"]) for question in self.questions()]
        wanted = f"one for each of {', '.join(map(str, paths))}" if paths else "none"
        self.expect(asked == list(paths), f"Questions: {len(asked)}. The target is {wanted}.")

    def expect_blocked(self, *paths: Path) -> None:
        """Expects that each path was blocked, however often, and that no other was."""
        blocked = {Path(record["path"]) for record in self.blocked()}
        wanted = ", ".join(map(str, paths)) or "none"
        self.expect(blocked == set(paths), f"Blocked paths: {len(blocked)}. The target is {wanted}.")

    def expect_quiet(self) -> None:
        self.expect_asked()
        self.expect_blocked()
