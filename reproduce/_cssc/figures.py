"""Figures 2 to 6 and 9 to 15: learning curves, gains on Atari, and principal components."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, product

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from analysis import _style
from reproduce import _plots
from reproduce._cssc import published
from reproduce._cssc.runs import ALL, ATARI, BIGRAM, EASY, HARD, PPO, Suite
from reproduce._cssc.statistics import normalise, raw
from reproduce._frames import present, where
from reproduce._jobs import Measurement
from reproduce._measures.logs import curves, scores
from reproduce._measures.pixels import principal_components
from reproduce._request import Request
from reproduce._target import Need, Target

_SPLITS, _UNIGRAM = ("train", "test"), ("base", "unigram")


def _mean_over_games(rows: pd.DataFrame, suite: Suite) -> pd.DataFrame:
    """Normalised, from the first step at which every game has a point."""
    table = rows.pivot_table("return", "step", ["seed", "game"]).ffill().dropna()
    table = table.apply(lambda column: normalise(suite, column.name[1], column))
    return table.T.groupby("seed").mean().stack().rename("return").reset_index()


def _panel(
    axes: Axes,
    data: pd.DataFrame,
    methods: Sequence[str],
    splits: Sequence[str],
    suite: Suite | None = None,
) -> None:
    """One game's raw curves, or with `suite` the normalised mean. Markers are the final scores."""
    for method, split in product(methods, splits):
        rows, final = (
            where(data, kind="curves", method=method, split=s) for s in (split, f"final_{split}")
        )
        if suite:
            rows, final = (_mean_over_games(r, suite) if len(r) else r for r in (rows, final))
        colour = ALL.index(method)
        dash = methods.index(method) * len(splits) + splits.index(split)
        _plots.curve(axes, rows, f"{method}, {split}", colour, dash, smooth=0.95)
        if len(final):
            fill = _style.COLOURS[colour] if split == "train" else "white"
            axes.plot(
                final["step"].max(),
                final["return"].mean(),
                _style.MARKERS[colour],
                mec=_style.COLOURS[colour],
                mfc=fill,
                label=f"{method}, final {split}",
            )
    axes.set(xlabel="agent steps", ylabel="mean normalised score" if suite else "return")


def _by_game(
    number: int, title: str, suite: Suite, methods: Sequence[str], splits: Sequence[str]
) -> Target:
    def draw(data: pd.DataFrame) -> Figure:
        figure, axes = _style.panels(len(present("game", data)), 4, 2.8, 2.4)
        for panel, game in zip(axes, present("game", data), strict=True):
            _panel(panel, where(data, game=game), methods, splits)
            panel.set_title(game)
        _style.legend(figure, axes, columns=len(methods) * len(splits))
        return figure

    return Target(
        "cssc", f"figure{number}", title, partial(suite.needs, curves, methods), figure=draw
    )


def _means(number: int, title: str, suites: Sequence[Suite], methods: Sequence[str]) -> Target:
    def draw(data: pd.DataFrame) -> Figure:
        figure, axes = _style.panels(len(suites), 2, 4, 3.2)
        for panel, suite in zip(axes, suites, strict=True):
            _panel(panel, where(data, suite=suite.name), methods, _SPLITS, suite)
            panel.set_title(f"Rainbow, {suite.name} mode")
        _style.legend(figure, axes)
        return figure

    return Target(
        "cssc",
        f"figure{number}",
        title,
        lambda request: chain(*(s.needs(curves, methods, request) for s in suites)),
        figure=draw,
    )


def _gain(game: str, base: float, cssc: float) -> float:
    """In percent. The paper gives no formula; this one is common on Atari."""
    random, human = published.RANDOM_AND_HUMAN[game]
    return 100 * (cssc - base) / (max(human, base) - random)


def _draw_figure5(data: pd.DataFrame) -> Figure:
    base, cssc = (raw(data, ATARI, "train", method).mean() for method in BIGRAM)
    gains = pd.Series(
        {g: _gain(g, base[g], cssc[g]) for g in base.index if g in cssc}, dtype=float
    ).sort_values()
    figure, (left, right) = _style.panels(2, 2, 4.8, max(3.6, 0.19 * len(gains)))
    _panel(left, where(data, suite=PPO.name), ALL, _SPLITS, PPO)
    left.set_title("PPO, easy mode")
    paper = [
        _gain(game, *(published.ATARI[game, "train", m].mean for m in BIGRAM))
        for game in gains.index
    ]
    right.barh(gains.index, gains, color="0.6", label="Atari, ours")
    right.plot(paper, gains.index, "kx", label="Atari, from the paper's Table 8")
    right.axvline(0, color="black", lw=0.8)
    right.set_xscale("symlog", linthresh=100)
    right.set(title="Rainbow on Atari", xlabel="gain from bigram CSSC (%; logarithmic past 100)")
    right.xaxis.set_major_formatter("{x:.4g}")
    _style.legend(figure, [left, right], columns=5)
    return figure


def _components(number: int, game: str) -> Target:
    def needs(request: Request) -> Iterator[Need]:
        for env_id in request.games([game + HARD.suffix], [game + HARD.suffix]):
            options = {"states": request.pick(40, 500, 4_096, 4_096)}
            yield Need(
                Measurement(principal_components, HARD.pair(request, env_id, 1), options), [1]
            )

    titles = {"bigram": f"{game}: Rainbow + bigram CSSC", "base": f"{game}: Rainbow"}
    draw = partial(_plots.embeddings, game=game, methods=["pca"], column="method", titles=titles)
    return Target("cssc", f"figure{number}", f"principal components on {game}", needs, figure=draw)


TARGETS = [
    _means(2, "normalised curves with bigram CSSC", [EASY, HARD], BIGRAM),
    _by_game(3, "Rainbow's curves in easy mode, bigram", EASY, BIGRAM, _SPLITS),
    _by_game(4, "Rainbow's curves in hard mode, bigram", HARD, BIGRAM, _SPLITS),
    Target(
        "cssc",
        "figure5",
        "PPO's normalised curves, and gains on Atari",
        lambda request: chain(
            PPO.needs(curves, ALL, request), ATARI.needs(scores, BIGRAM, request)
        ),
        figure=_draw_figure5,
    ),
    _components(6, "Bigfish"),
    _components(9, "Dodgeball"),
    _components(10, "Starpilot"),
    _components(11, "Coinrun"),
    _means(12, "normalised curves with unigram CSSC", [EASY], _UNIGRAM),
    _by_game(13, "Rainbow's curves in easy mode, unigram", EASY, _UNIGRAM, _SPLITS),
    _by_game(14, "PPO's curves on training levels", PPO, ALL, ["train"]),
    _by_game(15, "PPO's curves on test levels", PPO, ALL, ["test"]),
]
