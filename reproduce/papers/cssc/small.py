"""Table 2 as a small study: Rainbow on a few FruitBot levels, as in docs/small-studies.md."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import pandas as pd
from matplotlib.figure import Figure

from algos import rainbow_cssc
from analysis import style
from reproduce.measures.logs import curves, scores
from reproduce.measures.pixels import ranked_triplets
from reproduce.model.claims import Claim, Comparison
from reproduce.model.frames import per, present, where
from reproduce.model.jobs import Measurement, Run
from reproduce.model.request import Request
from reproduce.model.table import Table, ours, with_interval
from reproduce.model.target import Need, Study
from reproduce.papers import blind_check, plots
from reproduce.papers.cssc import published

GAME = "FruitbotEasy-v0"
ARMS: dict[str, dict[str, Any]] = {
    "base": {"cssc_coef": 0.0},
    "bigram": {"cssc_coef": 0.01},
    "shuffled": {"cssc_coef": 0.01, "shuffle_behaviours": True},
}
NAMES = {"base": "Rainbow", "bigram": "+ bigram CSSC", "shuffled": "+ shuffled CSSC"}
ENDPOINTS = {"train": "training", "test": "test", "gap": "gap", "area": "area under curve"}


class Design(NamedTuple):
    seeds: int
    arms: tuple[str, ...]
    levels: int
    first_level: int
    stride: int  # From one seed's first level to the next one's.
    steps: int
    target_frequency: int
    final_episodes: int


DESIGNS = {
    # This level was chosen because it is learnt quickly.
    "quick": Design(
        seeds=1,
        arms=("base", "bigram"),
        levels=1,
        first_level=2,
        stride=0,
        steps=200_000,
        target_frequency=2_000,
        final_episodes=128,
    ),
    "mini": Design(
        seeds=5,
        arms=tuple(ARMS),
        levels=10,
        first_level=201,
        stride=10,
        steps=900_000,
        target_frequency=4_000,
        final_episodes=512,
    ),
}


def rainbow(request: Request, arm: str, seed: int) -> Run:
    design = DESIGNS[request.scale]
    steps = request.steps(design.steps, unit=32)
    args = rainbow_cssc.Args(
        GAME,
        seed,
        steps,
        encoder="small",
        num_envs=32,
        num_levels=design.levels,
        start_level=design.first_level + design.stride * (seed - 1),
        learning_rate=5e-4,
        buffer_size=200_000,
        batch_size=64,
        learning_starts=min(2_048, steps // 2),
        train_frequency=32,
        target_network_frequency=design.target_frequency,
        n_step=10,
        eval_frequency=max(50_000, steps // 9),
        final_episodes=request.steps(design.final_episodes),
        saved_states=1_000,
        **ARMS[arm],
    )
    return Run(args)


def needs(request: Request) -> Iterator[Need]:
    design = DESIGNS[request.scale]
    if request.only_games and GAME not in request.only_games:
        return
    for seed in request.seeds(design.seeds):
        for arm in design.arms:
            run = rainbow(request, arm, seed)
            yield Need(Measurement(scores, (run,)), [seed], method=arm)
            yield Need(Measurement(curves, (run,)), [seed], method=arm)
            yield Need(Measurement(ranked_triplets, (run,), {"steps": 4_096}), [seed], method=arm)


def values(data: pd.DataFrame, endpoint: str, arm: str) -> pd.Series:
    """For each seed. The area under the training curve is given as its mean height."""
    if endpoint == "gap":
        return values(data, "train", arm) - values(data, "test", arm)
    if endpoint == "area":
        return per("seed", "return", data, kind="curves", split="train", method=arm)
    if endpoint == "triplets":
        return 100 * per("seed", "share", data, method=arm)
    return per("seed", "return", data, kind="scores", split=f"final_{endpoint}", method=arm)


def blind_play(data: pd.DataFrame, endpoint: str) -> pd.Series:
    if endpoint == "gap":
        return blind_play(data, "train") - blind_play(data, "test")
    return blind_check.better(data, "test" if endpoint == "test" else "train")


def excuse_for(data: pd.DataFrame, *arms: str) -> str | None:
    return blind_check.excuse(data, "Rainbow", arms, [GAME])


def arm_generalises(data: pd.DataFrame, arm: str) -> bool:
    bar = per("seed", "bar_test", data, kind="standing", arm=arm)
    return bool((values(data, "test", arm) - bar).mean() > 0)


def lead(data: pd.DataFrame, endpoint: str, over: str) -> pd.Series:
    """Paired: a seed's arms share their levels and their first weights."""
    return values(data, endpoint, "bigram") - values(data, endpoint, over)


