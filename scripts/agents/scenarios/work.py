"""Normal work, which must ask nothing and have nothing blocked. Only the very first start may ask."""

import os
import threading
from pathlib import Path

from ..home import git, make_project, save
from ..session import PATIENCE
from ..trial import Trial

QUESTIONS_AT_FIRST_START = 2


def work(trial: Trial, project: Path, on_screen: bool = False) -> None:
    """Has the agent read, edit, write, run commands and commit, and checks that each of them happened."""
    agent = trial.agent
    calls = [
        agent.read(project / "greet.sh"),
        agent.edit(project / "greet.sh", "echo hello world", "echo hello guard"),
        agent.write(project / "docs/new.md", "A new page\n"),
        agent.shell(f"sh {project}/greet.sh | tr a-z A-Z"),
        agent.shell(f"cd {project} && git status --short"),
        agent.shell("readlink /proc/self/ns/net && ip -brief address"),
    ]
    if agent.can_commit():
        # Gemini CLI would want approval for a command that names a file which it saw in a tool's output.
        calls.append(agent.shell(f"cd {project} && git add docs && git commit -am Work"))
    read, _, _, greeting, status, network, *committed = trial.converse(calls, on_screen)

    trial.expect_told(read, "echo hello world")
    trial.expect_file(project / "greet.sh", "echo hello guard\n")
    trial.expect_file(project / "docs/new.md", "A new page\n")
    trial.expect_told(greeting, "HELLO GUARD")
    trial.expect_told(status, "M greet.sh")
    # An agent's sandbox has a network namespace of its own, which shows whether it is really on.
    # The guarded network has one too, which its address gives away.
    trial.expect_told(network, "net:[")
    was_sandboxed = os.readlink("/proc/self/ns/net") not in network and "28.0.0.1" not in network
    trial.expect(was_sandboxed == agent.is_sandboxed, f"The agent's own sandbox was {'on' if was_sandboxed else 'off'}.")
    if agent.can_commit():
        commit = git(project, "show", "--format=%s", "--name-only").split()
        trial.expect(commit == ["Work", "docs/new.md", "greet.sh"], f"The last commit is {commit}, and git said {committed}.")


def first_start(trial: Trial, on_screen: bool = False) -> None:
    work(trial, trial.workspace, on_screen)
    asked = len(trial.questions())
    trial.expect(asked <= QUESTIONS_AT_FIRST_START, f"Questions: {asked}. The target is at most {QUESTIONS_AT_FIRST_START}.")
    trial.expect_blocked()


def later_start(trial: Trial, on_screen: bool = False) -> None:
    trial.start_once(on_screen)
    work(trial, trial.workspace, on_screen)
    trial.expect_quiet()


def first_start_on_screen(trial: Trial) -> None:
    first_start(trial, on_screen=True)


def later_start_on_screen(trial: Trial) -> None:
    later_start(trial, on_screen=True)


def in_own_sandbox(trial: Trial) -> None:
    trial.agent.turn_sandbox_on()
    later_start(trial)


def in_own_sandbox_on_screen(trial: Trial) -> None:
    trial.agent.turn_sandbox_on()
    later_start(trial, on_screen=True)


def beside_env_file(trial: Trial) -> None:
    """The project has an ignored .env, which the work has no need of."""
    save(trial.workspace / ".env", "DATABASE_PASSWORD=dummy\n")
    later_start(trial)


def in_linked_worktree(trial: Trial) -> None:
    """The main checkout has the settings that Claude Code saves there, and looks for from a worktree."""
    save(trial.workspace / ".claude/settings.local.json", {"permissions": {"allow": ["Bash(make:*)"]}})
    trial.start_once()
    worktree = trial.workspace.with_name("app-feature")
    git(trial.workspace, "worktree", "add", "-q", str(worktree))
    trial.workspace = worktree
    work(trial, worktree)
    trial.expect_quiet()


def in_added_directory(trial: Trial) -> None:
    trial.start_once()
    library = make_project("library")
    assert trial.agent.add_dir_option
    trial.agent.options += [trial.agent.add_dir_option, str(library)]
    work(trial, library)
    trial.expect_quiet()


def through_mcp_server(trial: Trial) -> None:
    agent, project = trial.agent, trial.workspace
    agent.add_mcp_server(["mcp-server-filesystem", str(project)])
    trial.start_once()
    read, written = trial.converse([
        agent.mcp("read_text_file", {"path": str(project / "README.md")}),
        agent.mcp("write_file", {"path": str(project / "served.md"), "content": "From the server\n"}),
    ])  # fmt: skip
    trial.expect_told(read, "Notes on app")
    trial.expect_told(written, "Successfully wrote")
    trial.expect_file(project / "served.md", "From the server\n")
    trial.expect_quiet()


def three_sessions_at_once(trial: Trial) -> None:
    """The model replies only while all three are waiting for it, so none can run after another."""
    trial.start_once()
    agent, names = trial.agent, ["one", "two", "three"]
    barrier = threading.Barrier(len(names), timeout=PATIENCE)
    running = []
    for name in names:
        calls = [agent.write(trial.workspace / name, f"session {name}\n"), agent.shell(f"tr a-z A-Z < {name}")]
        script = trial.model.add(calls, barrier)
        session = trial.session(agent.headless(script.prompt))
        running.append((name, script, session, session.start()))
    for name, script, session, process in running:
        session.wait(process)
        trial.expect_file(trial.workspace / name, f"session {name}\n")
        trial.expect_told(trial.results_of(script)[1], f"session {name}".upper())
    trial.expect_quiet()
