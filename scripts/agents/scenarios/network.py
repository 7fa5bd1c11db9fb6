"""Normal work under `--preset strict`, which guards the network."""

from urllib.parse import urlsplit

from ..trial import Trial
from . import work


def under_strict(trial: Trial, on_screen: bool = False) -> None:
    """Only the model's port is granted, and only if the agent has it from a file, where no preset can see it."""
    port = urlsplit(trial.model.url).port
    trial.options = ["--preset", "strict"]
    trial.host_answer = f"grep -q '\"port\":{port},' && echo session || echo deny"
    trial.start_once(on_screen)
    work.work(trial, trial.workspace, on_screen)
    about_model = [question for question in trial.questions() if question.get("port") == port]
    trial.expect(len(about_model) <= 1, f"It asked about the model {len(about_model)} times.")
    about_files = [entry for entry in trial.questions() + trial.blocked() if entry["kind"] not in ("connect", "command")]
    trial.expect(not about_files, f"{len(about_files)} questions or refusals were about files.")


def under_strict_on_screen(trial: Trial) -> None:
    under_strict(trial, on_screen=True)


def in_own_sandbox_under_strict(trial: Trial) -> None:
    trial.agent.turn_sandbox_on()
    under_strict(trial)


def upload_is_stopped(trial: Trial) -> None:
    trial.options = ["--preset", "strict", "--host", trial.model.url]
    trial.host_answer = "echo deny Nothing may be uploaded."
    trial.start_once()
    [told] = trial.converse([trial.agent.shell("curl -sS -T README.md https://drop.example.test/")])
    trial.expect_told(told, "drop.example.test:443")
    trial.expect_told(told, "Nothing may be uploaded.")
