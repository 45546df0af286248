"""Table 2 as a small study: Rainbow on a few FruitBot levels, as in docs/small-studies.md."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import pandas as pd
from matplotlib.figure import Figure

from algos import rainbow_cssc
from analysis import _style
from reproduce import _blind, _plots
from reproduce._claims import Claim, Comparison
from reproduce._cssc import published
from reproduce._frames import per, present, where
from reproduce._jobs import Measurement, Run
from reproduce._measures.logs import curves, scores
from reproduce._measures.pixels import ranked_triplets
from reproduce._request import Request
from reproduce._tables import Table, ours, with_interval
from reproduce._target import Need, Study

_GAME = "FruitbotEasy-v0"
_ARMS: dict[str, dict[str, Any]] = {
    "base": {"cssc_coef": 0.0},
    "bigram": {"cssc_coef": 0.01},
    "shuffled": {"cssc_coef": 0.01, "shuffle_behaviours": True},
}
_NAMES = {"base": "Rainbow", "bigram": "+ bigram CSSC", "shuffled": "+ shuffled CSSC"}
_ENDPOINTS = {"train": "training", "test": "test", "gap": "gap", "area": "area under curve"}


class Design(NamedTuple):
    seeds: int
    arms: tuple[str, ...]
    levels: int
    first_level: int
    stride: int  # From one seed's first level to the next one's.
    steps: int
    target_frequency: int
    final_episodes: int


_DESIGNS = {
    # These levels were chosen because they are learnt quickly.
    "quick": Design(1, ("base", "bigram"), 2, 2, 0, 200_000, 2_000, 128),
    "mini": Design(5, tuple(_ARMS), 10, 201, 10, 900_000, 4_000, 512),
}


def rainbow(request: Request, arm: str, seed: int) -> Run:
    design = _DESIGNS[request.scale]
    steps = request.share(design.steps, unit=32)
    args = rainbow_cssc.Args(
        _GAME,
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
        final_episodes=request.share(design.final_episodes, unit=1),
        saved_states=1_000,
        **_ARMS[arm],
    )
    return Run(args)


def _needs(request: Request) -> Iterator[Need]:
    design = _DESIGNS[request.scale]
    if request.only_games and _GAME not in request.only_games:
        return
    for seed in range(1, 1 + (request.seed_count or design.seeds)):
        for arm in design.arms:
            run = rainbow(request, arm, seed)
            yield Need(Measurement(scores, (run,)), [seed], method=arm)
            yield Need(Measurement(curves, (run,)), [seed], method=arm)
            yield Need(Measurement(ranked_triplets, (run,), {"steps": 4_096}), [seed], method=arm)


def _values(data: pd.DataFrame, endpoint: str, arm: str) -> pd.Series:
    """For each seed. The area under the training curve is given as its mean height."""
    if endpoint == "gap":
        return _values(data, "train", arm) - _values(data, "test", arm)
    if endpoint == "area":
        return per("seed", "return", data, kind="curves", split="train", method=arm)
    if endpoint == "triplets":
        return 100 * per("seed", "share", data, method=arm)
    return per("seed", "return", data, kind="scores", split=f"final_{endpoint}", method=arm)


def _blind_play(data: pd.DataFrame, endpoint: str) -> pd.Series:
    if endpoint == "gap":
        return _blind_play(data, "train") - _blind_play(data, "test")
    return _blind.better(data, "test" if endpoint == "test" else "train")


def _excuse(data: pd.DataFrame, *arms: str) -> str | None:
    return _blind.excuse(data, "Rainbow", arms, [_GAME])


def _generalises(data: pd.DataFrame, arm: str) -> bool:
    bar = per("seed", "bar_test", data, kind="standing", arm=arm)
    return bool((_values(data, "test", arm) - bar).mean() > 0)


def _lead(data: pd.DataFrame, endpoint: str, over: str) -> pd.Series:
    """Paired: a seed's arms share their levels and their first weights."""
    return _values(data, endpoint, "bigram") - _values(data, endpoint, over)


