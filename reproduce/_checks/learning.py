"""Small-scale evidence that each pixel script learns a real game. It tests no claim of a paper.

One level of FruitBot, a small encoder and a larger step size bring learning within a CPU's reach.
"""

from collections.abc import Iterator
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from algos import distill_amn, ppo_cssc, rainbow_cssc, rainbow_expert
from reproduce import _plots
from reproduce._claims import Claim, Comparison
from reproduce._frames import per, present, where
from reproduce._jobs import EXPERTS, Measurement, Run
from reproduce._measures import logs, pixels
from reproduce._request import Request
from reproduce._tables import Table, ours
from reproduce._target import Need, Target

_GAME, _LEVELS = "FruitbotEasy-v0", [1, 2, 3]
_LEARNERS = ["Rainbow", "Rainbow + CSSC", "PPO", "PPO + CSSC", "expert 1"]
_EXPERTS = [f"expert {level}" for level in _LEVELS]


def _agents(request: Request, seed: int) -> dict[str, Run]:
    def steps(full: int) -> int:
        return request.steps(64, full, full, full, unit=32)

    def warm_up(full: int) -> int:
        return min(2_000, steps(full) // 2)

    small: dict[str, Any] = {"env_id": _GAME, "seed": seed, "encoder": "small"}
    small["final_episodes"] = request.pick(1, 32, 32, 32)
    q_learning: dict[str, Any] = small | {"total_timesteps": steps(60_000), "num_envs": 4}
    q_learning |= {"learning_rate": 5e-4, "batch_size": 32, "train_frequency": 4}
    q_learning |= {"learning_starts": warm_up(60_000), "target_network_frequency": 500}
    agents = {}
    for suffix, coef in (("", 0.0), (" + CSSC", 0.01)):
        cssc: dict[str, Any] = {
            "cssc_coef": coef,
            "num_levels": 1,
            "start_level": 1,
            "eval_frequency": 0,
        }
        agents[f"Rainbow{suffix}"] = Run(rainbow_cssc.Args(**q_learning, **cssc))
        rollout: dict[str, Any] = {
            "num_envs": 16,
            "num_steps": request.pick(4, 64, 64, 64),
            "num_minibatches": 4,
        }
        agents[f"PPO{suffix}"] = Run(
            ppo_cssc.Args(**small, **cssc, **rollout, total_timesteps=steps(300_000))
        )
    for name, level in zip(_EXPERTS, _LEVELS, strict=True):
        agents[name] = Run(rainbow_expert.Args(**q_learning, level=level, end_e=0.02))
    student = distill_amn.Args(
        EXPERTS,
        seed,
        total_timesteps=steps(20_000),
        learning_rate=5e-4,
        learning_starts=warm_up(20_000),
        final_episodes=0,
    )
    return agents | {"student": Run(student, tuple(agents[name] for name in _EXPERTS))}


def _needs(request: Request) -> Iterator[Need]:
    for seed in request.seeds(1, 1, 3, 3) if request.games([_GAME], [_GAME]) else ():
        agents = _agents(request, seed)

        def need(
            function: Any, *names: str, agents: dict[str, Run] = agents, **options: Any
        ) -> Need:
            runs = tuple(agents[name] for name in names)
            return Need(Measurement(function, runs, options), [runs[0].args.seed], agent=names[0])

        if seed == 1:
            yield need(pixels.random_returns, "expert 1", episodes=request.pick(2, 256, 256, 256))
        for name in _LEARNERS:
            yield from (need(f, name) for f in (logs.curves, logs.scores, logs.last_episodes))
        for name in _LEARNERS[:4]:
            yield need(pixels.ranked_triplets, name, steps=request.pick(64, 4_096, 4_096, 4_096))
        for name in [*_EXPERTS, "student"]:
            yield need(
                pixels.level_returns, name, levels=_LEVELS, episodes=request.pick(1, 8, 8, 8)
            )
        for name in _EXPERTS:
            count, stride = request.pick((2, 16), *[(50, 2)] * 3)
            yield need(pixels.salient_pixels, name, "student", states=count, stride=stride)
            yield need(pixels.pixel_separability, name, "student", states=1_000)
        yield need(
            pixels.saliency_overlay,
            "expert 1",
            "student",
            states=4,
            stride=request.pick(16, 1, 1, 1),
        )


def _episodes(data: pd.DataFrame, **labels: str) -> pd.Series:
    return where(data, **labels).reindex(columns=["return"])["return"].rename_axis("episode")


def _mean(column: str, data: pd.DataFrame, **labels: Any) -> float | None:
    values = per("seed", column, data, **labels)
    return float(values.mean()) if len(values) else None


def _tables(request: Request, data: pd.DataFrame) -> list[Table]:
    learning: list[list[Any]] = [
        ["random policy", ours(_episodes(data, kind="random_returns")), "", ""]
    ]
    for name in _LEARNERS:
        final = _mean(
            "return",
            data,
            kind="scores",
            agent=name,
            split="eval" if "expert" in name else "final_train",
        )
        share = "" if "expert" in name else _mean("share", data, agent=name)
        learning.append(
            [name, ours(_episodes(data, kind="last_episodes", agent=name)), final, share]
        )
    levels = [
        [
            name,
            *(
                _mean("return", data, kind="level_returns", agent=name, **at)
                for at in [*({"level": n} for n in _LEVELS), {}]
            ),
        ]
        for name in [*_EXPERTS, "student"]
    ]
    columns = {
        "salient pixels": "pixels",
        "SVM, dim 3 (%)": "dim3",
        "SVM, all features (%)": "all_features",
        "commonest action (%)": "majority",
    }
    features = [
        [level, network, *(_mean(c, data, agent=name, network=network) for c in columns.values())]
        for name, level in zip(_EXPERTS, _LEVELS, strict=True)
        for network in ("expert", "student")
    ]
    return [
        Table(
            "Return on FruitBot's level 1. This is small-scale evidence that the code learns, "
            "not a test "
            "of the papers' claims. Intervals are over episodes; triplets come from unseen levels.",
            [
                "agent",
                "last 100 training episodes",
                "final evaluation",
                "triplets ranked correctly",
            ],
            learning,
            digits=3,
        ),
        Table(
            "Return of the experts and their student.",
            ["agent", *(f"level {n}" for n in _LEVELS), "mean"],
            levels,
        ),
        Table(
            "Both networks on each expert's states.",
            ["level", "network", *columns],
            features,
            digits=1,
        ),
    ]


def _figure(data: pd.DataFrame) -> Figure:
    figure = Figure((7.5, 8.5), layout="constrained")
    grid = figure.add_gridspec(2, height_ratios=[1, 1.7])
    top, bottom = figure.add_subfigure(grid[0]), figure.add_subfigure(grid[1])
    axes = top.add_subplot(xlabel="agent steps", ylabel="training return on level 1")
    for index, name in enumerate(_LEARNERS):
        _plots.curve(
            axes,
            where(data, kind="curves", agent=name, split="train"),
            name,
            index,
            index,
            smooth=0.7,
        )
    if (chance := _mean("return", data, kind="random_returns")) is not None:
        axes.axhline(chance, color="0.5", lw=1, label="random policy")
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, fontsize=9)
    maps = where(data, kind="saliency_overlay", seed=1)
    _plots.overlays(
        bottom, {f"state {n + 1:.0f}": where(maps, state=n) for n in present("state", maps)}
    )
    return figure


