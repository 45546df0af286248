"""What a sweep measures, and whether its results folder or the kit's record is to supply that."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from algos.rainbow_cssc import all_levels
from analysis.runs.play import is_atari
from reproduce.measures import integrity, logs
from reproduce.measures.pixels import features_of
from reproduce.model.jobs import Measurement, Run
from reproduce.model.request import Request
from reproduce.model.target import Need
from reproduce.papers import blind_check
from reproduce.runner.precision import repetition, run_in_bfloat16
from reproduce.sweeps.grid import Cell, tasks_of


class Needs(NamedTuple):
    own: list[Need]  # Those that the results folder has, or will have.
    recorded: list[Need]


def scores_of(run: Run) -> Measurement:
    return (
        logs.scores_of(run) if run.script.domain == "pixels" else Measurement(logs.scores, (run,))
    )


def folder_of(job: Measurement, results: Path, recorded: Path | None) -> Path:
    """`recorded`, if that has a valid `job` and `results` has neither it nor its run."""
    is_here = job.done_file(results).exists() or any(
        run.done_file(results).exists() for run in job.after
    )
    if recorded and not is_here and job.done_file(recorded).exists():
        return results if integrity.fault(job, recorded) else recorded
    return results


def match_precision(
    cells: list[Cell], results: Path, recorded: Path | None, has_bfloat16: bool
) -> list[Cell]:
    """New runs follow the others of their game and seed. The first follow the scale."""

    def is_trained(run: Run) -> bool:
        job = scores_of(run)
        return (
            run.done_file(results).exists()
            or job.done_file(folder_of(job, results, recorded)).exists()
        )

    runs = [run for cell in cells for run in cell.runs if "full_bfloat16" in run.script.defaults]
    new = [run for run in runs if not is_trained(run)]
    lower = {run for run in new if is_trained(run_in_bfloat16(run))}
    begun = {run for run in runs if run.folder(results).exists()} | set(runs).difference(new)
    stated = {repetition(run) for run in new if run.precision == "bfloat16"}
    wanted = set(map(repetition, lower)) | (stated - set(map(repetition, begun)))
    lower |= {run for run in new if has_bfloat16 and repetition(run) in wanted and run not in begun}
    return [
        cell._replace(runs=[run_in_bfloat16(run) if run in lower else run for run in cell.runs])
        for cell in cells
    ]


def has_unseen_levels(run: Run) -> bool:
    return run.script.tests_itself and not is_atari(str(run.env_id))


def measurements_of(run: Run, folder: Path, by_task: bool) -> list[Measurement]:
    """Only sweeps take pooled curves, by which an export knows their runs."""
    kinds = [logs.pooled_curves, logs.curves] if by_task else [logs.pooled_curves]
    scores, curves = scores_of(run), [Measurement(kind, (run,)) for kind in kinds]
    features = [features_of(run)] if has_unseen_levels(run) else []
    if scores.done_file(folder).exists() and not run.done_file(folder).exists():
        # A run whose folder is elsewhere is not trained again for its curves or its features.
        features = [job for job in features if job.done_file(folder).exists()]
        either = [Measurement(kind, (run,)) for kind in (logs.curves, logs.pooled_curves)]
        stored = [job for job in either if job.done_file(folder).exists()]
        curves = stored if by_task else stored[-1:]
    return [*curves, scores, *features]


def blind_play_of(run: Run, request: Request) -> Iterator[tuple[str, Measurement]]:
    for task in tasks_of(run) if run.script.domain == "pixels" else []:
        yield "train", blind_check.measurement(request, task["env_id"], [task])
        if has_unseen_levels(run):
            yield "test", blind_check.measurement(request, task["env_id"], [all_levels(task)])


def needs_of(cells: list[Cell], request: Request, results: Path, recorded: Path | None) -> Needs:
    """Seed by seed, so that whole comparisons finish first."""
    needs: dict[Path | None, list[Need]] = {results: [], recorded: []}
    for runs in zip(*(cell.runs for cell in cells), strict=True):
        for cell, run in zip(cells, runs, strict=True):
            labels = {"method": cell.method, "played": cell.task}
            folder = folder_of(scores_of(run), results, recorded)
            for job in measurements_of(run, folder, by_task=cell.task is None):
                needs[folder].append(Need(job, [run.args.seed], **labels))
            for split, job in blind_play_of(run, request):
                need = Need(job, [run.args.seed], split=split, **labels)
                needs[folder_of(job, results, recorded)].append(need)
    return Needs(needs[results], needs[recorded])
