"""A sweep's runs: each script that it names, with every combination of its flags' values."""

import itertools
import math
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from algos.rainbow_cssc import resolve_env_id
from analysis.files import digest_of, read_weights, stop
from reproduce.measures.runs import WEIGHTS
from reproduce.model.jobs import Run
from reproduce.model.request import Request, spans
from reproduce.model.scripts import NOT_SETTINGS, Script
from reproduce.sweeps import code, flags

MOST_RUNS = 5_000
TASK_FLAGS = ("env_id", "env_kwargs", "level", "levels")


class Entry(NamedTuple):
    """One word before a sweep's flags, such as mine.py or "PPO=ppo_cssc --cssc-coef 0"."""

    name: str  # Empty if none was given.
    script: Script
    own: flags.Values  # These take the place of the sweep's.


class Cell(NamedTuple):
    method: str
    task: str | None  # None for a student, each of whose tasks is scored apart.
    runs: list[Run]  # One for each seed.


def read_entry(word: str) -> Entry:
    name, (file, *rest) = "", re.split(r"\s+(?=--)", word.strip(), maxsplit=1)
    if "=" in file and not Path(file).expanduser().is_file():
        name, file = (part.strip() for part in file.split("=", 1))
    try:
        typed = flags.read_flags(shlex.split("".join(rest)))
    except ValueError as error:
        stop(f"cannot read the flags in {word!r}: {error}")
    script = code.load_script(file)
    return Entry(" ".join(name.split()), script, flags.values_of(typed, script, required=True))


def tasks_of(run: Run) -> list[dict[str, Any]]:
    """Outside the pendulum. A sweep's student has folders for its experts."""
    if run.role == "student":
        return [task for expert in run.args.experts for task in read_weights(expert).about["tasks"]]
    if run.script.domain == "pixels":
        return run.tasks
    return [run.script.base.module.gym_task(run.args)]


def checked_run(script: Script, words: Sequence[str]) -> Run:
    """Named after its experts and all its code. Stops if it would fail, or could not be scored."""
    run, inputs, modules = Run(flags.parse(script, words), copy=script), [], []
    # A measurement can play the weights, but only with our own networks and games.
    can_be_played = script.domain == "pixels" and not script.edit
    if script.domain != "pendulum" and not run.args.final_episodes and not can_be_played:
        stop("a sweep compares final evaluations, so --final-episodes must be above 0")
    for expert in getattr(run.args, "experts", ()):
        read_weights(expert)
        inputs.append(digest_of(expert / WEIGHTS))
    if run.role == "student" and script.domain == "pixels":
        run.args.for_game(tasks_of(run)[0]["env_id"])
    for task in tasks_of(run) if script.domain == "gymnasium" else []:
        script.base.module.FlatEnvs(task, 1, [0], run.args.modules).close()
        modules += code.task_modules(task, run.args.modules)
    inputs += [code.task_digest(modules)] if modules else []
    inputs += code.helper_digests(script)
    return Run(run.args, inputs=tuple(inputs), copy=code.with_imports(script, modules))


def as_text(value: Any) -> str:
    if isinstance(value, tuple):
        return " ".join(map(as_text, value))
    return value.name if isinstance(value, Path) else str(value)


def label(run: Run, names: Sequence[str]) -> list[str]:
    return [f"{name}={as_text(getattr(run.args, name))}" for name in names]


def task_label(run: Run, varied: Sequence[str]) -> str | None:
    """The pendulum's levels count as one task."""
    if run.script.domain == "pendulum":
        return f"pendulum, levels {spans(run.levels)}" if run.levels else "pendulum"
    if run.role == "student":
        return None
    if run.script.domain == "gymnasium" and varied:
        return ", ".join(label(run, varied)).removeprefix("env_id=")
    return str(tasks_of(run)[0]["name"])


def cells_of(
    entry: Entry, values: flags.Values, seeds: Sequence[int], scale: Request | None, alone: bool
) -> Iterator[Cell]:
    """A method is called by its name and the flags that tell it from the others."""
    varied = [name for name in values if len(values[name]) > 1]
    shown = [name for name in values if name in varied or (name in entry.own and not entry.name)]
    shown = [name for name in shown if name not in {*TASK_FLAGS, *NOT_SETTINGS}]
    title = entry.name or ("" if shown and alone else entry.script.file.stem)
    checked = cache(checked_run)  # Seeds mostly share their words, and parsing is slow.
    for combination in itertools.product(*values.values()):
        typed, runs = dict(zip(values, combination, strict=True)), []
        for seed in seeds:
            words, precision = list(itertools.chain(*combination)), "float32"
            if scale:
                game = resolve_env_id(typed["env_id"][1])
                words += flags.scale_words(entry.script, scale, game, seed, values)
                precision = flags.suite_of(entry.script, scale, game).row(scale).precision
            run = checked(entry.script, tuple(words))
            runs.append(replace(run, args=replace(run.args, seed=seed), precision=precision))
        method = ", ".join(filter(None, [title, *label(runs[0], shown)]))
        if "exp_name" in vars(runs[0].args).keys() - values.keys():
            runs = [replace(run, args=replace(run.args, exp_name=method)) for run in runs]
        yield Cell(method, task_label(runs[0], [x for x in varied if x in TASK_FLAGS]), runs)


def make_grid(
    entries: Sequence[Entry], words: Sequence[str], seeds: Sequence[int], scale: Request | None
) -> list[Cell]:
    """A flag goes to the scripts that have it. The first script's `scale` gives games and seeds."""
    typed, games = flags.read_flags(words), {}
    known = {name for entry in entries for name in flags.kinds_of(entry.script)}
    for name, given in typed:
        if name not in known and (given or name.removeprefix("no_") not in known):
            stop(f"no script of this sweep has the flag {flags.dashed(name)}")
    if scale:
        suite = flags.suite_of(entries[0].script, scale)
        games["env_id"] = [["--env-id", game] for game in suite.games(scale)]
        seeds = seeds or suite.seeds(scale)
    seeds = seeds or (1, 2, 3)
    grids = [games | flags.values_of(typed, x.script, required=False) | x.own for x in entries]
    counts = [math.prod(map(len, values.values())) * len(seeds) for values in grids]
    if not all(counts):
        stop(f"this scale has no games for {entries[0].script.file.name}: give --env-id")
    if sum(counts) > MOST_RUNS:
        stop(f"this sweep has {sum(counts):,} runs; the limit is {MOST_RUNS:,}")

    cells: dict[tuple[str, str | None], Cell] = {}
    for entry, values in zip(entries, grids, strict=True):
        for cell in cells_of(entry, values, seeds, scale, alone=len(entries) == 1):
            if cells.setdefault((cell.method, cell.task), cell).runs[0].name != cell.runs[0].name:
                stop(f'two methods are called {cell.method}: name each, as in "NAME=mine.py"')
    return list(cells.values())