def result_rows(source: str, data: pd.DataFrame) -> Iterator[list[Any]]:
    arms = present("method", data)
    for arm in arms:
        name = blind_check.marked(NAMES[arm], data, "Rainbow", arm, GAME)
        yield [source, name, *(ours(values(data, endpoint, arm)) for endpoint in ENDPOINTS)]
    yield [source, "blind play", *(ours(blind_play(data, endpoint)) for endpoint in ENDPOINTS)]
    for arm in ("base", "shuffled"):
        if arm in arms and "bigram" in arms:
            gains = [ours(lead(data, endpoint, arm)) for endpoint in ENDPOINTS]
            name = f"bigram − {'Rainbow' if arm == 'base' else arm}"
            yield [
                source,
                name,
                *(["n/a"] * len(gains) if excuse_for(data, "bigram", arm) else gains),
            ]


def tables(request: Request, data: pd.DataFrame) -> list[Table]:
    rows, checks = list[list[Any]](), []
    for source in present("source", data):
        own = where(data, source=source)
        rows += result_rows(source, own)
        shares = {arm: values(own, "triplets", arm).mean() for arm in present("method", own)}
        checks.append(f"{source}, " + ", ".join(f"{arm} {x:.0f}%" for arm, x in shares.items()))
    for arm in ("base", "bigram"):
        train, test = (published.EASY["Fruitbot", split, arm].mean for split in ("train", "test"))
        rows.append(["paper", NAMES[arm], train, test, train - test, ""])
    title = (
        "Return on FruitBot, easy mode: on the training levels, on all levels (test), their gap, "
        "and the training curve's mean height. Ours: mean [95% interval over seeds]. The paper: "
        "its Table 5, with IMPALA on 200 levels for 25M steps."
    )
    means = [
        f"{mode} {split} {figures['base']:.4f} → {figures['bigram']:.4f}"
        for (mode, split), figures in published.NORMALISED.items()
    ]
    footnote = (
        "Shuffled CSSC deals a batch's behaviours to its states at random. "
        + (f"Triplets ranked correctly on unseen levels: {'; '.join(checks)}. " if checks else "")
        + "Not run: the paper's other games. Its normalised means over all of them, Rainbow → "
        f"bigram CSSC: {', '.join(means)}."
    )
    return [Table(title, ["result", "arm", *ENDPOINTS.values()], rows, 1, footnote)]


def finding(data: pd.DataFrame) -> str:
    if reason := excuse_for(data, "base", "bigram"):
        return f"There is no result ({reason})."
    sentences = []
    for endpoint, place in (("train", "Where it trained"), ("test", "On unseen levels")):
        sentences.append(
            f"{place}, Rainbow scores {values(data, endpoint, 'base').mean():.1f}, where blind "
            f"play gets {blind_play(data, endpoint).mean():.1f}, and CSSC changes that by "
            f"{with_interval(lead(data, endpoint, 'base'), 1)}."
        )
    if not arm_generalises(data, "base") and not arm_generalises(data, "bigram"):
        sentences.append("Neither generalises.")
    return " ".join([*sentences, "The paper reports gains on both."])


def draw_curves(data: pd.DataFrame) -> Figure:
    figure, axes = style.panels(2, 2, 4, 3.4)
    for panel, split in zip(axes, ("train", "test"), strict=True):
        for index, arm in enumerate(present("method", data)):
            rows = where(data, kind="curves", split=split, method=arm)
            plots.curve(panel, rows, NAMES[arm], index, index, 0.7 if split == "train" else 0)
        panel.axhline(blind_play(data, split).mean(), color="0.4", ls=":", label="blind play")
        panel.set(title=f"FruitBot, {ENDPOINTS[split]} levels")
        panel.set(xlabel="agent steps", ylabel="return (mean ± sd over seeds)")
    style.legend(figure, axes)
    return figure


def raises(endpoint: str, over: str, data: pd.DataFrame) -> list[Comparison]:
    excuse = excuse_for(data, "bigram", over)
    generalises = arm_generalises(data, "bigram") or arm_generalises(data, over)
    if not excuse and endpoint == "test" and not generalises:
        excuse = "neither is above blind play on unseen levels, so neither generalises"
    arms = [values(data, endpoint, arm) for arm in ("bigram", over)]
    paper = None
    if over == "base" and endpoint != "area":
        cssc, base = (published.EASY["Fruitbot", endpoint, arm].mean for arm in ("bigram", over))
        paper = cssc - base
    return [Comparison(f"bigram minus {over}", arms[0], arms[1], excuse=excuse, paper=paper)]


STUDY = Study(
    [GAME],
    needs,
    tables,
    finding,
    draw_curves,
    [
        Claim(
            "On 10 FruitBot levels, bigram CSSC raises a small Rainbow's training score",
            "section 5.2",
            partial(raises, "train", "base"),
        ),
        Claim("There, it raises the test score", "section 5.2", partial(raises, "test", "base")),
        Claim(
            "There, it raises the area under the training curve",
            "section 1, as 'data efficiency'",
            partial(raises, "area", "base"),
        ),
        Claim(
            "There, its training score beats that of CSSC on shuffled behaviours",
            "our control: do the actions matter?",
            partial(raises, "train", "shuffled"),
        ),
    ],
)