def _beats_random(name: str) -> Claim:
    return Claim(
        f"{name} ends above the random policy",
        "our check; the unit is an episode, so it speaks of these runs only",
        lambda data: [
            Comparison(
                "lead",
                _episodes(data, kind="last_episodes", agent=name),
                _episodes(data, kind="random_returns"),
                paired=False,
            )
        ],
    )


def _lead(column: str, higher: str, lower: str, data: pd.DataFrame, **labels: str) -> Comparison:
    values = [per("seed", column, data, agent=name, **labels) for name in (higher, lower)]
    return Comparison(f"{higher} minus {lower}", values[0], values[1])


_CLAIMS = [
    *map(_beats_random, _LEARNERS),
    Claim(
        "CSSC raises the share of triplets ranked correctly on unseen levels",
        "our check; a verdict needs SEEDS=3",
        lambda data: [_lead("share", f"{name} + CSSC", name, data) for name in ("Rainbow", "PPO")],
    ),
    Claim(
        "Across the three levels, the student beats each of its experts",
        "our check; a verdict needs SEEDS=3",
        lambda data: [
            _lead("return", "student", name, data, kind="level_returns") for name in _EXPERTS
        ],
    ),
]

TARGETS = [
    Target(
        "checks",
        "learning",
        "each pixel script learns a real game",
        _needs,
        _tables,
        _figure,
        _CLAIMS,
        real_from="quick",
    ),
]
