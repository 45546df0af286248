"""Small-scale evidence that each pixel script learns a real game. It tests no claim of a paper.

One Procgen level, a small encoder and a larger step size bring learning within a CPU's reach.
"""

import math
from collections.abc import Iterator
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from algos import distill_amn, ppo_cssc, rainbow_cssc, rainbow_expert
from analysis import _style
from reproduce import _blind, _plots
from reproduce._claims import Claim, Comparison
from reproduce._frames import per, present, where
from reproduce._jobs import EXPERTS, Measurement, Run
from reproduce._measures import logs, pixels
from reproduce._request import Request, game_name
from reproduce._tables import Table, ours
from reproduce._target import Need, Target

# On FruitBot, PPO settles for 0 by flying into the first wall, so it plays BigFish.
_FRUITBOT, _BIGFISH, _LEVELS = "FruitbotEasy-v0", "BigfishEasy-v0", [1, 2, 3]
_LEARNERS = {
    "Rainbow": _FRUITBOT,
    "Rainbow + CSSC": _FRUITBOT,
    "expert 1": _FRUITBOT,
    "PPO": _BIGFISH,
    "PPO + CSSC": _BIGFISH,
}
_EXPERTS = [f"expert {level}" for level in _LEVELS]
# A level is deterministic, so greedy play would repeat one trajectory in every episode.
_EPSILON = 0.05
_Settings = dict[str, Any]


