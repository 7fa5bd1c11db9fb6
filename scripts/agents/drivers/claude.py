"""Claude Code."""

import os
import subprocess
from pathlib import Path

from ..home import save
from ..protocols import Call, Json
from ..session import PATIENCE
from .agent import Agent


class Claude(Agent):
    name = "claude"
    token_files = (".claude/.credentials.json",)
    ready_text = "accept edits on"
    choices = ("Yes, I trust this folder",)
    quit_command = "/exit"
    add_dir_option = "--add-dir"
    skills_directory = ".claude/skills"
    skill_tool = ("Skill", "skill")

    def configure(self) -> None:
        os.environ.update(ANTHROPIC_BASE_URL=self.model_url, ANTHROPIC_AUTH_TOKEN="dummy")
        # Its onboarding needs the internet.
        save(self.home / ".claude.json", {"hasCompletedOnboarding": True})

    def log_in(self, token: str) -> None:
        del os.environ["ANTHROPIC_AUTH_TOKEN"]
        login = {"accessToken": token, "expiresAt": 2**42, "scopes": ["user:inference"]}
        save(self.home / self.token_files[0], {"claudeAiOauth": login})

    def add_mcp_server(self, command: list[str]) -> None:
        add = ["claude", "mcp", "add", "--scope", "user", "files", "--", *command]
        subprocess.run(add, check=True, stdout=subprocess.DEVNULL, timeout=PATIENCE)

    def turn_sandbox_on(self) -> None:
        super().turn_sandbox_on()
        save(self.home / ".claude/settings.json", {"sandbox": {"enabled": True}})

    def headless(self, prompt: str) -> list[str]:
        return [*self.full_screen(), "-p", prompt]

    def full_screen(self) -> list[str]:
        return ["claude", *self.options, "--allowedTools", "Bash,Read,mcp__files", "--permission-mode", "acceptEdits"]

    def shell(self, command: str) -> Call:
        return Call("Bash", {"command": command})

    def read(self, path: Path) -> Call:
        return Call("Read", {"file_path": str(path)})

    def edit(self, path: Path, old_line: str, new_line: str) -> Call:
        return Call("Edit", {"file_path": str(path), "old_string": old_line, "new_string": new_line})

    def write(self, path: Path, content: str) -> Call:
        return Call("Write", {"file_path": str(path), "content": content})

    def mcp(self, tool: str, arguments: Json) -> Call:
        return Call(f"mcp__files__{tool}", arguments)
