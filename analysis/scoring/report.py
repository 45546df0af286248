"""What `analysis.scores` prints and writes."""

import sys
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from analysis.files import stop
from analysis.runs.episodes import warn_of_one_step_levels
from analysis.scoring.figures import draw_profiles
from analysis.scoring.games import game_of
from analysis.scoring.published import suites_beside_paper, tables_beside_paper
from analysis.scoring.score_file import ScoreFile
from analysis.scoring.write_up import (
    Files,
    WriteUp,
    as_image,
    as_markdown,
    keep_earlier,
    write_files,
)


def stem_of(output: Path) -> Path:
    """A name of its own, apart from any scores.csv or scores.tex of the user's."""
    return output.with_name(f"{output.stem}-report")


def save(files: Files, output: Path) -> None:
    sys.stdout.flush()
    try:
        if kept := keep_earlier(files, output.stem):
            print(f"The earlier files named {output.stem} are kept as {kept}")
    except OSError as error:
        stop(f"cannot write {output}: {error}")
    print(f"Written to {output.parent}: {', '.join(path.name for path in write_files(files))}")


def report_file(file: ScoreFile, output: Path) -> None:
    write_up = WriteUp(file.table, file.notes)
    print(write_up.markdown)
    if suites := list(suites_beside_paper(write_up.scores)):
        print(as_markdown(tables_beside_paper(suites)))
    if file.unread:
        print(f"Not read: {', '.join(file.unread)}")
    files = write_up.files(stem := stem_of(output))
    del files[Path(f"{stem}.csv")]  # The user has it, and it may be the very file that was read.
    files[output] = as_image(draw_profiles(write_up.table, suites), output.suffix[1:].lower())
    save(files, output)


def describe(task: str, returns: pd.Series) -> str:
    if unusable := (~np.isfinite(returns)).sum():
        return f"no score: {unusable} of {len(returns)} returns are NaN or infinite"
    if game := game_of(task):
        return f"{returns.mean():.2f}, normalised {game.normalise(returns.mean()):.4f}"
    return f"{returns.mean():.2f}"


def print_runs(finals: Mapping[Path, pd.DataFrame]) -> None:
    for run, episodes in finals.items():
        warn_of_one_step_levels(episodes)
        for (task, split), returns in episodes.groupby(["task", "split"])["return"]:
            print(f"{run} {task} {split}: {describe(task, returns)}")


def report_runs(table: pd.DataFrame, output: Path) -> None:
    write_up = WriteUp(table)
    print(f"\n{write_up.markdown}")
    save(write_up.files(stem_of(output)) | {output: None}, output)
