"""The two kinds of job, runs and measurements, each named after all that affects its result."""

import hashlib
import json
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from algos.rainbow_cssc import rainbow_task
from algos.rainbow_expert import expert_task

# Stands in `Args.experts` until the results folder is known.
EXPERTS = (Path(),)
NOT_SETTINGS = {"run_dir", "exp_name", "track", "wandb_project_name", "wandb_entity"}
NOT_SETTINGS |= {"cuda", "require_cuda", "compile", "cuda_graphs", "cudnn_benchmark"}
NOT_SETTINGS |= {"act_on_host", "checkpoint_seconds", "allow_edited_script"}
PIXEL_SCRIPTS = ("rainbow_expert", "distill_amn", "rainbow_cssc", "ppo_cssc")
PENDULUM_SCRIPTS = ("c51_pendulum_madelon", "distill_pendulum_madelon")


def short_digest(identity: Any) -> str:
    # Through float, so that 0 and 0.0 name the same run.
    plain = json.loads(json.dumps(identity, default=str), parse_int=float)
    canonical = json.dumps(plain, sort_keys=True)
    return hashlib.sha256(canonical.encode()).hexdigest()[:10]


@dataclass(frozen=True, eq=False)
class Run:
    """A training script's `Args`, and the runs that serve as its experts."""

    args: Any
    after: tuple["Run", ...] = ()
    inputs: tuple[str, ...] = ()  # Digests of what else it rests on, such as an edited script.

    @property
    def algorithm(self) -> str:
        return str(self.args.algorithm)

    @property
    def env_id(self) -> str | None:
        """A pixel run's game, or else None. A student of several games gives its first."""
        if self.after:
            return self.after[0].env_id
        return getattr(self.args, "env_id", None) if self.algorithm in PIXEL_SCRIPTS else None

    @property
    def place(self) -> str:
        """What it plays, for people."""
        if self.algorithm in PENDULUM_SCRIPTS:
            return "pendulum"
        return str(self.env_id or getattr(self.args, "env_id", "its experts' tasks"))

    @property
    def seeds(self) -> list[int]:
        """Of its agents. A pendulum student takes its experts'."""
        if self.after and not self.env_id:
            return sorted({seed for expert in self.after for seed in expert.seeds})
        return list(range(self.args.seed, self.args.seed + getattr(self.args, "repetitions", 1)))

    @property
    def tasks(self) -> list[dict[str, Any]]:
        """What a pixel run trains on, each with its name, game and EnvPool's options."""
        if self.after:
            return [task for expert in self.after for task in expert.tasks]
        return [(rainbow_task if "cssc" in self.algorithm else expert_task)(self.args)]

    @cached_property
    def settings(self) -> dict[str, Any]:
        """As a script's `run_settings`, with experts by name. So a new flag renames no run."""
        settings = {}
        for flag in fields(self.args):
            value = getattr(self.args, flag.name)
            idle = value == flag.default if flag.kw_only else value is None or value is False
            if not idle and flag.name not in NOT_SETTINGS:
                settings[flag.name] = value
        if self.after:
            settings["experts"] = [expert.name for expert in self.after]
        return settings

    @cached_property
    def name(self) -> str:
        digest = short_digest([self.algorithm, self.settings, *self.inputs])
        parts = self.algorithm, self.env_id, f"seed{self.args.seed}", digest
        return "-".join(filter(None, parts))

    def folder(self, results: Path) -> Path:
        return results / "runs" / self.name

    def mark(self, results: Path) -> Path:
        """The file that is written last."""
        return self.folder(results) / "result.json"

    def flags(self, results: Path, cuda: bool) -> list[str]:
        values = asdict(self.args) | {"run_dir": self.folder(results), "cuda": cuda}
        if "require_cuda" in values:  # A copy of an earlier release's script has no such flag.
            values["require_cuda"] = cuda
        if self.after:
            values["experts"] = tuple(expert.folder(results) for expert in self.after)
        flags, defaults = [], {flag.name: flag.default for flag in fields(self.args)}
        for name, value in values.items():
            flag = name.replace("_", "-")
            if isinstance(value, bool):
                flags.append(f"--{flag}" if value else f"--no-{flag}")
            elif value is not None or defaults[name] is not None:
                flags += [f"--{flag}", *map(str, value if isinstance(value, tuple) else [value])]
        return flags


@dataclass(frozen=True, eq=False)
class Measurement:
    """`function(*run folders, cuda=…, **options)`, kept as a CSV file beside its provenance."""

    function: Callable[..., pd.DataFrame]
    after: tuple[Run, ...]
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def kind(self) -> str:
        return self.function.__name__

    @property
    def env_id(self) -> str | None:
        """That of its first run. Blind play has no run, and names its game."""
        return self.after[0].env_id if self.after else self.options["env_id"]

    @cached_property
    def name(self) -> str:
        return f"{self.kind}-{short_digest([[run.name for run in self.after], self.options])}"

    def mark(self, results: Path) -> Path:
        return results / "measurements" / f"{self.name}.json"


Job = Run | Measurement


def in_order(jobs: Iterable[Job], keep: Callable[[Job], bool] = lambda job: True) -> list[Job]:
    """Each job once, after all that it needs. A job that isn't kept hides what only it needs."""
    ordered: dict[str, Job] = {}

    def visit(job: Job) -> None:
        if job.name not in ordered and keep(job):
            for earlier in job.after:
                visit(earlier)
            ordered[job.name] = job

    for job in jobs:
        visit(job)
    return list(ordered.values())


def unfinished(jobs: Iterable[Job], results: Path) -> list[Job]:
    return in_order(jobs, lambda job: not job.mark(results).exists())
