"""The values that a sweep's words, or one of our scales, give a script's flags."""

import re
from collections.abc import Sequence
from dataclasses import fields, replace
from decimal import Decimal
from functools import cache
from pathlib import Path
from typing import Any

import tyro

from analysis.files import stop, warn
from reproduce.model.request import Request, choose
from reproduce.model.scripts import NOT_SETTINGS, SCRIPTS, Script, mode_of
from reproduce.papers.cssc.runs import ATARI, EASY, HARD, METHODS, PPO, Suite
from reproduce.papers.cssc.scales import SCALES

SET_BY_SWEEP = {"seed": "--seeds", "repetitions": "--seeds", "run_dir": "--results"}
SET_BY_SWEEP |= {"cuda": "--device", "resume_from": "the script alone"}
Typed = list[tuple[str, list[str]]]  # Each flag, as Python names it, with the words after it.
Values = dict[str, list[list[str]]]  # By flag, each value as the words that the script would take.
warn_once = cache(warn)


def dashed(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def read_flags(words: Sequence[str]) -> Typed:
    typed: Typed = []
    for word in words:
        if word.startswith("--"):
            name, *value = word[2:].split("=", 1)
            typed.append((name.lower().replace("-", "_"), value))
        elif typed:
            typed[-1][1].append(word)
        else:
            stop(f"{word!r} belongs to no flag. A sweep is: SCRIPT… --flag VALUE VALUE --seeds N")
    return typed


def words_of(name: str, kind: Any, given: list[str]) -> list[list[str]]:
    """Each value of one flag. `kind` is the flag's type."""
    flag = dashed(name)
    if "tuple" not in str(kind):  # A comma separates values, unless it could be part of a number.
        given = [x.strip() for word in given for x in re.split(r"(?<!\d),|,(?!\d)", word) if x]
    for word in given:
        if re.match(r"""[^(\[{'"/]*,""", word):  # Outside brackets, quotes and paths.
            stop(f"{flag} {word} is ambiguous: put spaces between values, or repeat the flag")
    if re.search(r"\bint\b", str(kind)):
        given = list(map(written_out, given))
    if "tuple" in str(kind):  # Its words are one value.
        return [[flag, *given]]
    if kind is bool:
        switches = {"true": [flag], "false": [dashed(f"no_{name}")]}
        if not all(word.lower() in switches for word in given):
            stop(f"{flag} takes true or false")
        return [switches[word.lower()] for word in given or ["true"]]
    if not given:
        stop(f"{flag} needs at least one value")
    return [[flag, word] for word in given]


def written_out(word: str) -> str:
    """2.5e5 -> 250000. What is no whole number stays, for the script to refuse."""
    if re.fullmatch(r"\d+(\.\d+)?[eE]\+?\d\d?", word) and Decimal(word) == int(Decimal(word)):
        return str(int(Decimal(word)))
    return word


def kinds_of(script: Script) -> dict[str, Any]:
    """The type of each flag, less those that a method hides."""
    return {
        flag.name: flag.type
        for flag in fields(script.module.Args)
        if tyro.conf.Suppress not in getattr(flag.type, "__metadata__", ())
    }


def values_of(typed: Typed, script: Script, required: bool) -> Values:
    """Flags that the script lacks are left out, unless they are `required`."""
    values: Values = {}
    kinds = kinds_of(script)
    for name, given in typed:
        if name not in kinds and kinds.get(name.removeprefix("no_")) is bool and not given:
            name, given = name.removeprefix("no_"), ["false"]
        if name in SET_BY_SWEEP:
            stop(f"a sweep does not take {dashed(name)}: use {SET_BY_SWEEP[name]}")
        if name in kinds:
            values.setdefault(name, []).extend(words_of(name, kinds[name], given))
        elif required:
            stop(f"{script.file.name} has no flag {dashed(name)}")
    for name in NOT_SETTINGS & values.keys():
        if len(values[name]) > 1:
            stop(f"{dashed(name)} cannot be swept, because it does not change what a run learns")
    return values


def parse(script: Script, words: Sequence[str]) -> Any:
    """The script's `Args`, with absolute paths."""

    def absolute(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(absolute, value))
        return value.expanduser().resolve() if isinstance(value, Path) else value

    args = tyro.cli(script.module.Args, args=words, prog=script.file.name)
    return replace(args, **{flag.name: absolute(getattr(args, flag.name)) for flag in fields(args)})


def read_scale(name: str, budget: str) -> Request:
    """A sweep has the targets' scales, and some of its own."""
    return replace(Request.parse("paper", budget=budget), scale=choose("--scale", name, [*SCALES]))


def suite_of(script: Script, scale: Request, env_id: str = "") -> Suite:
    """Without a game, the one that has the default games and seeds."""
    if script.original == "ppo_cssc":
        return PPO
    if scale.scale in ("laptop", "standard"):
        stop(f"--scale {scale.scale} is for ppo_cssc and its methods, unlike {script.file.name}")
    if script.original != "rainbow_cssc":
        stop(f"--scale is for ppo_cssc, rainbow_cssc and their methods, unlike {script.file.name}")
    return {suite.suffix: suite for suite in (HARD, ATARI)}.get(mode_of(env_id), EASY)


def scale_words(script: Script, scale: Request, env_id: str, seed: int, typed: Values) -> list[str]:
    """The flags of the paper's runs, less what was typed and what sets the paper's arms apart."""
    words, ours = [], SCRIPTS[script.original].defaults
    stated = suite_of(script, scale, env_id).train(scale, env_id, "bigram", seed).stated
    for name, value in stated.items():
        if name in [*METHODS["bigram"], "seed", *typed]:
            continue
        if script.defaults.get(name, value) not in (ours.get(name), value):
            warn_once(
                f"--scale sets {dashed(name)} to {value}, not to {script.file.name}'s default"
            )
        words += words_of(name, type(value), [str(value)])[0]
    return words
