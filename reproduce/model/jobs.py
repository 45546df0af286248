"""The two kinds of job, runs and measurements, each named after all that affects its result."""

import hashlib
import json
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from reproduce.migrations import released
from reproduce.model.scripts import SCRIPTS, Script

# Stands in `Args.experts` until the results folder is known.
EXPERTS = (Path(),)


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
    inputs: tuple[str, ...] = ()  # Digests of what else it rests on: a sweep's experts and modules.
    copy: Script | None = None  # What trains it, if that is a method or a sweep's copy.
    stated: dict[str, Any] = field(default_factory=dict)  # The flags that its declaration gives.
    precision: str = "float32"  # Its scale's. `args` takes it in runner/precision.py, if it can.

    @classmethod
    def of(
        cls,
        args_class: Any,
        after: tuple["Run", ...] = (),
        precision: str = "float32",
        method: Script | None = None,
        **flags: Any,
    ) -> "Run":
        """How a target declares a run."""
        return cls(args_class(**flags), after, copy=method, stated=flags, precision=precision)

    @property
    def algorithm(self) -> str:
        return str(self.args.algorithm)

    @property
    def script(self) -> Script:
        return self.copy or SCRIPTS[self.algorithm]

    @property
    def env_id(self) -> str | None:
        """A pixel run's game, or else None. A student of several games gives its first."""
        if self.after:
            return self.after[0].env_id
        return self.args.env_id if self.script.task else None

    @property
    def place(self) -> str:
        """What it plays, for people."""
        if self.script.domain == "pendulum":
            return "pendulum"
        if self.script.role == "student":
            return self.env_id or "its experts' tasks"
        return str(self.args.env_id)

    @property
    def seeds(self) -> list[int]:
        """Of its agents. A pendulum student takes its experts'."""
        if self.after and self.script.domain == "pendulum":
            return sorted({seed for expert in self.after for seed in expert.seeds})
        return list(range(self.args.seed, self.args.seed + self.script.repetitions(self.args)))

    @property
    def tasks(self) -> list[dict[str, Any]]:
        """What a pixel run trains on, each with its name, game and EnvPool's options."""
        if self.script.task:
            return [self.script.task(self.args)]
        return [task for expert in self.after for task in expert.tasks]

    @property
    def levels(self) -> list[int]:
        """The pendulum's or Procgen's, in order. Other tasks have none."""
        own = self.script.levels(self.args)
        return sorted(own or {level for expert in self.after for level in expert.levels})

    @property
    def role(self) -> str:
        """Expert, student, agent, or the pendulum's joint agent."""
        return "joint agent" if "joint" in self.switches else self.script.role

    @property
    def arm(self) -> str:
        """For an agent base, unigram, bigram, shuffled or its method's name; else its role."""
        if self.role != "agent":
            return self.role
        if self.script.method:
            return self.script.method
        if not self.args.cssc_coef:
            return "base"
        if "shuffle_behaviours" in self.switches:
            return "shuffled"
        return "unigram" if self.args.cssc_ngram == 1 else "bigram"

    @property
    def switches(self) -> list[str]:
        """Those of its script's switches that are on, such as full_bfloat16."""
        return [name for name in self.script.switches if vars(self.args).get(name)]

    @cached_property
    def settings(self) -> dict[str, Any]:
        """What its name is made of: the flags that affect its result, with experts by name."""
        settings = {} if self.script.edit else released.name_settings(self.algorithm)
        omitted = self.script.omitted
        for name in self.script.defaults:
            value = vars(self.args).get(name)
            idle = value == omitted[name] if name in omitted else value is None or value is False
            if not idle:
                settings[name] = value
        if self.after:
            settings["experts"] = [expert.name for expert in self.after]
        return settings

    @cached_property
    def name(self) -> str:
        edit = self.script.edit or released.name_suffix(self.algorithm, vars(self.args))
        if not self.script.edit and (self.script.version or 1) > 1:
            edit = f"version {self.script.version}"
        digest = short_digest([self.algorithm, self.settings, *filter(None, [edit]), *self.inputs])
        game = self.env_id if self.algorithm in SCRIPTS else None
        title = self.script.method or self.algorithm
        return "-".join(filter(None, [title, game, f"seed{self.args.seed}", digest]))

    @cached_property
    def as_recorded(self) -> "Run":
        """This run under the name that our own code gives it, whatever is edited in algos/."""
        after = tuple(expert.as_recorded for expert in self.after)
        return replace(self, after=after, copy=self.script.unedited)

    def folder(self, results: Path) -> Path:
        return results / "runs" / self.name

    def done_file(self, results: Path) -> Path:
        """The file that is written last."""
        return self.folder(results) / "result.json"

    def flags(self, results: Path, cuda: bool) -> list[str]:
        values = asdict(self.args) | {"run_dir": self.folder(results)}
        values |= {"cuda": cuda} | released.resume_flags(values)
        if self.after:
            values["experts"] = tuple(expert.folder(results) for expert in self.after)
        flags, defaults = [], {flag.name: flag.default for flag in fields(self.args)}
        for name, value in values.items():
            flag = name.replace("_", "-")
            if value == defaults[name]:
                continue  # A method may hide a flag.
            if isinstance(value, bool):
                flags.append(f"--{flag}" if value else f"--no-{flag}")
            else:
                flags += [f"--{flag}", *map(str, value if isinstance(value, tuple) else [value])]
        return flags


def measurement_name(kind: str, runs: list[str], options: dict[str, Any]) -> str:
    return f"{kind}-{short_digest([runs, options])}"


@dataclass(frozen=True, eq=False)
class Measurement:
    """`function(*run folders, cuda=…, **options)`, kept as a CSV file beside its provenance."""

    function: Callable[..., pd.DataFrame]
    after: tuple[Run, ...]
    options: dict[str, Any] = field(default_factory=dict)
    takes_script: bool = False  # If so, `function` also gets `script=` for a run of edited code.

    @property
    def kind(self) -> str:
        return self.function.__name__

    @property
    def env_id(self) -> str | None:
        """That of its first run. Blind play has no run, and names its game."""
        return self.after[0].env_id if self.after else self.options["env_id"]

    @cached_property
    def name(self) -> str:
        return measurement_name(self.kind, [run.name for run in self.after], self.options)

    @property
    def as_recorded(self) -> "Measurement":
        return replace(self, after=tuple(run.as_recorded for run in self.after))

    def done_file(self, results: Path) -> Path:
        return results / "measurements" / f"{self.name}.json"

    def script(self, results: Path) -> str:
        """The file that rebuilds its run's network, if it needs one."""
        if self.takes_script and (script := self.after[0].script).edit:
            return str(script.frozen_source(results))
        return ""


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
    return in_order(jobs, lambda job: not job.done_file(results).exists())
