"""The valid measurements among some needs, as one frame, and what is wrong with the others."""

from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from reproduce.measures import integrity, logs, store
from reproduce.measures.runs import damage
from reproduce.migrations.atari_scores import is_of_training
from reproduce.model.jobs import Measurement
from reproduce.model.target import Need


class Gathered(NamedTuple):
    data: pd.DataFrame
    found: list[Need]
    made: list[tuple[Measurement, dict[str, Any]]]  # Each measurement once, with its JSON.
    faults: list[str]

    @property
    def runs(self) -> dict[str, dict[str, Any]]:
        return {name: run for _, about in self.made for name, run in about["runs"].items()}


def task_names(frame: pd.DataFrame, job: Measurement) -> Any:
    """The pixel task that each row is about, where there is one."""
    if not job.env_id:
        return None
    if "task" in frame:
        return frame["task"]
    if "level" in frame:
        return f"{job.env_id}:" + frame["level"].astype(str)
    return job.after[0].tasks[0]["name"] if job.after[0].role == "expert" else None


def what_is_wrong(job: Measurement, results: Path) -> list[str]:
    remakeable = integrity.has_its_runs(job, results)
    if not job.done_file(results).exists():
        folders = [run.folder(results) for run in job.after] if remakeable else []
        return [message for folder in folders if (message := damage(folder))]
    if not (fault := integrity.fault(job, results)):
        return []
    if remakeable:
        return [f"{fault}. The command below measures it again"]
    return [f"{fault}. Restore it, or delete {job.name}.json to train its runs again"]


def gather(needs: list[Need], results: Path) -> Gathered:
    frames, found, made, faults = [], [], {}, []
    for need in needs:
        job = need.measurement
        faults += (own := what_is_wrong(job, results))
        if own or not job.done_file(results).exists():
            continue
        frame, about = store.read(job.done_file(results))
        found.append(need)
        made[job.name] = job, about
        if is_of_training(job):
            frame = frame.assign(split="final_train", of_training=True)
        if job.env_id and job.function in (logs.curves, logs.last_episodes):
            frame = frame.assign(stopped=logs.was_stopped(about))
        # A pendulum run holds a block of seeds, of which fewer may be wanted.
        if "seed" not in frame:
            frame = frame.assign(seed=need.seeds[0])
        frame = frame[frame["seed"].isin(need.seeds)]
        if len(frame):
            frames.append(frame.assign(kind=job.kind, on=task_names(frame, job), **need.labels))
    data = pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()
    return Gathered(data, found, list(made.values()), list(dict.fromkeys(faults)))
