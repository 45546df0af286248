"""Section 5: Rainbow and PPO, with and without CSSC, on each of the paper's sets of games."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import pandas as pd

from algos import ppo_cssc, rainbow_cssc
from reproduce.model.jobs import Measurement, Run
from reproduce.model.request import Request, game_name
from reproduce.model.target import Need
from reproduce.papers import blind_check
from reproduce.papers.cssc import published
from reproduce.papers.cssc.scales import SCALES

METHODS: dict[str, dict[str, Any]] = {
    "base": {"cssc_coef": 0.0},
    "unigram": {"cssc_coef": 0.01, "cssc_ngram": 1},
    "bigram": {"cssc_coef": 0.01, "cssc_ngram": 2},
}


def evaluation(request: Request, steps: int) -> dict[str, Any]:
    scale = SCALES[request.scale]
    return {
        "eval_frequency": steps // scale.evaluations or steps,
        "eval_episodes": scale.eval_episodes,
        "final_episodes": scale.final_episodes,
    }


@cache
def rainbow(request: Request, game: str, method: str, seed: int) -> Run:
    scale, atari = SCALES[request.scale], game.endswith("-v5")
    full = 50_000_000 if atari else 30_000_000 if "Hard" in game else 25_000_000
    steps = request.steps(scale.rainbow_steps or full, unit=16)
    settings: dict[str, Any] = {"batch_size": scale.batch_size, **METHODS[method]}
    if atari:
        settings["max_episode_steps"] = scale.max_episode_steps
    else:
        settings |= evaluation(request, steps)
    args = rainbow_cssc.Args(
        game,
        seed,
        steps,
        learning_starts=min(80_000 if atari else 20_000, steps // 2),
        saved_states=scale.saved_states,
        **settings,
    )
    return Run(args)


@cache
def ppo(request: Request, game: str, method: str, seed: int, norm_reward: bool = False) -> Run:
    scale = SCALES[request.scale]
    steps = request.steps(scale.ppo_steps)
    settings = METHODS[method] | evaluation(request, steps)
    settings |= {"num_envs": scale.ppo_envs, "num_steps": scale.ppo_rollout}
    return Run(ppo_cssc.Args(game, seed, steps, norm_reward=norm_reward, **settings))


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
        return blind_check.excuse(data, self.agent, methods, self.env_ids(games))

    def mark(self, data: pd.DataFrame, methods: Sequence[str], games: Iterable[str]) -> str:
        return blind_check.mark(data, self.agent, methods, self.env_ids(games))

    def games(self, request: Request) -> list[str]:
        paper = published.games(self.paper)
        return request.games(
            self.env_ids(paper), self.env_ids(SCALES[request.scale].games or paper)
        )

    def seeds(self, request: Request) -> Sequence[int]:
        return request.seeds(SCALES[request.scale].seeds or self.paper_seeds)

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
