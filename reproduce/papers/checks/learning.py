"""Small-scale evidence that each pixel script learns a real game. It tests no claim of a paper.

One Procgen level, a small encoder and a larger step size bring learning within a CPU's reach.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import pandas as pd
from matplotlib.figure import Figure

from algos import distill_amn, ppo_cssc, rainbow_cssc, rainbow_expert
from analysis.intervals import Interval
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
GAMES = {"Rainbow": FRUITBOT, "PPO": BIGFISH}
LEARNERS = {  # The family and the arm of each agent whose curve is drawn.
    "Rainbow": ("Rainbow", "base"),
    "Rainbow + CSSC": ("Rainbow", "bigram"),
    "expert 1": ("distillation", "expert"),
    "PPO": ("PPO", "base"),
    "PPO + CSSC": ("PPO", "bigram"),
}
EXPERT_LEVELS = {f"expert {level}": level for level in LEVELS}
IMITATION = [*EXPERT_LEVELS, "student"]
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

    small: Settings = {"seed": seed, "encoder": "small", "precision": "bfloat16"}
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
        labels = {"agent": runs[0].script.family, "arm": runs[0].arm, "game": runs[0].env_id}
        return Need(Measurement(function, runs, options), [seed], learner=names[0], **labels)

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


def needs(request: Request) -> Iterator[Need]:
    games = request.games([FRUITBOT, BIGFISH], [FRUITBOT, BIGFISH])
    for seed in request.seeds(SCALES[request.scale].seeds):
        own = [need for need in seed_needs(request, seed) if need.labels["game"] in games]
        yield from own
        # The usual check would play the experts and the student again, and add unseen levels.
        for check in blind_check.checks(own, request):
            if check.labels.get("split") == "train":
                yield check


def with_blind_play(data: pd.DataFrame) -> pd.DataFrame:
    """An expert's or the student's final score is its return on its own levels."""
    rows = [where(data, kind="scores", agent=agent) for agent in GAMES]
    for expert, level in EXPERT_LEVELS.items():
        for name in (expert, "student"):
            played = where(data, kind="level_returns", learner=name, level=level)
            if len(played):
                means = played.groupby(["agent", "arm", "seed", "on"])[["return"]].mean()
                rows.append(means.reset_index().assign(split="eval"))
    checked = pd.concat([*rows, where(data, kind="blind_returns")])
    checked["task"] = checked.get("on")
    return pd.concat([data, blind_check.versus_blind(checked)], ignore_index=True)


def why_untested(data: pd.DataFrame, agent: str, *arms: str) -> str | None:
    return blind_check.why_untested(data, agent, arms, [GAMES.get(agent, FRUITBOT)])


def mean(column: str, data: pd.DataFrame, **labels: Any) -> Interval | None:
    return ours(per("seed", column, data, **labels))


def learners_table(data: pd.DataFrame) -> Table:
    rows = []
    for name, (agent, arm) in LEARNERS.items():
        own = where(data, learner=name)
        final = mean(
            "return", own, kind="scores", split="final_train" if agent in GAMES else "eval"
        )
        training = mean("return", unless_stopped(where(own, kind="last_episodes")))
        reason = why_untested(data, agent, arm)
        triplets = "n/a" if reason or agent not in GAMES else ours(100 * per("seed", "share", own))
        rows.append(
            [name, training or (final and "n/a"), final, triplets, blind_check.label(reason)]
        )
    title = (
        "Return on level 1, of BigFish for PPO and otherwise of FruitBot. Triplets come from "
        "unseen levels."
    )
    columns = ["last 100 training episodes", "final evaluation", "triplets ranked correctly (%)"]
    return Table(title, ["agent", *columns, "blind play"], rows, digits=1)


def levels_table(data: pd.DataFrame) -> Table:
    rows = []
    for name in IMITATION:
        own = where(data, kind="level_returns", learner=name)
        each = [mean("return", own, level=level) for level in LEVELS]
        reason = why_untested(data, "distillation", "student" if name == "student" else "expert")
        rows.append([name, *each, mean("return", own), blind_check.label(reason)])
    title = f"Return of the FruitBot experts and their student, with ε = {EPSILON}."
    columns = ["agent", *(f"level {level}" for level in LEVELS), "mean", "blind play"]
    return Table(title, columns, rows, digits=1)


def features_table(data: pd.DataFrame) -> Table:
    columns = {
        "salient pixels": "pixels",
        "SVM, dim 3 (%)": "dim3",
        "SVM, all features (%)": "all_features",
        "commonest action (%)": "majority",
    }
    rows = [
        [level, network, *(mean(c, data, learner=name, network=network) for c in columns.values())]
        for name, level in EXPERT_LEVELS.items()
        for network in ("expert", "student")
    ]
    return Table("Both networks on each expert's states.", ["level", "network", *columns], rows, 1)


def tables(request: Request, data: pd.DataFrame) -> list[Table]:
    data = with_blind_play(data)
    own = [learners_table(data), levels_table(data), features_table(data)]
    return [*own, blind_check.table(data)] if len(where(data, kind="versus_blind")) else own


def draw(data: pd.DataFrame) -> Figure:
    data = with_blind_play(data)
    figure = Figure((7.5, 8.5), layout="constrained")
    grid = figure.add_gridspec(2, height_ratios=[1, 1.7])
    top, bottom = figure.add_subfigure(grid[0]), figure.add_subfigure(grid[1])
    panels = top.subplots(1, 2)
    for axes, (agent, game) in zip(panels, GAMES.items(), strict=True):
        axes.set(
            title=f"{game_name(game)}, level 1", xlabel="agent steps", ylabel="training return"
        )
        for index, name in enumerate(LEARNERS):
            rows = where(data, kind="curves", game=game, learner=name, split="train")
            plots.curve(axes, rows, name, index, index, smooth=0.7)
        if len(blind := blind_check.better(data, agent=agent)):
            axes.axhline(blind.mean(), color="0.5", lw=1, label="blind play")
    style.legend(figure, panels, columns=3)
    maps = where(data, kind="saliency_overlay", seed=1)
    plots.overlays(
        bottom, {f"state {n + 1:.0f}": where(maps, state=n) for n in present("state", maps)}
    )
    return figure


def ranks_more_triplets(data: pd.DataFrame) -> Iterator[Comparison]:
    data = with_blind_play(data)
    for agent in GAMES:
        cssc, base = (per("seed", "share", data, agent=agent, arm=a) for a in ("bigram", "base"))
        reason = why_untested(data, agent, "bigram", "base")
        yield Comparison(f"{agent} + CSSC minus {agent}", cssc, base, untested=reason)


def beats_its_experts(data: pd.DataFrame) -> Iterator[Comparison]:
    reason = why_untested(with_blind_play(data), "distillation", "student", "expert")
    played = where(data, kind="level_returns")
    student = per("seed", "return", played, learner="student")
    for name in EXPERT_LEVELS:
        expert = per("seed", "return", played, learner=name)
        yield Comparison(f"student minus {name}", student, expert, untested=reason)


SOURCE = "our check; a verdict needs SEEDS=3"
CLAIMS = [
    Claim(
        "CSSC raises the share of triplets ranked correctly on unseen levels",
        SOURCE,
        ranks_more_triplets,
    ),
    Claim(
        "Across the three levels, the student beats each of its experts", SOURCE, beats_its_experts
    ),
]

TARGETS = [
    Target(
        "checks",
        "learning",
        "does each pixel script learn a real game?",
        needs,
        tables,
        draw,
        CLAIMS,
        real_from="quick",
        measures_blind_play=True,
    ),
]