def _agents(request: Request, seed: int) -> dict[str, Run]:
    def steps(full: int) -> _Settings:
        return {"total_timesteps": request.steps(64, full, full, full, unit=32)}

    def with_warm_up(full: int) -> _Settings:
        return steps(full) | {"learning_starts": min(2_000, steps(full)["total_timesteps"] // 2)}

    small: _Settings = {"seed": seed, "encoder": "small"}
    small["final_episodes"] = request.pick(1, 32, 32, 32)
    q_learning: _Settings = small | {"num_envs": 4, "batch_size": 32, "train_frequency": 4}
    q_learning |= {"env_id": _FRUITBOT, "target_network_frequency": 500}
    rainbow: _Settings = q_learning | with_warm_up(60_000) | {"learning_rate": 5e-4}
    expert: _Settings = q_learning | with_warm_up(100_000) | {"learning_rate": 2.5e-4, "n_step": 10}
    ppo: _Settings = (
        small | steps(600_000) | {"env_id": _BIGFISH, "num_envs": 16, "num_minibatches": 4}
    )
    ppo["num_steps"] = request.pick(4, 64, 64, 64)
    experts = [Run(rainbow_expert.Args(**expert, level=n, end_e=_EPSILON)) for n in _LEVELS]
    agents = dict(zip(_EXPERTS, experts, strict=True))
    student: _Settings = with_warm_up(40_000) | {"learning_rate": 2.5e-4, "final_episodes": 0}
    agents["student"] = Run(distill_amn.Args(EXPERTS, seed, end_e=_EPSILON, **student), (*experts,))
    for suffix, coef in (("", 0.0), (" + CSSC", 0.01)):
        cssc: _Settings = {"cssc_coef": coef, "num_levels": 1, "start_level": 1}
        agents[f"Rainbow{suffix}"] = Run(rainbow_cssc.Args(**rainbow, **cssc, eval_frequency=0))
        agents[f"PPO{suffix}"] = Run(ppo_cssc.Args(**ppo, **cssc, eval_frequency=0))
    return agents


def _seed_needs(request: Request, seed: int) -> Iterator[Need]:
    agents = _agents(request, seed)

    def need(function: Any, *names: str, **options: Any) -> Need:
        runs = tuple(agents[name] for name in names)
        return Need(
            Measurement(function, runs, options), [seed], agent=names[0], game=runs[0].env_id
        )

    for name in ["student", *_EXPERTS]:
        episodes = request.pick(1, 32, 32, 32)
        yield need(pixels.level_returns, name, levels=_LEVELS, episodes=episodes, epsilon=_EPSILON)
    for name in _EXPERTS:
        count, stride = request.pick((2, 16), *[(50, 2)] * 3)
        yield need(pixels.salient_pixels, name, "student", states=count, stride=stride)
        yield need(pixels.pixel_separability, name, "student", states=1_000)
    stride = request.pick(16, 1, 1, 1)
    yield need(pixels.saliency_overlay, "expert 1", "student", states=4, stride=stride)
    for name in _LEARNERS:
        yield from (need(f, name) for f in (logs.curves, logs.scores, logs.last_episodes))
        if name not in _EXPERTS:
            yield need(pixels.ranked_triplets, name, steps=request.pick(64, 4_096, 4_096, 4_096))
    for run in (agents["student"], agents["PPO"]) if seed == 1 else ():
        yield Need(_blind.measurement(request, str(run.env_id), run.tasks), [seed], game=run.env_id)


def _needs(request: Request) -> Iterator[Need]:
    games = request.games([_FRUITBOT, _BIGFISH], [_FRUITBOT, _BIGFISH])
    for seed in request.seeds(1, 1, 3, 3):
        yield from (need for need in _seed_needs(request, seed) if need.labels["game"] in games)


def _episodes(data: pd.DataFrame, **labels: str) -> pd.Series:
    return where(data, **labels).reindex(columns=["return"])["return"].rename_axis("episode")


def _mean(column: str, data: pd.DataFrame, **labels: Any) -> float | None:
    values = per("seed", column, data, **labels)
    return float(values.mean()) if len(values) else None


def _blind_play(column: str, data: pd.DataFrame, game: str, level: int | None = 1) -> float | None:
    """On one level, or with None the mean over the three."""
    tasks = {"task": f"{game}:{level}"} if game == _FRUITBOT and level else {}
    return _mean(column, data, kind="blind_returns", game=game, **tasks)


def _not_above(data: pd.DataFrame, *names: str) -> str | None:
    """Each learner by its last training episodes; an expert or the student on its own levels."""
    below = []
    for name in names:
        if name in _LEARNERS:
            score = _mean("return", data, kind="last_episodes", agent=name)
            bar = _blind_play("bar", data, _LEARNERS[name])
        else:
            level = _LEVELS[_EXPERTS.index(name)] if name in _EXPERTS else None
            own = {"level": level} if level else {}
            score = _mean("return", where(data, kind="level_returns", agent=name, **own))
            bar = _blind_play("bar", data, _FRUITBOT, level)
        if score is None or bar is None:
            return "blind play was not measured"
        if score <= bar:
            below.append(name)
    return f"not above blind play: {', '.join(below)}" if below else None


def _tables(request: Request, data: pd.DataFrame) -> list[Table]:
    learning = []
    for name, game in _LEARNERS.items():
        split = "eval" if name in _EXPERTS else "final_train"
        row: list[object] = [name, game_name(game)]
        row += [_blind_play(policy, data, game) for policy in ("random", "constant")]
        row += [ours(_episodes(data, kind="last_episodes", agent=name))]
        final = _mean("return", data, kind="scores", agent=name, split=split)
        share = _mean("share", data, agent=name)
        triplets = "" if name in _EXPERTS else share and 100 * share
        reason = _not_above(data, name)
        learning.append([*row, final, "n/a" if reason else triplets, _blind.cell(reason)])
    levels = []
    for name in [*_EXPERTS, "student"]:
        own = where(data, kind="level_returns", agent=name)
        each = [_mean("return", own, level=level) for level in _LEVELS]
        levels.append([name, *each, _mean("return", own), _blind.cell(_not_above(data, name))])
    for name, policy in (("random policy", "random"), ("constant action", "constant")):
        blind = [_blind_play(policy, data, _FRUITBOT, level) for level in (*_LEVELS, None)]
        levels.append([name, *blind, ""])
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
    returns = ["random", "constant action", "last 100 training episodes", "final evaluation"]
    return [
        Table(
            "Return on level 1: small-scale evidence that the code learns, not a test of the "
            "papers' claims. Intervals are over episodes. Triplets come from unseen levels.",
            ["agent", "game", *returns, "triplets ranked correctly (%)", "blind play"],
            learning,
            digits=1,
        ),
        Table(
            f"Return of the FruitBot experts and their student, with ε = {_EPSILON}.",
            ["agent", *(f"level {n}" for n in _LEVELS), "mean", "blind play, on its own levels"],
            levels,
            digits=1,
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
    panels = top.subplots(1, 2)
    for axes, game in zip(panels, (_FRUITBOT, _BIGFISH), strict=True):
        axes.set(
            title=f"{game_name(game)}, level 1", xlabel="agent steps", ylabel="training return"
        )
        for index, name in enumerate(_LEARNERS):
            rows = where(data, kind="curves", game=game, agent=name, split="train")
            _plots.curve(axes, rows, name, index, index, smooth=0.7)
        for policy, label, dash in (
            ("random", "random policy", ":"),
            ("constant", "constant action", "-"),
        ):
            if (score := _blind_play(policy, data, game)) is not None:
                axes.axhline(score, color="0.5", lw=1, ls=dash, label=label)
    _style.legend(figure, panels, columns=3)
    maps = where(data, kind="saliency_overlay", seed=1)
    _plots.overlays(
        bottom, {f"state {n + 1:.0f}": where(maps, state=n) for n in present("state", maps)}
    )
    return figure


def _beats_blind_play(name: str) -> Claim:
    def test(data: pd.DataFrame) -> list[Comparison]:
        bar = _blind_play("bar", data, _LEARNERS[name])
        episodes = _episodes(data, kind="last_episodes", agent=name)
        return [Comparison("lead", episodes, math.nan if bar is None else bar)]

    source = "our check; the unit is an episode, so it speaks of these runs only"
    return Claim(f"{name} ends above blind play", source, test)


def _lead(column: str, higher: str, lower: str, data: pd.DataFrame, **labels: str) -> Comparison:
    values = [per("seed", column, data, agent=name, **labels) for name in (higher, lower)]
    excuse = _not_above(data, higher, lower)
    return Comparison(f"{higher} minus {lower}", values[0], values[1], excuse=excuse)


_CLAIMS = [
    *map(_beats_blind_play, _LEARNERS),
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
        measures_blind_play=True,
    ),
]
