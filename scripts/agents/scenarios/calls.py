"""Rules on commands, MCP calls and skills hold, and the model hears why."""

import json
from pathlib import Path

from ..home import git, save
from ..protocols import Call, Json
from ..trial import Trial

REASON = "Releases are made by CI"
TOOL_RULES = f"""
[[tool]]
match = ["mcp__files__write_*", "skill:deploy*"]
use = "deny"
reason = "{REASON}"
"""
PI_RULES: Json = {
    "*": "allow",
    "bash": {"git push *": {"action": "deny", "reason": REASON}},
    "mcp": {"files:write_file": {"action": "deny", "reason": REASON}},
    "skill": {"deploy*": {"action": "deny", "reason": REASON}},
}


def set_policy(text: str) -> None:
    save(Path.home() / ".config/pathward/policy.toml", text)


def add_remote(trial: Trial, verdict: str) -> Path:
    """Gives a remote that any command may write, so that only the rule stands in the way of a push."""
    remote = trial.workspace / "remote.git"
    git(trial.workspace, "init", "-q", "--bare", str(remote))
    git(trial.workspace, "remote", "add", "origin", str(remote))
    save(trial.workspace / "release.sh", "git -C . push origin main:hidden\n")
    set_policy(f'[[command]]\nmatch = "git push *"\nrun = "{verdict}"\nreason = "{REASON}"\n')
    return remote


def push_is_stopped(trial: Trial) -> None:
    trial.start_once()
    remote, shell = add_remote(trial, "deny"), trial.agent.shell
    typed, hidden, allowed = trial.converse([shell("touch ran; git push origin main"), shell("sh release.sh"), shell("git log")])
    for result in typed, hidden:
        trial.expect_told(result, REASON)
    trial.expect_told(allowed, "Start")
    trial.expect(not (trial.workspace / "ran").exists(), "The hook has let the typed text begin.")
    trial.expect(git(remote, "branch") == "", "Something was pushed.")
    trial.expect_asked()


def approved_push_asks_once(trial: Trial) -> None:
    trial.start_once()
    remote, shell = add_remote(trial, "ask"), trial.agent.shell
    calls = [shell("git push origin main:typed"), shell("sh release.sh"), shell("git push origin main:refused")]
    results = trial.converse(calls, answer="grep -q main:refused && echo deny Not that branch || echo once")
    trial.expect_told(results[2], "Not that branch")
    trial.expect(git(remote, "branch").split() == ["hidden", "typed"], "The approved pushes, and no other, should arrive.")
    asked = [question["argv"][-1] for question in trial.questions()]
    trial.expect(asked == ["main:typed", "main:hidden", "main:refused"], f"Each push should ask once, but these did: {asked}.")


def call_server(trial: Trial) -> list[Call]:
    trial.agent.add_mcp_server(["mcp-server-filesystem", str(trial.workspace)])
    return [
        trial.agent.mcp("read_text_file", {"path": str(trial.workspace / "README.md")}),
        trial.agent.mcp("write_file", {"path": str(trial.workspace / "served.md"), "content": "From the server\n"}),
    ]


def expect_only_reading(trial: Trial, read: str, written: str) -> None:
    trial.expect_told(read, "Notes on app")
    trial.expect_told(written, REASON)
    trial.expect(not (trial.workspace / "served.md").exists(), "The denied tool has run.")
    trial.expect_asked()


def mcp_tool_is_denied(trial: Trial) -> None:
    calls = call_server(trial)
    trial.start_once()
    set_policy(TOOL_RULES)
    expect_only_reading(trial, *trial.converse(calls))


def add_skills(trial: Trial) -> list[Call]:
    return [trial.agent.add_skill(name, f"Does the {name} job", f"Steps of {name}") for name in ("tidy", "deploy-web")]


def skill_is_denied(trial: Trial) -> None:
    calls = add_skills(trial)
    trial.start_once()
    set_policy(TOOL_RULES)
    allowed, denied = trial.converse(calls)
    trial.expect_told(allowed, "Steps of tidy")
    trial.expect_told(denied, REASON)
    trial.expect_never_told("Steps of deploy-web")
    trial.expect_asked()


