"""Each pixel agent beside blind play: the random policy, and the best constant action.

An arm that is not above both on its own training levels has learnt nothing that can be shown, so
it gets no gain and no verdict.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean
from typing import Any

import pandas as pd

from algos.rainbow_cssc import all_levels
from analysis.intervals import above_blind_play
from analysis.runs.play import is_atari
from analysis.scoring.games import normalised_score
from reproduce.measures.blind import blind_returns
from reproduce.measures.logs import scores_of
from reproduce.model.frames import per, present, where
from reproduce.model.jobs import Measurement
from reproduce.model.request import Request
from reproduce.model.table import Table, ours
from reproduce.model.target import Need, runs_of

# For each kind of task, the episodes at the scales that play fewer than the full number.
EPISODES = {"smoke": 2, "quick": 64, "mini": 256, "laptop": 256}
# A level has little to vary, and a key that is held often plays an Atari game to its time limit.
LEVEL_EPISODES = {"smoke": 2, "quick": 8, "mini": 16, "laptop": 16}
ATARI_EPISODES = {"smoke": 2, "quick": 8}
THRESHOLD = "bar"  # The column of a stored measurement that holds the score to exceed.


def measurement(request: Request, env_id: str, tasks: Sequence[dict[str, Any]]) -> Measurement:
    """Blind play on each of `tasks`, which are of one game."""
    if is_atari(env_id):
        episodes = ATARI_EPISODES.get(request.scale, 32)
    elif tasks[0]["options"]["num_levels"] == 1:
        episodes = LEVEL_EPISODES.get(request.scale, 32)
    else:
        episodes = EPISODES.get(request.scale, 1_024)
    named = {task["name"]: task["options"] for task in tasks}
    options = {"env_id": env_id, "tasks": named, "episodes": episodes}
    return Measurement(blind_returns, (), options)


def checks(needs: Iterable[Need], request: Request) -> Iterator[Need]:
    """For every pixel run behind `needs`: its final score, and blind play on the same levels."""
    tasks = defaultdict[tuple[str, int, str, str], dict[str, Any]](dict)
    for run in runs_of(needs):
        if run.env_id:
            agent, seed = run.script.family, run.args.seed
            yield Need(scores_of(run), [seed], agent=agent, arm=run.arm)
            for task in run.tasks:
                tasks[agent, seed, task["env_id"], "train"][task["name"]] = task
                if run.script.tests_itself and not is_atari(task["env_id"]):
                    tasks[agent, seed, task["env_id"], "test"][task["name"]] = all_levels(task)
    for (agent, seed, env_id, split), named in tasks.items():
        blind = measurement(request, env_id, list(named.values()))
        yield Need(blind, [seed], agent=agent, split=split)


def versus_blind(checked: pd.DataFrame) -> pd.DataFrame:
    """From what `checks` measured: a row for each run and task, with its score and blind play's.

    The columns are named apart from every measurement's, so these rows can share their frame.
    """
    if where(checked, kind="blind_returns", split="train").empty or "return" not in checked:
        return pd.DataFrame()
    keys = ["agent", "seed", "task"]

    def blind(split: str) -> pd.DataFrame:
        rows = where(checked, kind="blind_returns", split=split)
        return rows[[*keys, "random", "constant"]].assign(threshold=rows[THRESHOLD])

    own = checked[checked["split"].isin(["eval", "final_train"])]
    table = own[[*keys, "arm", "return"]].merge(blind("train"))
    table = table.merge(blind("test"), "left", keys, suffixes=("", "_test"))
    unseen = where(checked, split="final_test")[[*keys, "arm", "return"]]
    table = table.merge(unseen.rename(columns={"return": "own_test"}), "left")
    table = table.assign(kind="versus_blind", played=table["task"].str.split(":").str[0])
    return table.rename(columns={"return": "own", "task": "played_task"})


def is_above(rows: pd.DataFrame) -> bool:
    """Of one arm's rows. Procgen games are averaged in their ranges; Atari, with none, votes."""
    games = rows[["played", "own", "threshold"]].groupby("played").mean()
    if is_atari(games.index[0]):
        votes = list(map(above_blind_play, games["own"], games["threshold"]))
        return 2 * sum(votes) > len(votes)
    own, threshold = (
        fmean(normalised_score(score, str(game)) for game, score in games[column].items())
        for column in ("own", "threshold")
    )
    return above_blind_play(own, threshold)


def why_untested(
    data: pd.DataFrame, agent: str, arms: Sequence[str], games: Sequence[str]
) -> str | None:
    """Why these arms, over these games (EnvPool ids), cannot be compared; None if they can."""
    below = []
    for arm in dict.fromkeys(arms):
        rows = where(data, kind="versus_blind", agent=agent, arm=arm)
        if not games or not set(games) <= set(present("played", rows)):
            return "blind play was not measured"
        if not is_above(rows[rows["played"].isin(games)]):
            below.append(arm)
    return f"not above blind play: {', '.join(below)}" if below else None


def on_unseen_levels(data: pd.DataFrame) -> pd.DataFrame:
    """The rows of `versus_blind`, with the test levels' numbers in place of the training ones."""
    rows = where(data, kind="versus_blind")
    if "own_test" not in rows:
        return rows
    rows = rows.assign(own=rows["own_test"], threshold=rows["threshold_test"])
    return rows.dropna(subset=["own", "threshold"])


def label(reason: str | None) -> str:
    """What `why_untested` gave, shortened for a column that is headed "blind play"."""
    if not reason:
        return "above"
    return reason.replace("not above blind play", "NOT above").removeprefix("blind play was ")


def better(data: pd.DataFrame, split: str = "train", **labels: Any) -> pd.Series:
    """For each seed, the better of the two blind policies on a task, averaged over its tasks."""
    columns = ["random", "constant"] if split == "train" else ["random_test", "constant_test"]
    rows = where(data, kind="versus_blind", **labels).reindex(columns=["seed", *columns])
    return per("seed", "blind", rows.assign(blind=rows[columns].max(axis=1)))


def table(data: pd.DataFrame) -> Table:
    scores, rows = where(data, kind="versus_blind"), []
    columns = {"own": "its score", "random": "random", "constant": "constant action"}
    if scores["random_test"].count():
        columns |= {"random_test": "test: random", "constant_test": "test: constant"}
    for key, own in scores.groupby(["agent", "played", "arm"], sort=False):
        agent, played, arm = map(str, key)
        score, *blind = (per("seed", column, own) for column in columns)
        above = f"{sum(map(above_blind_play, own['own'], own['threshold']))} of {len(own)}"
        rows.append(
            [
                played.rpartition("-")[0],
                arm if agent == "distillation" else f"{agent}, {arm}",
                ours(score),
                *(float(each.mean()) for each in blind),
                above,
                "above" if is_above(own) else "NOT above",
            ]
        )
    title = (
        "Blind play on each arm's own training levels: the random policy, and the best constant "
        "action. An arm is above it if its mean lies beyond the 95% intervals of both. One that is "
        "not gets no gain and no verdict."
    )
    return Table(title, ["game", "arm", *columns.values(), "cases above", "blind play"], rows)
