"""A sweep's measurements as a tidy table with notes, and the files that are written of it."""

import re
from pathlib import Path

import pandas as pd

from analysis.files import read_file
from analysis.output.text import csv_text, for_csv
from analysis.scoring.published import published_scores
from analysis.scoring.tidy import (
    BLIND_COLUMNS,
    NO_SCORES,
    RUN,
    final_scores,
    logged_curves,
    logged_scores,
    tidy,
)
from analysis.scoring.write_up import WriteUp, keep_earlier, write_files
from reproduce.measures.logs import SCORE_KINDS
from reproduce.model.frames import where
from reproduce.model.jobs import Run
from reproduce.model.request import Request, spans
from reproduce.output.gather import Gathered
from reproduce.output.provenance import hardware, provenance
from reproduce.sweeps.features import feature_rows, feature_table
from reproduce.sweeps.grid import Cell, tasks_of

OPENAI = "OpenAI's PPO, published"


def final_rows(cells: list[Cell], scores: pd.DataFrame) -> pd.DataFrame:
    """In the order typed. A run without a score has failed, and gets NaN in its task's splits."""
    rows = []
    for cell in cells:
        tasks = [cell.task] if cell.task else [task["name"] for task in tasks_of(cell.runs[0])]
        rows += [[cell.method, task, run.args.seed] for run in cell.runs for task in tasks]
    runs = pd.DataFrame(rows, columns=["method", "task", "seed"]).drop_duplicates()
    means = scores.groupby(RUN, as_index=False, sort=False)["score"].mean(skipna=False)
    finals, splits = runs.merge(means, "left"), means.groupby("task")["split"].unique()
    finals["split"] = [
        splits.get(task, ["train"]) if pd.isna(split) else [split]
        for task, split in zip(finals["task"], finals["split"], strict=True)
    ]
    return finals.explode("split")


def tidy_sweep(data: pd.DataFrame, cells: list[Cell]) -> pd.DataFrame:
    columns = ["kind", "played", *RUN, "step", "return", "random", "constant", "bar"]
    data = data.reindex(columns=columns)
    data["task"] = data["played"].where(data["played"].notna(), data["task"])
    data = data.dropna(subset="task")  # A student's curves that pool its tasks.
    blind = data[data["kind"] == "blind_returns"].drop_duplicates(RUN)
    blind = blind.assign(blind=blind[["random", "constant"]].max(axis=1))
    blind = blind.rename(columns={"bar": "blind_threshold"})[[*RUN, *BLIND_COLUMNS]]
    finals = final_rows(cells, logged_scores(data[data["kind"].isin(SCORE_KINDS)]))
    curves = logged_curves(data[data["kind"].isin(["curves", "pooled_curves"])])
    return tidy(finals.merge(blind, "left", RUN), curves)


def scored_methods(gathered: Gathered) -> list[str]:
    needs = [need for need in gathered.found if need.measurement.kind in SCORE_KINDS]
    return list(dict.fromkeys(need.labels["method"] for need in needs))


def rewards(runs: list[Run]) -> list[str]:
    """PPO on Procgen scores far lower unless they are scaled."""
    on_ppo = [run for run in runs if run.script.original == "ppo_cssc"]
    if not (unscaled := sum("norm_reward" not in run.switches for run in on_ppo)):
        return ["Rewards: scaled."] if on_ppo else []
    share = "" if unscaled == len(on_ppo) else f" in {unscaled} of {len(on_ppo)} runs"
    return [
        f"Rewards: unscaled{share}, as in the CSSC paper. That gives a far weaker PPO than "
        "OpenAI's benchmark, which is --scale standard."
    ]


def notes_on(cells: list[Cell], scale: Request | None, own: Gathered, recorded: Gathered) -> str:
    runs = [run for cell in cells for run in cell.runs]
    steps = sorted({run.args.total_timesteps for run in runs})
    notes = [f"Scripts: {', '.join(dict.fromkeys(run.script.file.name for run in runs))}."]
    if scale:
        budget = f", at {scale.budget:.3g} of its steps" if scale.budget < 1 else ""
        notes.append(f"Scale: {scale.scale}{budget}.")
    notes.append(f"Agent steps: {'; '.join(f'{count:,}' for count in steps)}.")
    notes += [f"Seeds: {spans(run.args.seed for run in runs)}.", *rewards(runs), *provenance(own)]
    if recorded.runs:
        notes.append(f"Recorded with the kit: {len(recorded.runs)} runs, on {hardware(recorded)}.")
    if lower := sum("full_bfloat16" in run.switches for run in runs):
        notes.append(f"In bfloat16: {lower} of {len(runs)} runs.")
    if is_standard(scale):
        notes.append(f"{OPENAI}: the mean of 3 runs of 25M steps on 200 easy levels.")
    return " ".join(notes)


def is_standard(scale: Request | None) -> bool:
    return scale is not None and scale.scale == "standard"


class SweepWriteUp(WriteUp):
    """With a table of the features, and each run's values of them."""

    def __init__(
        self, table: pd.DataFrame, features: pd.DataFrame, notes: str, published: pd.DataFrame
    ) -> None:
        super().__init__(table, notes, published)
        self.features = features
        if len(features):
            self.tables.append(feature_table(features, final_scores(table)))

    def files(self, stem: Path) -> dict[Path, bytes | None]:
        values = csv_text(self.features).encode() if len(self.features) else None
        return super().files(stem) | {Path(f"{stem}.features.csv"): values}


def write_up_of(
    cells: list[Cell], scale: Request | None, own: Gathered, recorded: Gathered
) -> WriteUp | None:
    """None if no run has a score."""
    here, theirs = scored_methods(own), scored_methods(recorded)
    if not here and not theirs:
        return None
    data = pd.concat([own.data, recorded.data], ignore_index=True)
    names = {name: f"{name} ({'partly ' if name in here else ''}recorded)" for name in theirs}
    table, features = (
        rows.replace({"method": names}) for rows in (tidy_sweep(data, cells), feature_rows(data))
    )
    published = where(published_scores(), method=OPENAI) if is_standard(scale) else NO_SCORES
    return SweepWriteUp(table, features, notes_on(cells, scale, own, recorded), published)


def list_of_runs(name: str, results: Path) -> Path:
    stem = re.sub(r"[^\w-]+", "-", name)[:100]
    return results / "sweeps" / f"{stem}.runs.csv"


def listed_runs(file: Path) -> set[str]:
    return set(read_file(file, lambda path: pd.read_csv(path)["run"]))


def write_sweep(write_up: WriteUp, cells: list[Cell], listing: Path) -> None:
    """The files of another sweep of this name are kept. One that is only extended is replaced."""
    rows = [[cell.method, cell.task, x.args.seed, x.name] for cell in cells for x in cell.runs]
    runs = pd.DataFrame(rows, columns=["method", "task", "seed", "run"]).map(for_csv)
    stem = listing.with_name(listing.name.removesuffix(".runs.csv"))
    files = write_up.files(stem) | {listing: runs.to_csv(index=False).encode()}
    is_extended = listing.exists() and listed_runs(listing) <= set(runs["run"])
    if not is_extended and (kept := keep_earlier(files, stem.name)):
        print(f"The earlier sweep named {stem.name} is kept as {kept}")
    print(f"Written to {stem.parent}: {', '.join(path.name for path in write_files(files))}")
