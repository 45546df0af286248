"""A sweep's runs: every combination of the values that were typed for a script's flags."""

import ast
import itertools
import re
from collections.abc import Sequence
from dataclasses import fields, replace
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import tyro

from algos.rainbow_cssc import resolve_env_id
from analysis.files import digest_of, read_weights, stop
from analysis.networks.rebuild import base_script
from reproduce.measures.runs import WEIGHTS
from reproduce.model.jobs import Run
from reproduce.model.request import Request
from reproduce.model.scripts import NOT_SETTINGS, Script
from reproduce.runner.scale_flags import scale_flags, warn_of_overridden_defaults
from reproduce.runner.task_code import task_digest

THE_RUNNERS = {"seed": "--seeds", "repetitions": "--seeds", "run_dir": "--results"}
THE_RUNNERS |= {"cuda": "--device"}
TASK_FLAGS = ("env_id", "env_kwargs", "level", "levels")
Values = dict[str, list[list[str]]]  # By flag, each value as the words that the script would take.


class Cell(NamedTuple):
    """One combination, by the flags that vary."""

    task: str  # Those that choose what is played.
    method: str  # The others.


def split_commas(flag: str, word: str) -> list[str]:
    """Commas separate values, unless one could be part of a number, as in 2,5e-4 and 1,000."""
    parts = [part.strip() for part in word.split(",") if part.strip()]
    pairs = [",".join(pair) for pair in itertools.pairwise(parts)]
    if any(re.fullmatch(r"[-+]?\d+,(\d+([eE][-+]?\d+)?|\d{3}\.\d*)", pair) for pair in pairs):
        stop(f"{flag} {word} is ambiguous: put spaces between values, and no comma in a number")
    return parts


def check_keyword(word: str) -> None:
    """The script would take slip=true,false as one value, where a sweep suggests two."""
    name, _, text = word.partition("=")
    try:
        several = len(ast.literal_eval(f"[{text}]")) > 1
    except (SyntaxError, TypeError, ValueError):
        several = "," in text
    if several:
        stop(
            f"--env-kwargs {word} is ambiguous. To sweep it, give --env-kwargs {name}=… once for "
            "each value. One value that holds a comma goes in brackets or quotes"
        )


def flag_groups(words: Sequence[str]) -> list[list[str]]:
    """Each flag, with the words after it."""
    groups: list[list[str]] = []
    for word in words:
        if word.startswith("--"):
            groups.append(word.split("=", 1))
        elif groups:
            groups[-1].append(word)
        else:
            stop(f"{word!r} belongs to no flag. A sweep is: SCRIPT… --flag VALUE VALUE --seeds N")
    return groups


def values_of(flag: str, kind: Any, given: list[str]) -> list[list[str]]:
    """Each value, as the words that the script would take."""
    if flag == "--env-kwargs":
        for word in given:
            check_keyword(word)
    if "tuple" in str(kind):  # Its words are one value, so repeat it to sweep it.
        return [[flag, *given]]
    values = [value for word in given for value in split_commas(flag, word)]
    if kind is bool:
        switches = {"true": [flag], "false": [f"--no-{flag[2:]}"]}
        if not all(value.lower() in switches for value in values):
            stop(f"{flag} takes true or false")
        return [switches[value.lower()] for value in values or ["true"]]
    if not values:
        stop(f"{flag} needs at least one value")
    return [[flag, value] for value in values]


def field_name(flag: str) -> str:
    return flag[2:].lower().replace("-", "_")


def has_flag(script: Script, flag: str) -> bool:
    names = {field_name(flag), field_name(flag).removeprefix("no_")}
    return any(field.name in names for field in fields(script.module.Args))


def typed_values(words: Sequence[str], args_class: Any) -> Values:
    """The values of each flag that was typed."""
    kinds = {field.name: field.type for field in fields(args_class)}
    values: Values = {}
    for typed, *given in flag_groups(words):
        name = field_name(typed)
        if name not in kinds and kinds.get(name.removeprefix("no_")) is bool and not given:
            name, given = name.removeprefix("no_"), ["false"]
        if name not in kinds:
            near = get_close_matches(
                name, [*kinds, "seeds", "scale", "budget", "results", "jobs", "device"], 1
            )
            hint = f" Did you mean --{near[0].replace('_', '-')}?" if near else ""
            stop(f"the script has no flag {typed}.{hint}")
        flag = f"--{name.replace('_', '-')}"
        if name in THE_RUNNERS:
            stop(f"a sweep sets {flag} itself: use {THE_RUNNERS[name]}")
        values.setdefault(name, []).extend(values_of(flag, kinds[name], given))
        if name in NOT_SETTINGS and len(values[name]) > 1:
            stop(f"{flag} cannot be swept, because it does not change what a run learns")
    return values


