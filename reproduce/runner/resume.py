"""Hands a paused run over to today's script. Its name says that both learn the same."""

from pathlib import Path

from analysis.files import read_config, stop, write_json
from reproduce.measures.runs import describe_training
from reproduce.migrations import released
from reproduce.migrations.checkpoints import migrate_checkpoint
from reproduce.model.jobs import Run


def require_own_code(run: Run, results: Path) -> None:
    folder = run.folder(results)
    begun = (folder / "config.json").exists()
    if begun and not run.script.edit and released.was_edited(describe_training(folder)):
        stop(f"an edited {run.algorithm}.py trained {folder}: move that folder, or delete it")


def take_over(run: Run, results: Path) -> None:
    """A script refuses a folder whose checksums are not its own, even if only a comment differs."""
    folder, version = run.folder(results), run.script.version
    if version is None or not (folder / "config.json").exists():
        return
    if "code" not in read_config(folder) and (folder / "checkpoint.pt").exists():
        migrate_checkpoint(folder)
    config, today = read_config(folder), run.script.checksums
    code = {name: today.get(name, then) for name, then in config.get("code", today).items()}
    if config.get("code") != code:
        write_json(folder / "config.json", config | {"version": version, "code": code})
