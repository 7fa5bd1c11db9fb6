"""What a scenario can ask of any agent."""

from abc import ABC, abstractmethod
from pathlib import Path

from ..home import save
from ..protocols import Call, Json


class Agent(ABC):
    name: str
    # The files in which it keeps its tokens, from the home.
    token_files: tuple[str, ...]
    # Its full-screen interface shows this text whenever it takes input.
    ready_text: str
    # What a user picks in the dialogs that it shows at start.
    choices: tuple[str, ...] = ()
    quit_command = "/quit"
    # The option that lets it work in a further directory, if it has one.
    add_dir_option: str | None = None
    # Where it looks for the user's skills, from the home, and the tool that uses one, with the key for its name.
    skills_directory = ".agents/skills"
    skill_tool: tuple[str, str] | None = None

    def __init__(self, model_url: str) -> None:
        self.model_url = model_url
        self.home = Path.home()
        # A scenario can add options for all later starts here.
        self.options: list[str] = []
        # Whether it runs commands in a sandbox of its own. Only Claude Code and Codex can.
        self.is_sandboxed = False

    @abstractmethod
    def configure(self) -> None:
        """Writes the settings and sets the variables without which it cannot reach the model, and no others."""

    @abstractmethod
    def log_in(self, token: str) -> None:
        """Puts the token in each of `token_files`, and leaves the agent no other key to send to the model."""

    @abstractmethod
    def add_mcp_server(self, command: list[str]) -> None:
        """Adds a server called `files` to the user's settings."""

    def add_skill(self, name: str, description: str, text: str) -> Call:
        """Gives the call with which the model uses the new skill. Without a tool for that, it reads the file."""
        file = self.home / self.skills_directory / name / "SKILL.md"
        save(file, f"---\nname: {name}\ndescription: {description}\n---\n{text}\n")
        return Call(self.skill_tool[0], {self.skill_tool[1]: name}) if self.skill_tool else self.read(file)

    def turn_sandbox_on(self) -> None:
        self.is_sandboxed = True

    def can_commit(self) -> bool:
        return True

    @abstractmethod
    def headless(self, prompt: str) -> list[str]:
        """Gives the command that works on one prompt, and needs no approval of the agent's own."""

    @abstractmethod
    def full_screen(self) -> list[str]:
        """Gives the command for the full-screen interface, likewise."""

    @abstractmethod
    def shell(self, command: str) -> Call: ...

    @abstractmethod
    def read(self, path: Path) -> Call: ...

    @abstractmethod
    def edit(self, path: Path, old_line: str, new_line: str) -> Call: ...

    @abstractmethod
    def write(self, path: Path, content: str) -> Call: ...

    @abstractmethod
    def mcp(self, tool: str, arguments: Json) -> Call:
        """Calls a tool of the server called `files`."""
