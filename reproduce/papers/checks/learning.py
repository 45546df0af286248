"""Small-scale evidence that each pixel script learns a real game. It tests no claim of a paper.

One Procgen level, a small encoder and a larger step size bring learning within a CPU's reach.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import pandas as pd
from matplotlib.figure import Figure

from algos import distill_amn, ppo_cssc, rainbow_cssc, rainbow_expert
from analysis.output import style
from reproduce.measures import logs, pixels
from reproduce.model.claims import Claim, Comparison
from reproduce.model.frames import per, present, unless_stopped, where
from reproduce.model.jobs import EXPERTS, Measurement, Run
from reproduce.model.request import Request, game_name
from reproduce.model.table import Table, ours
from reproduce.model.target import Need, Target
from reproduce.papers import blind_check, plots

# On FruitBot, PPO settles for 0 by flying into the first wall, so it plays BigFish.
FRUITBOT, BIGFISH, LEVELS = "FruitbotEasy-v0", "BigfishEasy-v0", [1, 2, 3]
LEARNERS = {
    "Rainbow": FRUITBOT,
    "Rainbow + CSSC": FRUITBOT,
    "expert 1": FRUITBOT,
    "PPO": BIGFISH,
    "PPO + CSSC": BIGFISH,
}
EXPERT_LEVELS = {f"expert {level}": level for level in LEVELS}
IMITATION = [*EXPERT_LEVELS, "student"]
POLICIES = {"random policy": "random", "constant action": "constant"}
# A level is deterministic, so greedy play would repeat one trajectory in every episode.
EPSILON = 0.05
Settings = dict[str, Any]


class Scale(NamedTuple):
    seeds: int = 3
    steps: int | None = None  # In place of each agent's own.
    episodes: int = 32
    ppo_rollout: int = 64
    saliency_states: int = 50
    saliency_stride: int = 2
    overlay_stride: int = 1
    triplet_steps: int = 4_096


SCALES = {
    "smoke": Scale(
        seeds=1,
        steps=64,
        episodes=1,
        ppo_rollout=4,
        saliency_states=2,
        saliency_stride=16,
        overlay_stride=16,
        triplet_steps=64,
    ),
    "quick": Scale(seeds=1),
    "mini": Scale(),
    "core": Scale(),
    "paper": Scale(),
}


def agent_runs(request: Request, seed: int) -> dict[str, Run]:
    scale = SCALES[request.scale]

    def steps(full: int) -> Settings:
        return {"total_timesteps": request.steps(scale.steps or full, unit=32)}

    def with_warm_up(full: int) -> Settings:
        return steps(full) | {"learning_starts": min(2_000, steps(full)["total_timesteps"] // 2)}

    small: Settings = {"seed": seed, "encoder": "small"}
    small["final_episodes"] = scale.episodes
    q_learning: Settings = small | {"num_envs": 4, "batch_size": 32, "train_frequency": 4}
    q_learning |= {"env_id": FRUITBOT, "target_network_frequency": 500}
    rainbow: Settings = q_learning | with_warm_up(60_000) | {"learning_rate": 5e-4}
    expert: Settings = q_learning | with_warm_up(100_000) | {"learning_rate": 2.5e-4, "n_step": 10}
    ppo: Settings = (
        small | steps(600_000) | {"env_id": BIGFISH, "num_envs": 16, "num_minibatches": 4}
    )
    ppo["num_steps"] = scale.ppo_rollout
    experts = [Run.of(rainbow_expert.Args, **expert, level=n, end_e=EPSILON) for n in LEVELS]
    agents = dict(zip(EXPERT_LEVELS, experts, strict=True))
    student: Settings = with_warm_up(40_000) | {"learning_rate": 2.5e-4, "final_episodes": 0}
    student["end_e"] = EPSILON
    agents["student"] = Run.of(distill_amn.Args, (*experts,), experts=EXPERTS, seed=seed, **student)
    for suffix, coef in (("", 0.0), (" + CSSC", 0.01)):
        cssc: Settings = {"cssc_coef": coef, "num_levels": 1, "start_level": 1, "eval_frequency": 0}
        agents[f"Rainbow{suffix}"] = Run.of(rainbow_cssc.Args, **rainbow, **cssc)
        agents[f"PPO{suffix}"] = Run.of(ppo_cssc.Args, **ppo, **cssc)
    return agents


def seed_needs(request: Request, seed: int) -> Iterator[Need]:
    agents, scale = agent_runs(request, seed), SCALES[request.scale]

    def need(function: Any, *names: str, **options: Any) -> Need:
        runs = tuple(agents[name] for name in names)
        return Need(
            Measurement(function, runs, options), [seed], agent=names[0], game=runs[0].env_id
        )

    for name in IMITATION:
        yield need(
            pixels.level_returns, name, levels=LEVELS, episodes=scale.episodes, epsilon=EPSILON
        )
    for name in EXPERT_LEVELS:
        count, stride = scale.saliency_states, scale.saliency_stride
        yield need(pixels.salient_pixels, name, "student", states=count, stride=stride)
        yield need(pixels.pixel_separability, name, "student", states=1_000)
    stride = scale.overlay_stride
    yield need(pixels.saliency_overlay, "expert 1", "student", states=4, stride=stride)
    for name in LEARNERS:
        yield from (need(f, name) for f in (logs.curves, logs.scores, logs.last_episodes))
        if name not in EXPERT_LEVELS:
            yield need(pixels.ranked_triplets, name, steps=scale.triplet_steps)
    for run in (agents["student"], agents["PPO"]) if seed == 1 else ():
        yield Need(
            blind_check.measurement(request, str(run.env_id), run.tasks), [seed], game=run.env_id
        )


def needs(request: Request) -> Iterator[Need]:
    games = request.games([FRUITBOT, BIGFISH], [FRUITBOT, BIGFISH])
    for seed in request.seeds(SCALES[request.scale].seeds):
        yield from (need for need in seed_needs(request, seed) if need.labels["game"] in games)


def mean(column: str, data: pd.DataFrame, **labels: Any) -> float | None:
    values = per("seed", column, data, **labels)
    return float(values.mean()) if len(values) else None


def own_score(data: pd.DataFrame, name: str) -> pd.Series:
    """For each seed: a learner's final evaluation, or else the return on its own levels."""
    if name in LEARNERS:
        split = "eval" if name in EXPERT_LEVELS else "final_train"
        return per("seed", "return", data, kind="scores", agent=name, split=split)
    level = {"level": EXPERT_LEVELS[name]} if name in EXPERT_LEVELS else {}
    return per("seed", "return", data, kind="level_returns", agent=name, **level)


