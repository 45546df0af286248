"""Where a sweep's run has been trained already: in its results folder, or in the kit's record."""

from pathlib import Path

from reproduce.measures import integrity, logs
from reproduce.model.jobs import Measurement, Run
from reproduce.runner.methods import Cells
from reproduce.runner.precision import repetition, run_in_bfloat16


def scores_of(run: Run) -> Measurement:
    return logs.scores_of(run) if run.script.world == "pixels" else Measurement(logs.scores, (run,))


def folder_of(job: Measurement, results: Path, recorded: Path | None) -> Path:
    """`recorded`, if that has a sound `job` and `results` has neither it nor its run."""
    is_here = job.mark(results).exists() or any(run.mark(results).exists() for run in job.after)
    if recorded and not is_here and job.mark(recorded).exists():
        return results if integrity.fault(job, recorded) else recorded
    return results


def is_trained(run: Run, results: Path, recorded: Path | None) -> bool:
    job = scores_of(run)
    return run.mark(results).exists() or job.mark(folder_of(job, results, recorded)).exists()


def in_matching_precision(
    cells: Cells, results: Path, recorded: Path | None, has_bfloat16: bool
) -> Cells:
    """A scale's runs may have been trained in bfloat16. New runs of that game and seed follow."""
    plain = [run for runs in cells.values() for run in runs]
    lower = {
        run: run_in_bfloat16(run)
        for run in plain
        if "full_bfloat16" in run.script.defaults and not is_trained(run, results, recorded)
    }
    found = {run for run in lower if is_trained(lower[run], results, recorded)}
    followed = {repetition(run) for run in found if has_bfloat16}
    found |= {
        run for run in lower if repetition(run) in followed and not run.folder(results).exists()
    }
    return {
        cell: [lower[run] if run in found else run for run in runs] for cell, runs in cells.items()
    }
