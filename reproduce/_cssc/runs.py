"""Section 5: Rainbow and PPO, with and without CSSC, on each of the paper's sets of games."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import pandas as pd

from algos import ppo_cssc, rainbow_cssc
from reproduce import _blind
from reproduce._cssc import published
from reproduce._jobs import Measurement, Run
from reproduce._request import Request, game_name
from reproduce._target import Need

METHODS: dict[str, dict[str, Any]] = {
    "base": {"cssc_coef": 0.0},
    "unigram": {"cssc_coef": 0.01, "cssc_ngram": 1},
    "bigram": {"cssc_coef": 0.01, "cssc_ngram": 2},
}
# Below the paper's scale: two games on which it reports large gains, and two Atari games.
_SUBSET = ["Bigfish", "Starpilot", "Pong", "Breakout"]


def _evaluation(request: Request, steps: int) -> dict[str, Any]:
    return {
        "eval_frequency": request.pick(steps, steps // 2, steps // 100, steps // 100) or steps,
        "eval_episodes": request.pick(1, 4, 64, 64),
        "final_episodes": request.pick(1, 16, 1_024, 1_024),
    }


@cache
def rainbow(request: Request, game: str, method: str, seed: int) -> Run:
    atari = game.endswith("-v5")
    full = 50_000_000 if atari else 30_000_000 if "Hard" in game else 25_000_000
    steps = request.steps(64, 1_600, full, full, unit=16)
    settings: dict[str, Any] = (
        {"max_episode_steps": request.pick(10, 200, 100_000, 100_000)}
        if atari
        else _evaluation(request, steps)
    )
    if request.scale == "smoke":
        settings["batch_size"] = 16
    args = rainbow_cssc.Args(
        game,
        seed,
        steps,
        learning_starts=min(80_000 if atari else 20_000, steps // 2),
        saved_states=request.pick(40, 500, 4_096, 4_096),
        **METHODS[method],
        **settings,
    )
    return Run(args)


@cache
def ppo(request: Request, game: str, method: str, seed: int, norm_reward: bool = False) -> Run:
    steps = request.steps(64, 2_048, 25_000_000, 25_000_000)
    envs, length = request.pick((2, 16), (8, 64), (64, 256), (64, 256))
    settings = METHODS[method] | _evaluation(request, steps)
    return Run(
        ppo_cssc.Args(
            game, seed, steps, num_envs=envs, num_steps=length, norm_reward=norm_reward, **settings
        )
    )


@dataclass(frozen=True)
class Suite:
    name: str
    train: Callable[[Request, str, str, int], Run]
    paper: published.Scores
    suffix: str
    paper_seeds: int
    agent: str = "Rainbow"

    def env_ids(self, games: Iterable[str]) -> list[str]:
        return [game + self.suffix for game in games]

    def excuse(
        self, data: pd.DataFrame, methods: Sequence[str], games: Iterable[str]
    ) -> str | None:
        """Why these methods get no gain and no verdict over these games, if one learnt nothing."""
        return _blind.excuse(data, self.agent, methods, self.env_ids(games))

    def mark(self, data: pd.DataFrame, methods: Sequence[str], games: Iterable[str]) -> str:
        return _blind.mark(data, self.agent, methods, self.env_ids(games))

    def games(self, request: Request) -> list[str]:
        subset = _SUBSET[::2] if request.scale == "smoke" else _SUBSET
        paper = published.games(self.paper)
        return request.games(self.env_ids(paper), self.env_ids(subset))

    def seeds(self, request: Request) -> range:
        return request.seeds(1, 1, 3, self.paper_seeds)

    def needs(
        self, function: Callable[..., pd.DataFrame], methods: Sequence[str], request: Request
    ) -> Iterator[Need]:
        for seed in self.seeds(request):
            for game in self.games(request):
                for method in methods:
                    measurement = Measurement(function, (self.train(request, game, method, seed),))
                    yield Need(
                        measurement, [seed], suite=self.name, game=game_name(game), method=method
                    )

    def pair(self, request: Request, game: str, seed: int) -> tuple[Run, Run]:
        return self.train(request, game, "base", seed), self.train(request, game, "bigram", seed)


EASY = Suite("easy", rainbow, published.EASY, "Easy-v0", paper_seeds=1)
HARD = Suite("hard", rainbow, published.HARD, "Hard-v0", paper_seeds=3)
ATARI = Suite("atari", rainbow, published.ATARI, "-v5", paper_seeds=1)
PPO = Suite("ppo", ppo, published.PPO, "Easy-v0", paper_seeds=3, agent="PPO")
OPENAI_PPO = Suite(
    "openai",
    partial(ppo, norm_reward=True),
    published.OPENAI_PPO,
    "Easy-v0",
    paper_seeds=3,
    agent="PPO, scaled rewards",
)
BIGRAM, ALL = ("base", "bigram"), tuple(METHODS)
