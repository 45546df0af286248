"""Section 5: Rainbow and PPO, with and without CSSC, on each of the paper's sets of games."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import pandas as pd

from algos import ppo_cssc, rainbow_cssc
from algos.methods import drac
from reproduce.measures import logs
from reproduce.model.imports import our_method
from reproduce.model.jobs import Measurement, Run
from reproduce.model.request import Request, game_name
from reproduce.model.target import Need, Target
from reproduce.papers import blind_check
from reproduce.papers.cssc import published
from reproduce.papers.cssc.scales import SCALES, SMALL_AT, Runs

METHODS: dict[str, dict[str, Any]] = {
    "base": {"cssc_coef": 0.0},
    "unigram": {"cssc_coef": 0.01, "cssc_ngram": 1},
    "bigram": {"cssc_coef": 0.01, "cssc_ngram": 2},
    "shuffled": {"cssc_coef": 0.01, "cssc_ngram": 2, "shuffle_behaviours": True},  # Our control.
    "drac": {},  # A baseline for PPO, which the paper does not have.
}
BIGRAM, ALL = ("base", "bigram"), ("base", "unigram", "bigram")
SPLITS = ("train", "test")
target = partial(Target, "cssc", small_at=SMALL_AT)


def curves_of(run: Run) -> Measurement:
    return Measurement(logs.curves, (run,))


@dataclass(frozen=True, eq=False)
class Suite:
    """One agent on one set of games. The seeds, steps and warm-up are the paper's."""

    name: str  # That of its column in `Scale`, except that OpenAI's PPO shares the paper's.
    agent: str
    paper: published.Scores
    suffix: str
    paper_seeds: int
    steps: int = 25_000_000
    warm_up: int = 20_000
    scaled_rewards: bool = False
    paired: bool = False  # Whether a seed's arms are compared with each other.

    def __str__(self) -> str:
        mode = {"-v5": "Atari", "Easy-v0": "easy mode", "Hard-v0": "hard mode"}[self.suffix]
        return f"{self.agent}, {mode}"

    def row(self, request: Request) -> Runs:
        row: Runs = getattr(SCALES[request.scale], "ppo" if self.name == "openai" else self.name)
        return row

    def env_ids(self, games: Iterable[str]) -> list[str]:
        return [game + self.suffix for game in games]

    def games(self, request: Request) -> list[str]:
        known = dict.fromkeys(game for game, _, _ in self.paper)
        if (usual := self.row(request).games) is None:
            usual = tuple(published.games(self.paper))
        return request.games(self.env_ids(known), self.env_ids(usual))

    def seeds(self, request: Request) -> Sequence[int]:
        return request.seeds(self.row(request).seeds or self.paper_seeds)

    def train(self, request: Request, env_id: str, method: str, seed: int) -> Run:
        return declare(self, request, env_id, method, seed)

    def pair(self, request: Request, env_id: str, seed: int) -> tuple[Run, ...]:
        return tuple(self.train(request, env_id, method, seed) for method in BIGRAM)

    def needs(
        self, measure: Callable[[Run], Measurement], methods: Sequence[str], request: Request
    ) -> Iterator[Need]:
        for seed in self.seeds(request):
            for env_id in self.games(request):
                for method in methods:
                    job = measure(self.train(request, env_id, method, seed))
                    yield Need(job, [seed], suite=self.name, game=game_name(env_id), method=method)

    def why_untested(
        self, data: pd.DataFrame, methods: Sequence[str], games: Iterable[str]
    ) -> str | None:
        """Why these methods get no gain and no verdict over these games, if one learnt nothing."""
        return blind_check.why_untested(data, self.agent, methods, self.env_ids(games))

    def blind_label(
        self, data: pd.DataFrame, split: str, methods: Sequence[str], games: Iterable[str]
    ) -> str:
        """Whether these methods are above blind play on this split's levels."""
        scores = blind_check.on_unseen_levels(data) if split == "test" else data
        return blind_check.label(self.why_untested(scores, methods, games))


EASY = Suite("easy", "Rainbow", published.EASY, "Easy-v0", paper_seeds=1)
HARD = Suite("hard", "Rainbow", published.HARD, "Hard-v0", paper_seeds=3, steps=30_000_000)
ATARI = Suite("atari", "Rainbow", published.ATARI, "-v5", 1, steps=50_000_000, warm_up=80_000)
PPO = Suite("ppo", "PPO", published.PPO, "Easy-v0", paper_seeds=3)
OPENAI_PPO = Suite("openai", "PPO", published.OPENAI_PPO, "Easy-v0", 3, scaled_rewards=True)
LAPTOP = Suite("laptop", "PPO", published.OPENAI_PPO, "Easy-v0", 3, scaled_rewards=True)
FEW_LEVELS = Suite("few_levels", "Rainbow", published.EASY, "Easy-v0", paper_seeds=1)
# A seed's arms share levels that no other seed has.
SHUFFLED = Suite("shuffled", "Rainbow", published.EASY, "Easy-v0", 1, paired=True)


@cache
def declare(suite: Suite, request: Request, env_id: str, method: str, seed: int) -> Run:
    row = suite.row(request)
    flags = {"env_id": env_id, "seed": seed, **row.flags, **METHODS[method]}
    unit = 1 if suite.agent == "PPO" else flags.get("num_envs", 16)
    flags["total_timesteps"] = steps = request.steps(row.steps or suite.steps, unit)
    if suite is ATARI:
        flags["final_episodes"] = 0  # Their weights are played when they are measured.
    else:
        flags.setdefault("eval_frequency", steps // row.evaluations or steps)
    if row.final_episodes:
        flags["final_episodes"] = request.steps(row.final_episodes)
    if row.fresh_levels:
        flags["start_level"] += (seed - 1) * flags["num_levels"]
    if suite.scaled_rewards:
        flags["norm_reward"] = True
    if method == "drac":
        return Run.of(drac.Args, precision=row.precision, method=our_method(drac), **flags)
    if suite.agent == "PPO":
        return Run.of(ppo_cssc.Args, precision=row.precision, **flags)
    flags["learning_starts"] = min(flags.get("learning_starts", suite.warm_up), steps // 2)
    return Run.of(rainbow_cssc.Args, precision=row.precision, **flags)


def side_by_side(
    suites: Sequence[Suite],
    measure: Callable[[Run], Measurement],
    methods: Sequence[str],
    request: Request,
) -> Iterator[Need]:
    """The needs of the scale's modes among `suites`; of all, if those have no game to play."""
    modes = SCALES[request.scale].modes
    for suite in [each for each in suites if each.name in modes and each.games(request)] or suites:
        yield from suite.needs(measure, methods, request)
