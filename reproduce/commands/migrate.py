"""`reproduce migrate`: converts the checkpoints of an earlier release."""

from pathlib import Path

from analysis.files import stop
from reproduce.migrations.checkpoints import migrate_checkpoint


def main(runs: tuple[Path, ...]) -> None:
    if not runs:
        stop("name at least one run folder")
    for run in runs:
        if migrate_checkpoint(run.expanduser()):
            print(f"{run} is converted: go on from it with --resume-from {run}")
        else:
            print(f"{run} needs no converting")
