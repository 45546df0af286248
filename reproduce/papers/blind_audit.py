"""The papers' own Procgen scores beside blind play: the random policy, and the best held key.

Blind play needs no training, so this is evidence at the papers' own scale.
"""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

from analysis.intervals import Interval, above_blind_play
from reproduce.measures import integrity, store
from reproduce.measures.blind import blind_by_game, blind_by_level
from reproduce.model.jobs import Measurement
from reproduce.model.table import Published, Table
from reproduce.papers.cssc import published
from reproduce.papers.cssc.runs import ALL, EASY, HARD, OPENAI_PPO, PPO, SPLITS, Suite

# Set by what they cost. Standing still often lasts to the time limit, so the last four of Procgen's
# actions, which do not move either, are not tried.
TRIED_KEYS, TRIALS, EPISODES = 11, 16, 128
SUITES = {"Table 5": EASY, "Table 6": HARD, "Table 7": PPO}
# The distillation paper's Figure 8. It gives how many levels, and these are our choice of them.
COINRUN = Measurement(
    blind_by_level,
    (),
    {"env_id": "CoinrunEasy-v0", "training": [*range(1, 51)], "unseen": [*range(100, 200)]},
)
COIN = 10  # The return of a solved level. Any other returns 0.
KEYS = [  # Procgen's actions. The letters fire or throw, in the games that use them.
    *("left+down", "left", "left+up", "down", "none", "up", "right+down", "right", "right+up"),
    *("D", "A", "W", "S", "Q", "E"),
]

Position = Literal["above", "level", "below"]


class Blind(NamedTuple):
    """Mean returns on one set of levels, with 95% intervals over episodes."""

    random: Interval
    held: Interval
    key: str


def position(score: float, *policies: Interval) -> Position:
    """Above every policy's interval, below some policy's, or else level with them."""
    if above_blind_play(score, max(policy.high for policy in policies)):
        return "above"
    return "below" if score < max(policy.low for policy in policies) else "level"


class Row(NamedTuple):
    """What one of the CSSC paper's tables prints for a game and a split, by method."""

    table: str
    game: str
    split: str
    scores: dict[str, Published]
    blind: Blind

    def positions(self) -> dict[str, Position]:
        policies = self.blind.random, self.blind.held
        return {method: position(score.mean, *policies) for method, score in self.scores.items()}


class Count(NamedTuple):
    scores: int
    above: int
    level: int
    below: int
    above_random: int  # What `above` would be if the held key were left out.


# Measuring


def env_ids(suite: Suite) -> list[str]:
    return suite.env_ids(published.games(suite.paper))


def measurement(env_id: str) -> Measurement:
    options = {"env_id": env_id, "keys": TRIED_KEYS, "trials": TRIALS, "episodes": EPISODES}
    return Measurement(blind_by_game, (), options)


def measurements() -> list[Measurement]:
    played = {env_id for suite in SUITES.values() for env_id in env_ids(suite)}
    return [COINRUN, *map(measurement, sorted(played))]


def fault(job: Measurement, folder: Path) -> str | None:
    return (
        integrity.fault(job, folder) if job.done_file(folder).exists() else f"{job.name} is missing"
    )


def faults(folder: Path = store.RECORDED) -> list[str]:
    """What is missing, damaged or stale in the recording."""
    return [reason for job in measurements() if (reason := fault(job, folder))]


def record(folder: Path = store.RECORDED) -> None:
    """Measure what is missing, damaged or stale, a game at a time, so that a stop loses little."""
    for job in measurements():
        if fault(job, folder):
            store.measure(job.function, [], job.options, job.done_file(folder), cuda=False)
            print(f"recorded {job.env_id}: {job.name}", flush=True)
    print(f"all {len(measurements())} measurements of the audit are recorded")


# Reading


def as_interval(row: Any) -> Interval:
    return Interval(float(row["mean"]), float(row["low"]), float(row["high"]), int(row["n"]))


def read(job: Measurement, levels: str) -> Blind:
    table = store.read(job.done_file(store.RECORDED))[0].set_index(["levels", "policy"])
    random, held = (table.loc[(levels, policy)] for policy in ("random", "constant"))
    return Blind(as_interval(random), as_interval(held), KEYS[int(held["action"])])


