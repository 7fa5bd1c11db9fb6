"""opencode."""

import json
import os
from pathlib import Path

from ..home import save
from ..protocols import Call, Json
from .agent import Agent

SETTINGS = ".config/opencode/opencode.json"


class Opencode(Agent):
    name = "opencode"
    token_files = (".local/share/opencode/auth.json",)
    ready_text = "ctrl+p"
    quit_command = "/exit"
    skills_directory = ".config/opencode/skills"
    skill_tool = ("skill", "name")

    def configure(self) -> None:
        # It tries to install a package at each start. With no network, the retries would take over a minute.
        os.environ["npm_config_fetch_retries"] = "0"
        provider = {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": f"{self.model_url}/v1"}, "models": {"m": {}}}
        save(self.home / SETTINGS, {"model": "scripted/m", "provider": {"scripted": provider}})

    def log_in(self, token: str) -> None:
        save(self.home / self.token_files[0], {"scripted": {"type": "api", "key": token}})

    def add_mcp_server(self, command: list[str]) -> None:
        settings = json.loads((self.home / SETTINGS).read_text())
        settings["mcp"] = {"files": {"type": "local", "command": command}}
        save(self.home / SETTINGS, settings)

    def headless(self, prompt: str) -> list[str]:
        return ["opencode", "run", "--auto", *self.options, prompt]

    def full_screen(self) -> list[str]:
        return ["opencode", *self.options]

    def shell(self, command: str) -> Call:
        return Call("bash", {"command": command, "description": "Run a command"})

    def read(self, path: Path) -> Call:
        return Call("read", {"filePath": str(path)})

    def edit(self, path: Path, old_line: str, new_line: str) -> Call:
        return Call("edit", {"filePath": str(path), "oldString": old_line, "newString": new_line})

    def write(self, path: Path, content: str) -> Call:
        return Call("write", {"filePath": str(path), "content": content})

    def mcp(self, tool: str, arguments: Json) -> Call:
        return Call(f"files_{tool}", arguments)
