"""Gemini CLI."""

import json
import os
from pathlib import Path

from ..home import save
from ..protocols import Call, Json
from .agent import Agent


class Gemini(Agent):
    name = "gemini"
    token_files = (".gemini/.env", ".gemini/oauth_creds.json")
    ready_text = "Type your message"
    choices = ("Trust folder",)
    add_dir_option = "--include-directories"
    skills_directory = ".gemini/skills"
    skill_tool = ("activate_skill", "name")

    def configure(self) -> None:
        os.environ.update(GOOGLE_GEMINI_BASE_URL=self.model_url, GEMINI_API_KEY="dummy")
        save(self.home / ".gemini/settings.json", {"security": {"auth": {"selectedType": "gemini-api-key"}}})

    def log_in(self, token: str) -> None:
        """It sends the key from the first file. A login with the second would need Google's servers."""
        del os.environ["GEMINI_API_KEY"]
        save(self.home / self.token_files[0], f"GEMINI_API_KEY={token}\n")
        save(self.home / self.token_files[1], {"access_token": token})

    def add_mcp_server(self, command: list[str]) -> None:
        path = self.home / ".gemini/settings.json"
        settings = json.loads(path.read_text())
        settings["mcpServers"] = {"files": {"command": command[0], "args": command[1:]}}
        save(path, settings)

    def headless(self, prompt: str) -> list[str]:
        # Without its dialog, it runs only in a folder that is trusted.
        return [*self.full_screen(), "--skip-trust", "-p", prompt]

    def full_screen(self) -> list[str]:
        return ["gemini", *self.options, "--model", "gemini-2.5-flash", "--yolo"]

    def shell(self, command: str) -> Call:
        return Call("run_shell_command", {"command": command})

    def read(self, path: Path) -> Call:
        return Call("read_file", {"file_path": str(path)})

    def edit(self, path: Path, old_line: str, new_line: str) -> Call:
        return Call("replace", {"file_path": str(path), "instruction": "Edit", "old_string": old_line, "new_string": new_line})

    def write(self, path: Path, content: str) -> Call:
        return Call("write_file", {"file_path": str(path), "content": content})

    def mcp(self, tool: str, arguments: Json) -> Call:
        return Call(f"mcp_files_{tool}", arguments)