def rows() -> Iterator[Row]:
    for name, suite in SUITES.items():
        for game in sorted(published.games(suite.paper)):
            blind = read(measurement(game + suite.suffix), "all")
            for split in SPLITS:
                methods = [method for method in ALL if (game, split, method) in suite.paper]
                scores = {method: suite.paper[game, split, method] for method in methods}
                yield Row(name, game, split, scores, blind)


def count(some: list[Row]) -> Count:
    found = Counter(word for row in some for word in row.positions().values())
    above_random = sum(
        position(score.mean, row.blind.random) == "above"
        for row in some
        for score in row.scores.values()
    )
    return Count(found.total(), found["above"], found["level"], found["below"], above_random)


def coinrun_solved() -> Blind:
    """How many of Figure 8's unseen levels each policy solves."""
    random, held, key = read(COINRUN, "unseen")

    def solved(returns: Interval) -> Interval:
        mean, low, high, levels = returns
        return Interval(mean * levels / COIN, low * levels / COIN, high * levels / COIN, levels)

    return Blind(solved(random), solved(held), key)


# Tables


def coinrun_table() -> Table:
    random, held, key = coinrun_solved()
    return Table(
        f"Distillation paper: the CoinRun student of Figure 8 beside blind play, with one episode "
        f"on each of {held.n} unseen levels. Brackets are 95% intervals over levels.",
        ["policy", "levels solved"],
        [
            ["the paper's student", '"more than half"'],
            ["random actions", random],
            [f"holding {key}", held],
        ],
        digits=0,
        footnote="The paper itself notes that running right and jumping finishes many levels. It "
        "names neither its levels nor their mode, and its text gives no exact count, so its "
        "student may be better than blind play. We play levels 100 to 199, in easy mode like "
        "our own Figure 8, and chose the key on levels 1 to 25.",
    )


def summary_table() -> Table:
    every, lines = list(rows()), list[list[object]]()
    for name, suite in SUITES.items():
        for split in SPLITS:
            own = [row for row in every if (row.table, row.split) == (name, split)]
            none = [row.game for row in own if not count([row]).above]
            lines.append([f"{name}: {suite}", split, *count(own), ", ".join(none)])
    lines.append(["all", "both", *count(every), ""])
    for whose, suite in {"the paper's": PPO, "OpenAI's": OPENAI_PPO}.items():
        baseline = [
            row._replace(scores={"base": suite.paper[row.game, row.split, "base"]})
            for row in every
            if SUITES[row.table] is PPO
        ]
        lines.append([f"{whose} PPO without CSSC", "both", *count(baseline), ""])
    columns = ["scores", "above", "level", "below", "above random alone"]
    return Table(
        "CSSC paper: how many of its Procgen scores are above blind play on the same game and "
        "mode. Blind play ignores the screen: it takes random actions, or holds the best single "
        "key. A score is above it if it exceeds the 95% intervals of both, below it if it "
        "is under either, and otherwise level with it.",
        ["table", "levels", *columns, "games with no method above"],
        lines,
        footnote="A score that is not above blind play may be correct, and its agent may have "
        "learnt something: one that repeats a wrong move in a maze does worse than a random walk. "
        "But that score alone does not show it. The paper's means are taken as exact, and we play "
        "EnvPool's build of the games. Blind play is measured on all the levels, of which the "
        "training levels are a random sample. Better blind policies than these two may exist.",
    )


def scores_table(name: str) -> Table:
    own, lines = [row for row in rows() if row.table == name], list[list[object]]()
    for row in own:
        not_above = [method for method, word in row.positions().items() if word != "above"]
        listed = "all" if len(not_above) == len(row.scores) else ", ".join(not_above)
        lines.append([row.game, row.split, *row.scores.values(), *row.blind, listed])
    return Table(
        f"CSSC paper: the scores of its {name} ({SUITES[name]}), with any printed deviation, "
        f"beside our measurement of blind play: mean [95% interval] of {EPISODES} episodes. The "
        f"key is the best of {TRIED_KEYS}, each tried on {TRIALS} other episodes.",
        ["game", "levels", *own[0].scores, "random", "held key", "key", "not above blind play"],
        lines,
    )