def _rows(source: str, data: pd.DataFrame) -> Iterator[list[Any]]:
    arms = present("method", data)
    for arm in arms:
        name = _blind.marked(_NAMES[arm], data, "Rainbow", arm, _GAME)
        yield [source, name, *(ours(_values(data, endpoint, arm)) for endpoint in _ENDPOINTS)]
    yield [source, "blind play", *(ours(_blind_play(data, endpoint)) for endpoint in _ENDPOINTS)]
    for arm in ("base", "shuffled"):
        if arm in arms and "bigram" in arms:
            gains = [ours(_lead(data, endpoint, arm)) for endpoint in _ENDPOINTS]
            name = f"bigram − {'Rainbow' if arm == 'base' else arm}"
            yield [source, name, *(["n/a"] * len(gains) if _excuse(data, "bigram", arm) else gains)]


def _tables(request: Request, data: pd.DataFrame) -> list[Table]:
    rows, checks = list[list[Any]](), []
    for source in present("source", data):
        own = where(data, source=source)
        rows += _rows(source, own)
        shares = {arm: _values(own, "triplets", arm).mean() for arm in present("method", own)}
        checks.append(f"{source}, " + ", ".join(f"{arm} {x:.0f}%" for arm, x in shares.items()))
    for arm in ("base", "bigram"):
        train, test = (published.EASY["Fruitbot", split, arm].mean for split in ("train", "test"))
        rows.append(["paper", _NAMES[arm], train, test, train - test, ""])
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
    return [Table(title, ["result", "arm", *_ENDPOINTS.values()], rows, 1, footnote)]


def _finding(data: pd.DataFrame) -> str:
    if reason := _excuse(data, "base", "bigram"):
        return f"There is no result ({reason})."
    sentences = []
    for endpoint, place in (("train", "On its FruitBot levels"), ("test", "On unseen levels")):
        sentences.append(
            f"{place}, Rainbow scores {_values(data, endpoint, 'base').mean():.1f}, where blind "
            f"play gets {_blind_play(data, endpoint).mean():.1f}, and CSSC changes that by "
            f"{with_interval(_lead(data, endpoint, 'base'), 1)}."
        )
    if not _generalises(data, "base") and not _generalises(data, "bigram"):
        sentences.append("Neither generalises.")
    return " ".join([*sentences, "The paper reports gains on both."])


def _figure(data: pd.DataFrame) -> Figure:
    figure, axes = _style.panels(2, 2, 4, 3.4)
    for panel, split in zip(axes, ("train", "test"), strict=True):
        for index, arm in enumerate(present("method", data)):
            rows = where(data, kind="curves", split=split, method=arm)
            _plots.curve(panel, rows, _NAMES[arm], index, index, 0.7 if split == "train" else 0)
        panel.axhline(_blind_play(data, split).mean(), color="0.4", ls=":", label="blind play")
        panel.set(title=f"FruitBot, {_ENDPOINTS[split]} levels")
        panel.set(xlabel="agent steps", ylabel="return (mean ± sd)")
    _style.legend(figure, axes)
    return figure


def _raises(endpoint: str, over: str, data: pd.DataFrame) -> list[Comparison]:
    excuse = _excuse(data, "bigram", over)
    generalises = _generalises(data, "bigram") or _generalises(data, over)
    if not excuse and endpoint == "test" and not generalises:
        excuse = "neither is above blind play on unseen levels, so neither generalises"
    arms = [_values(data, endpoint, arm) for arm in ("bigram", over)]
    return [Comparison(f"bigram minus {over}", arms[0], arms[1], excuse=excuse)]


STUDY = Study(
    [_GAME],
    _needs,
    _tables,
    _finding,
    _figure,
    [
        Claim(
            "On 10 FruitBot levels, bigram CSSC raises a small Rainbow's training score",
            "section 5.2",
            partial(_raises, "train", "base"),
        ),
        Claim("It raises the test score", "section 5.2", partial(_raises, "test", "base")),
        Claim(
            "It raises the area under the training curve",
            "section 1, as 'data efficiency'",
            partial(_raises, "area", "base"),
        ),
        Claim(
            "Its training score beats that of CSSC on shuffled behaviours",
            "our control: do the actions matter?",
            partial(_raises, "train", "shuffled"),
        ),
    ],
)