def parse(script: Script, words: list[str]) -> Any:
    """The script's `Args`, with absolute paths."""

    def absolute(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(absolute, value))
        return value.expanduser().resolve() if isinstance(value, Path) else value

    args = tyro.cli(script.module.Args, args=words, prog=script.name)
    return replace(args, **{flag.name: absolute(getattr(args, flag.name)) for flag in fields(args)})


def tasks_of(run: Run) -> list[dict[str, Any]]:
    """Outside the pendulum. A sweep's student has folders for its experts."""
    if run.role == "student":
        return [task for expert in run.args.experts for task in read_weights(expert).about["tasks"]]
    return (
        run.tasks
        if run.script.world == "pixels"
        else [base_script(run.script.module).gym_task(run.args)]
    )


def task_code(run: Run) -> Any:
    """A digest of the user's own code in a Gymnasium run's tasks. It also checks that they open."""
    script, tasks = base_script(run.script.module), tasks_of(run)
    modules = run.args.modules if run.role == "student" else run.args.env_id.split(":")[:-1]
    for task in tasks:
        script.FlatEnvs(task, 1, [0], modules).close()
    return task_digest(tasks, modules)


def checked_inputs(run: Run) -> list[str]:
    """Digests of its experts and tasks. Stops if the run would fail, or could not be scored."""
    inputs = []
    if run.role == "student":
        for expert in run.args.experts:
            read_weights(expert)
            inputs.append(digest_of(expert / WEIGHTS))
        if run.script.world == "pixels":
            run.args.for_game(tasks_of(run)[0]["env_id"])
    if run.script.world == "gymnasium" and (digest := task_code(run)):
        inputs.append(digest)
    # A measurement can play the weights, but only with our own networks and games.
    can_be_played = run.script.world == "pixels" and not run.script.edit
    if run.script.world != "pendulum" and not run.args.final_episodes and not can_be_played:
        stop("a sweep compares final evaluations, so --final-episodes must be above 0")
    return inputs


def as_text(value: Any) -> str:
    if isinstance(value, tuple):
        return " ".join(map(as_text, value))
    return value.name if isinstance(value, Path) else str(value)


def label(args: Any, names: list[str]) -> str:
    return ", ".join(f"{name}={as_text(getattr(args, name))}" for name in names)


def as_words(flags: dict[str, Any]) -> list[str]:
    words = []
    for name, value in flags.items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            words.append(f"--{flag}" if value else f"--no-{flag}")
        else:
            words += [f"--{flag}", str(value)]
    return words


def grid(
    script: Script,
    values: Values,
    shown: list[str],
    seeds: Sequence[int],
    inputs: Sequence[str],
    scale: Request | None,
) -> dict[Cell, list[Run]]:
    """A run for each combination and seed. Its method is told by the flags in `shown`.

    `inputs` are digests of what the script imports. What is typed takes the place of the scale's.
    """

    @cache  # Seeds mostly share their words, and parsing is slow.
    def checked(*words: str) -> Run:
        run = Run(parse(script, list(words)), copy=script)
        return replace(run, inputs=(*checked_inputs(run), *inputs))

    of_task = [name for name, own in values.items() if len(own) > 1 and name in TASK_FLAGS]
    cells: dict[Cell, list[Run]] = {}
    of_scale: dict[str, Any] = {}
    for combination in itertools.product(*values.values()):
        typed, runs = dict(zip(values, combination, strict=True)), []
        for seed in seeds:
            if scale:
                flags = scale_flags(script, scale, resolve_env_id(typed["env_id"][1]), seed)
                of_scale = {name: value for name, value in flags.items() if name not in typed}
            run = checked(*as_words(of_scale), *itertools.chain(*combination))
            runs.append(replace(run, args=replace(run.args, seed=seed)))
        cell = Cell(label(runs[0].args, of_task), label(runs[0].args, shown))
        if cell in cells and cells[cell][0].name != runs[0].name:  # Two folders of one name.
            cell = cell._replace(method=f"{cell.method} ({runs[0].name[-10:]})")
        cells[cell] = runs
    warn_of_overridden_defaults(script, of_scale)
    return cells