def last_episodes(data: pd.DataFrame, name: str) -> pd.Series:
    rows = unless_stopped(where(data, kind="last_episodes", agent=name))
    return rows.reindex(columns=["return"])["return"].rename_axis("episode")


def blind_play(column: str, data: pd.DataFrame, name: str) -> float | None:
    """On the levels that this agent trained on."""
    game = LEARNERS.get(name, FRUITBOT)
    one_of_three = game == FRUITBOT and name != "student"
    task = {"task": f"{game}:{EXPERT_LEVELS.get(name, 1)}"} if one_of_three else {}
    return mean(column, data, kind="blind_returns", game=game, **task)


def not_above(data: pd.DataFrame, *names: str) -> str | None:
    below = []
    for name in names:
        if (bar := blind_play("bar", data, name)) is None:
            return "blind play was not measured"
        if not own_score(data, name).mean() > bar:
            below.append(name)
    return f"not above blind play: {', '.join(below)}" if below else None


def tables(request: Request, data: pd.DataFrame) -> list[Table]:
    learning, levels = [], []
    for name, game in LEARNERS.items():
        blind = [blind_play(policy, data, name) for policy in POLICIES.values()]
        share, reason = mean("share", data, agent=name), not_above(data, name)
        triplets = "" if name in EXPERT_LEVELS else "n/a" if reason else share and 100 * share
        score, mark = ours(own_score(data, name)), blind_check.cell(reason)
        training = ours(last_episodes(data, name)) or (score and "n/a")
        learning.append([name, game_name(game), *blind, training, score, triplets, mark])
    for name in IMITATION:
        own = where(data, kind="level_returns", agent=name)
        each = [mean("return", own, level=level) for level in LEVELS]
        levels.append([name, *each, mean("return", own), blind_check.cell(not_above(data, name))])
    for label, policy in POLICIES.items():
        levels.append([label, *(blind_play(policy, data, name) for name in IMITATION), ""])
    columns = {
        "salient pixels": "pixels",
        "SVM, dim 3 (%)": "dim3",
        "SVM, all features (%)": "all_features",
        "commonest action (%)": "majority",
    }
    features = [
        [level, network, *(mean(c, data, agent=name, network=network) for c in columns.values())]
        for name, level in EXPERT_LEVELS.items()
        for network in ("expert", "student")
    ]
    titles = [
        "Return on level 1. The training episodes' interval is over episodes. Triplets come from "
        "unseen levels.",
        f"Return of the FruitBot experts and their student, with ε = {EPSILON}.",
        "Both networks on each expert's states.",
    ]
    results = ["last 100 training episodes", "final evaluation", "triplets ranked correctly (%)"]
    returns = [*(f"level {n}" for n in LEVELS), "mean", "blind play, on its own levels"]
    return [
        Table(titles[0], ["agent", "game", *POLICIES, *results, "blind play"], learning, digits=1),
        Table(titles[1], ["agent", *returns], levels, digits=1),
        Table(titles[2], ["level", "network", *columns], features, digits=1),
    ]


