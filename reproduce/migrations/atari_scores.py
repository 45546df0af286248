"""Commit a54cebb scored Rainbow on Atari by its last 100 training episodes, not by its weights."""

from dataclasses import replace
from pathlib import Path

from analysis.files import read_json
from reproduce.measures import integrity, logs
from reproduce.model.jobs import Measurement


def stored_instead(job: Measurement, results: Path) -> Measurement:
    """Such a score, if the run is not here to be played and was never stopped. Else `job`."""
    if job.function is not logs.played_scores:
        return job
    if job.done_file(results).exists() or job.after[0].done_file(results).exists():
        return job
    stored = replace(job, function=logs.scores)
    if not stored.done_file(results).exists() or integrity.fault(stored, results):
        return job
    return job if logs.was_stopped(read_json(stored.done_file(results))) else stored


def is_of_training(job: Measurement) -> bool:
    return job.function is logs.scores and bool(job.env_id) and not job.after[0].args.final_episodes
