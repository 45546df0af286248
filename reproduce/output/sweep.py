"""What a sweep measures, and the scores, curves and notes that it makes of its measurements."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from algos.rainbow_cssc import all_levels
from analysis.runs.play import is_atari
from analysis.scoring.games import title_of
from analysis.scoring.tidy import BLIND_COLUMNS, RUN, logged_curves, logged_scores, tidy
from analysis.scoring.write_up import WriteUp
from reproduce.measures import logs
from reproduce.model.frames import where
from reproduce.model.jobs import Measurement, Run
from reproduce.model.request import Request, spans
from reproduce.model.target import Need
from reproduce.output.gather import Gathered
from reproduce.output.provenance import hardware, provenance
from reproduce.papers import blind_check
from reproduce.runner.grid import Cell, tasks_of
from reproduce.runner.methods import Cells
from reproduce.runner.reuse import folder_of, scores_of


class Needs(NamedTuple):
    own: list[Need]  # Those that the results folder has, or will have.
    recorded: list[Need]


def task_label(cell: Cell, run: Run) -> str | None:
    """None where the measurements name the tasks. The pendulum's levels count as one task."""
    if run.script.world == "pendulum":
        return f"pendulum, levels {spans(run.levels)}" if run.levels else "pendulum"
    if run.role == "student":
        return None
    name = str(tasks_of(run)[0]["name"])
    return name if run.script.world == "pixels" else cell.task.removeprefix("env_id=") or name


def curves_of(run: Run, folder: Path, by_task: bool) -> list[Measurement]:
    """A run whose folder is elsewhere is not trained again for curves that were not stored."""
    pooled, apart = (Measurement(kind, (run,)) for kind in (logs.pooled_curves, logs.curves))
    if scores_of(run).mark(folder).exists() and not run.mark(folder).exists():
        stored = [job for job in (pooled, apart) if job.mark(folder).exists()]
        return stored if by_task else stored[:1]
    # Only sweeps take pooled curves, which is how an export knows their runs.
    return [pooled, apart] if by_task else [pooled]


def blind_play_of(run: Run, request: Request) -> Iterator[tuple[str, Measurement]]:
    for task in tasks_of(run) if run.script.world == "pixels" else []:
        yield "train", blind_check.measurement(request, task["env_id"], [task])
        if run.script.tests_itself and not is_atari(task["env_id"]):
            yield "test", blind_check.measurement(request, task["env_id"], [all_levels(task)])


def needs_of(cells: Cells, scale: Request | None, results: Path, recorded: Path | None) -> Needs:
    """Seed by seed, so that whole comparisons finish first. `played` labels a run of one task."""
    needs: dict[Path | None, list[Need]] = {results: [], recorded: []}
    for runs in zip(*cells.values(), strict=True):
        for cell, run in zip(cells, runs, strict=True):
            labels = {"method": cell.method, "played": task_label(cell, run)}
            folder = folder_of(scores_of(run), results, recorded)
            for job in [scores_of(run), *curves_of(run, folder, labels["played"] is None)]:
                needs[folder].append(Need(job, [run.args.seed], **labels))
            for split, job in blind_play_of(run, scale or Request("quick")):
                need = Need(job, [run.args.seed], split=split, **labels)
                needs[folder_of(job, results, recorded)].append(need)
    return Needs(needs[results], needs[recorded])


def with_tasks(data: pd.DataFrame) -> pd.DataFrame:
    """With the task's label in `task`, less the rows that pool several."""
    columns = ["kind", "played", *RUN, "step", "return", "random", "constant", "bar"]
    data = data.reindex(columns=columns)
    data["task"] = data["played"].where(data["played"].notna(), data["task"])
    return data.dropna(subset="task")