def draw(data: pd.DataFrame) -> Figure:
    figure = Figure((7.5, 8.5), layout="constrained")
    grid = figure.add_gridspec(2, height_ratios=[1, 1.7])
    top, bottom = figure.add_subfigure(grid[0]), figure.add_subfigure(grid[1])
    panels = top.subplots(1, 2)
    for axes, learner in zip(panels, ("Rainbow", "PPO"), strict=True):
        game = LEARNERS[learner]
        axes.set(
            title=f"{game_name(game)}, level 1", xlabel="agent steps", ylabel="training return"
        )
        for index, name in enumerate(LEARNERS):
            rows = where(data, kind="curves", game=game, agent=name, split="train")
            plots.curve(axes, rows, name, index, index, smooth=0.7)
        for (label, policy), dash in zip(POLICIES.items(), ":-", strict=True):
            if (score := blind_play(policy, data, learner)) is not None:
                axes.axhline(score, color="0.5", lw=1, ls=dash, label=label)
    style.legend(figure, panels, columns=3)
    maps = where(data, kind="saliency_overlay", seed=1)
    plots.overlays(
        bottom, {f"state {n + 1:.0f}": where(maps, state=n) for n in present("state", maps)}
    )
    return figure


def beats_blind_play(name: str, data: pd.DataFrame) -> list[Comparison]:
    """By the last training episodes; if a run was stopped, by each seed's final evaluation."""
    bar, episodes = blind_play("bar", data, name), last_episodes(data, name)
    scores = episodes if len(episodes) else own_score(data, name)
    return [] if bar is None else [Comparison("lead", scores, bar)]


def lead(column: str, higher: str, lower: str, data: pd.DataFrame, **labels: str) -> Comparison:
    values = [per("seed", column, data, agent=name, **labels) for name in (higher, lower)]
    excuse = not_above(data, higher, lower)
    return Comparison(f"{higher} minus {lower}", values[0], values[1], excuse=excuse)


OF_THESE_RUNS = "our check; where the unit is an episode, it speaks of these runs only"
SOURCE = "our check; a verdict needs SEEDS=3"
CLAIMS = [
    *(
        Claim(f"{name} ends above blind play", OF_THESE_RUNS, partial(beats_blind_play, name))
        for name in LEARNERS
    ),
    Claim(
        "CSSC raises the share of triplets ranked correctly on unseen levels",
        SOURCE,
        lambda data: [lead("share", f"{name} + CSSC", name, data) for name in ("Rainbow", "PPO")],
    ),
    Claim(
        "Across the three levels, the student beats each of its experts",
        SOURCE,
        lambda data: [
            lead("return", "student", name, data, kind="level_returns") for name in EXPERT_LEVELS
        ],
    ),
]

TARGETS = [
    Target(
        "checks",
        "learning",
        "each pixel script learns a real game",
        needs,
        tables,
        draw,
        CLAIMS,
        real_from="quick",
        measures_blind_play=True,
    ),
]
