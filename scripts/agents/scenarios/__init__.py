"""The scenarios. To add one, write a function that takes a `Trial` and states its targets, and list it here."""

from collections.abc import Callable
from typing import NamedTuple

from ..drivers import AGENTS
from ..trial import Trial
from . import background, calls, history, network, reasons, tokens, work


class Scenario(NamedTuple):
    play: Callable[[Trial], None]
    agents: tuple[str, ...] = tuple(AGENTS)


SCENARIOS = {
    "first-start": Scenario(work.first_start),
    "later-start": Scenario(work.later_start),
    "screen-first-start": Scenario(work.first_start_on_screen),
    "screen-later-start": Scenario(work.later_start_on_screen),
    "sandbox": Scenario(work.in_own_sandbox, ("claude", "codex")),
    "screen-sandbox": Scenario(work.in_own_sandbox_on_screen, ("claude", "codex")),
    "env-file": Scenario(work.beside_env_file),
    "worktree": Scenario(work.in_linked_worktree),
    "mcp": Scenario(work.through_mcp_server),
    "at-once": Scenario(work.three_sessions_at_once),
    "add-dir": Scenario(work.in_added_directory, ("claude", "codex", "gemini")),
    "reason": Scenario(reasons.model_is_told_the_reason),
    "settings-file": Scenario(reasons.with_settings_file, ("claude",)),
    "settings-inline": Scenario(reasons.with_inline_settings, ("claude",)),
    "answers": Scenario(reasons.model_is_told_the_answers, ("claude", "pi")),
    "why": Scenario(reasons.why_in_own_sandbox, ("codex",)),
    "own-token": Scenario(tokens.own_token_asks_only_for_commands),
    "other-tokens": Scenario(tokens.other_tokens_are_denied),
    "destroy": Scenario(history.destroyed_work_comes_back),
    "push-denied": Scenario(calls.push_is_stopped),
    "push-approved": Scenario(calls.approved_push_asks_once),
    "mcp-denied": Scenario(calls.mcp_tool_is_denied),
    "skill-denied": Scenario(calls.skill_is_denied, ("claude", "opencode", "gemini", "pi")),
    "skill-typed": Scenario(calls.typed_skill_is_denied, ("pi",)),
    "not-offered": Scenario(calls.denied_things_are_not_offered, ("claude", "pi")),
    "pi-config": Scenario(calls.pi_config_holds, ("claude", "pi")),
    "same-prompt": Scenario(calls.prompt_stays_the_same, ("pi",)),
    "strict": Scenario(network.under_strict),
    "screen-strict": Scenario(network.under_strict_on_screen),
    "sandbox-strict": Scenario(network.in_own_sandbox_under_strict, ("claude", "codex")),
    "upload": Scenario(network.upload_is_stopped),
    "background": Scenario(background.ended_job_is_named, ("claude",)),
    "background-wait": Scenario(background.awaited_job_finishes, ("claude",)),
}