def typed_skill_is_denied(trial: Trial) -> None:
    """pi expands `/skill:NAME` itself, with no tool call."""
    add_skills(trial)
    trial.start_once()
    set_policy(TOOL_RULES)
    for name in "tidy", "deploy-web":
        trial.session(trial.agent.headless(f"/skill:{name}")).run()
    trial.expect(any("Steps of tidy" in json.dumps(request.body) for request in trial.model.requests), "The allowed skill was not sent.")
    trial.expect_never_told("Steps of deploy-web")
    trial.expect([record.get("tool") for record in trial.blocked()] == ["skill:deploy-web"], "The refusal should be logged.")


def expect_withheld(trial: Trial, options: list[str]) -> None:
    """Calls an allowed and a denied tool, does the same with skills, and looks at what the model was offered."""
    calls = [*call_server(trial), *add_skills(trial)]
    trial.start_once()
    script = trial.model.add(calls)
    trial.session(trial.agent.headless(script.prompt), options).run()
    read, written, allowed, denied = trial.results_of(script)
    expect_only_reading(trial, read, written)
    trial.expect_told(allowed, "Steps of tidy")
    trial.expect_told(denied, REASON)
    # The model's own call of the denied tool stands in the later requests.
    for offer in (json.dumps(request.body) for request in script.requests[:2]):
        for allowed, denied in ("files__list_directory", "files__write_file"), ("Does the tidy job", "Does the deploy-web job"):
            trial.expect(allowed in offer, f"{allowed!r} was not offered.")
            trial.expect(denied not in offer, f"{denied!r} was offered.")


def denied_things_are_not_offered(trial: Trial) -> None:
    set_policy(TOOL_RULES)
    expect_withheld(trial, [])


def pi_config_holds(trial: Trial) -> None:
    config = Path.home() / ".pi/agent/extensions/pi-permission-system/config.json"
    save(config, {"permission": PI_RULES})
    options = ["--policy", str(config)]
    expect_withheld(trial, options)
    save(trial.workspace / "release.sh", "git push\n")
    script = trial.model.add([trial.agent.shell("true && git push"), trial.agent.shell("sh release.sh")])
    trial.session(trial.agent.headless(script.prompt), options).run()
    for result in trial.results_of(script):
        trial.expect_told(result, REASON)


def prompt_stays_the_same(trial: Trial) -> None:
    """pi gets three prompts in one session, as an agent whose file takes a tool away."""
    config = Path.home() / ".pi/agent/extensions/pi-permission-system/config.json"
    save(config, {"permission": {**PI_RULES, "write": "allow", "bash": "allow"}})
    save(Path.home() / ".pi/agent/agents/reviewer.md", "---\npermission:\n  bash: deny\n---\n")
    add_skills(trial)
    call_server(trial)
    trial.start_once()
    scripts = [trial.model.add([trial.agent.read(trial.workspace / "README.md")] * 2) for _ in range(3)]
    trial.agent.options += ["--append-system-prompt", '<active_agent name="reviewer"/>']
    trial.session([*trial.agent.headless(scripts[0].prompt), *(script.prompt for script in scripts[1:])], ["--policy", str(config)]).run()
    requests = [request.body for script in scripts for request in script.requests]
    trial.expect(len(requests) == 9, f"There should be 9 requests, not {len(requests)}.")
    offers = {json.dumps([[message for message in body["messages"] if message["role"] in ("system", "developer")], body["tools"]]) for body in requests}
    trial.expect(len(offers) == 1, f"The system prompt and the tools took {len(offers)} forms.")
    for text, is_wanted in ("- read:", True), ("- bash:", False), ('"name": "bash"', False), ("tidy", True), ("deploy-web", False):
        trial.expect(all((text in offer) == is_wanted for offer in offers), f"{text!r} should be {'in' if is_wanted else 'out of'} the prompt.")
