"""Run folders as a tidy table, in which each independent agent counts once."""

import json
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from algos.rainbow_cssc import all_levels
from analysis.agents import read_task
from analysis.blind import blind_on
from analysis.files import InputError, read_config, warn
from analysis.runs.episodes import final_returns, mean_curves, read_episodes
from analysis.runs.play import is_atari
from analysis.runs.versions import code_label
from analysis.scoring.games import game_of
from analysis.scoring.tidy import logged_curves, logged_scores, tidy

# These settings choose what a run plays or which repetition it is, and not how it learns.
OF_TASK = {"env_id", "env_kwargs", "level", "levels", "start_level", "tasks"}
OF_REPETITION = {"seed", "repetitions", "stack_size"}


class Agent(NamedTuple):
    """One agent on one task."""

    run: Path
    task: str
    seed: int
    settings: dict[str, Any]  # What it shares with a repetition of itself, its code included.
    arguments: dict[str, Any]  # These include the flags at their defaults.
    experts: list[str] | None  # The digests of the weights that it was distilled from.
    scores: pd.DataFrame
    curves: pd.DataFrame

    @property
    def identity(self) -> str:
        return json.dumps([self.task, self.seed, self.settings, self.experts], sort_keys=True)

    @property
    def returns(self) -> list[float]:
        return [*self.curves["score"], *self.scores["score"]]


def method_names(runs: Sequence[Path]) -> dict[Path, str]:
    """Each run's --exp-name, or else its code, with the settings that tell it from the others.

    Settings are compared within a game, since a script's defaults may depend on it.
    """
    names, settings = {}, {}
    values = defaultdict[tuple[str, str | None, str], set[str]](set)
    for run in runs:
        config = read_config(run)
        code, name = code_label(config).replace(".py", ""), config["args"].get("exp_name")
        names[run] = code if name in (None, config["algorithm"]) else name
        settings[run] = config["settings"] | {"code": code}
    flags = {flag for own in settings.values() for flag in own}
    for run, own in settings.items():
        for flag in flags - OF_TASK - OF_REPETITION - {"experts"}:
            game = None if flag == "code" else own.get("env_id")
            values[names[run], game, flag].add(str(own.get(flag)))
    varied = {(name, flag) for (name, _, flag), seen in values.items() if len(seen) > 1}
    for run, name in names.items():
        own_flags = [f"{flag}={v}" for flag, v in settings[run].items() if (name, flag) in varied]
        names[run] = ", ".join([name, *own_flags])
    return names


def agents_in(run: Path, final: pd.DataFrame) -> Iterator[Agent]:
    """`final` has the episodes that score the run."""
    config, curves = read_config(run), mean_curves(read_episodes(run), final["step"].max())
    settings = {name: v for name, v in config["settings"].items() if name not in OF_REPETITION}
    settings["code"] = code_label(config)
    if experts := settings.pop("experts", None):
        settings["tasks"] = sorted(final["task"].unique())
    if "stack_size" in config["settings"]:  # A population, whose agents do not affect each other.
        experts = None
        if not settings.get("joint"):
            settings.pop("levels", None)
    for (task, seed), episodes in final.groupby(["task", "agent"]):
        scores = logged_scores(final_returns(episodes).reset_index())
        own = logged_curves(curves[(curves["agent"] == seed) & (curves["task"] == task)])
        yield Agent(run, task, seed, settings, config["args"], experts, scores, own)


def unlike_settings(agents: Sequence[Agent]) -> list[str]:
    """Such as 'gamma (0.9, 0.99)'. A student and an expert differ in their code alone."""
    names = dict.fromkeys(name for agent in agents for name in agent.settings)
    if len({"experts" in agent.arguments for agent in agents}) > 1:
        names = {"code": None}
    found = []
    for name in names:
        values = (str(agent.settings.get(name, agent.arguments.get(name))) for agent in agents)
        if len(distinct := dict.fromkeys(values)) > 1:
            found.append(f"{name} ({', '.join(distinct)})")
    return found


def agents_of(method: str, finals: Sequence[tuple[Path, pd.DataFrame]]) -> list[Agent]:
    """The seeds of one method, from its runs and their final episodes."""
    agents, warnings = dict[str, Agent](), []
    for run, final in finals:
        for agent in agents_in(run, final):
            if (twin := agents.setdefault(agent.identity, agent)) is agent:
                continue
            if read_config(run)["settings"] == read_config(twin.run)["settings"]:
                raise InputError(f"{run} and {twin.run} are the same run")
            warnings.append(f"seed {agent.seed} is in {twin.run} and {run}, and counts once")
    for task in dict.fromkeys(agent.task for agent in agents.values()):
        seeds = [agent for agent in agents.values() if agent.task == task]
        if len(code := {agent.settings["code"] for agent in seeds}) > 1:
            raise InputError(
                f"the {method}'s runs are of different code: {', '.join(sorted(code))}"
            )
        if unlike := unlike_settings(seeds):
            warnings.append(f"the {method}'s runs differ in {'; '.join(unlike)}")
    for warning in dict.fromkeys(warnings):
        warn(warning)
    return list(agents.values())


def blind_columns(task: dict[str, Any], episodes: int) -> dict[str, float]:
    played = {key: task[key] for key in ("name", "env_id", "options")}
    return play_blind(json.dumps(played), episodes)


@cache
def play_blind(task_as_json: str, episodes: int) -> dict[str, float]:
    task = json.loads(task_as_json)
    # Episodes are long on Atari, and all alike on one level.
    if is_atari(task["env_id"]) or task["options"]["num_levels"] == 1:
        episodes = max(2, episodes // 8)
    print(f"Playing {task['name']} blind, with {task['options']}", file=sys.stderr)
    random, constant, _ = blind_on(task, episodes)
    threshold = max(random.high, constant.high)
    return {"blind": max(random.mean, constant.mean), "blind_threshold": threshold}


def seed_label(seed: int, earlier: int) -> str:
    """Students of other experts may share a seed, and each is a run of its own."""
    return f"{seed} ({earlier + 1})" if earlier else str(seed)


def tidy_runs(methods: Mapping[str, Sequence[Agent]], blind_episodes: int = 0) -> pd.DataFrame:
    """With no `blind_episodes`, nothing is played."""
    parts, seen = [], Counter[tuple[str, str, int]]()
    for method, agents in methods.items():
        for agent in agents:
            key = method, agent.task, agent.seed
            labels = {"method": method, "seed": seed_label(agent.seed, seen[key])}
            seen[key] += 1
            parts.append(agent.curves.assign(**labels))
            for split, score in agent.scores.groupby("split", sort=False):
                if blind_episodes and game_of(agent.task):
                    task = read_task(agent.run, agent.task)
                    task = all_levels(task) if split == "test" else task
                    score = score.assign(**blind_columns(task, blind_episodes))
                parts.append(score.assign(**labels))
    return tidy(*parts)


def read_runs(finals: Mapping[Path, pd.DataFrame], blind_episodes: int) -> pd.DataFrame:
    """From each run's final episodes, with the methods of `method_names`."""
    runs = defaultdict(list)
    for run, method in method_names(list(finals)).items():
        runs[method].append((run, finals[run]))
    return tidy_runs({method: agents_of(method, runs[method]) for method in runs}, blind_episodes)