def expected_rows(cells: Cells, scores: pd.DataFrame) -> pd.DataFrame:
    """A row for each score that the sweep's runs should give, in the order typed.

    A run should have the splits that its method's other seeds have, and a student also their tasks.
    """
    rows = []
    for cell, runs in cells.items():
        label = task_label(cell, runs[0])
        own = scores[scores["method"] == cell.method]
        own = own[own["played"] == label] if label else own[own["played"].isna()]
        scored = own[["task", "split"]].drop_duplicates().to_numpy().tolist()
        if not scored:
            names = [label] if label else [task["name"] for task in tasks_of(runs[0])]
            others = scores[scores["task"].isin(names)]["split"].unique().tolist()
            scored = [[name, split] for name in names for split in others or ["train"]]
        for run in runs:
            rows += [[cell.method, task, split, run.args.seed] for task, split in scored]
    return pd.DataFrame(rows, columns=RUN).drop_duplicates()


def tidy_sweep(data: pd.DataFrame, cells: Cells) -> pd.DataFrame:
    """A run without a score has failed, and keeps its rows, with NaN."""
    data = with_tasks(data)
    scores = logged_scores(data[data["kind"].isin(logs.SCORE_KINDS)])
    means = scores.groupby(RUN, as_index=False)["score"].mean(skipna=False)
    blind = where(data, kind="blind_returns").drop_duplicates(RUN)
    blind = blind.assign(blind=blind[["random", "constant"]].max(axis=1))
    blind = blind.rename(columns={"bar": "blind_threshold"})[[*RUN, *BLIND_COLUMNS]]
    finals = expected_rows(cells, scores).merge(means, "left", RUN).merge(blind, "left", RUN)
    return tidy(finals, logged_curves(data[data["kind"].isin(["curves", "pooled_curves"])]))


def trained_by_method(gathered: Gathered) -> dict[str, list[Run]]:
    runs: dict[str, list[Run]] = {}
    for need in gathered.found:
        if need.measurement.kind in logs.SCORE_KINDS:
            runs.setdefault(need.labels["method"], []).extend(need.measurement.after)
    return runs


def notes_on(cells: Cells, scale: Request | None, own: Gathered, recorded: Gathered) -> list[str]:
    runs = [run for each in cells.values() for run in each]
    scripts = dict.fromkeys(run.script.file.name for run in runs)
    steps = sorted({run.args.total_timesteps for run in runs})
    notes = [f"Scripts: {', '.join(scripts)}."]
    if scale:
        budget = f", at {scale.budget:.3g} of its steps" if scale.budget < 1 else ""
        notes.append(f"Scale: {scale.scale}{budget}.")
    notes.append(f"Agent steps: {'; '.join(f'{count:,}' for count in steps)}.")
    notes += [f"Seeds: {spans(run.args.seed for run in runs)}.", *provenance(own)]
    for method, theirs in trained_by_method(recorded).items():
        games = ", ".join(dict.fromkeys(title_of(str(run.place)) for run in theirs))
        seeds = spans(run.args.seed for run in theirs)
        notes.append(
            f"Recorded with the kit, on {hardware(recorded)}: {method} on {games}, seeds {seeds}."
        )
    lower = [
        cell.method
        for cell, each in cells.items()
        for run in each
        if "full_bfloat16" in run.switches
    ]
    if 0 < len(lower) < len(runs):
        notes.append(f"Precision differs: {', '.join(dict.fromkeys(lower))} has runs in bfloat16.")
    return notes


def write_up_of(
    cells: Cells, scale: Request | None, own: Gathered, recorded: Gathered, wanted: int
) -> WriteUp | None:
    """None if no run has a score. `wanted` counts the needs."""
    here, theirs = trained_by_method(own), trained_by_method(recorded)
    if not here and not theirs:
        return None
    table = tidy_sweep(pd.concat([own.data, recorded.data], ignore_index=True), cells)
    names = {name: f"{name} ({'partly ' if name in here else ''}recorded)" for name in theirs}
    table["method"] = table["method"].replace(names)
    notes = notes_on(cells, scale, own, recorded)
    if missing := wanted - len(own.found) - len(recorded.found):
        notes.insert(0, f"Incomplete: {missing} of {wanted} measurements are left out.")
    return WriteUp(table, " ".join(notes))
