"""Figures 2 to 6 and 9 to 15: learning curves, gains on Atari, and principal components."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, product

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from analysis.output import style
from reproduce.measures.logs import scores_of
from reproduce.measures.pixels import principal_components
from reproduce.model.claims import Claim
from reproduce.model.frames import present, where
from reproduce.model.jobs import Measurement
from reproduce.model.request import Request
from reproduce.model.target import Need, Target
from reproduce.papers import blind_check, plots
from reproduce.papers.cssc import claims, published, runs
from reproduce.papers.cssc.runs import ALL, ATARI, BIGRAM, EASY, HARD, PPO, SPLITS, Suite, curves_of
from reproduce.papers.cssc.scales import SCALES
from reproduce.papers.cssc.statistics import Arm, minimum_and_range, normalised, raw

UNIGRAM = ("base", "unigram")


def mean_over_games(rows: pd.DataFrame, suite: Suite) -> pd.DataFrame:
    """Normalised, from the first step at which every game has a point."""
    table = rows.pivot_table("return", "step", ["seed", "game"]).ffill().dropna()
    return normalised(suite, table.stack("seed")).mean(axis=1).rename("return").reset_index()


def say_not_run(axes: Axes) -> None:
    axes.text(0.5, 0.5, "not run", ha="center", backgroundcolor="white", transform=axes.transAxes)
    axes.set(xticks=[], yticks=[])


def curve_panel(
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
            rows, final = (mean_over_games(r, suite) if len(r) else r for r in (rows, final))
        colour = ALL.index(method)
        dash = methods.index(method) * len(splits) + splits.index(split)
        # The paper smooths by 0.95, which is a memory of a fifth of our 100 points.
        smooth = max(0, 1 - 5 / rows["step"].nunique()) if len(rows) else 0
        plots.curve(axes, rows, f"{method}, {split}", colour, dash, smooth)
        if len(final):
            fill = style.COLOURS[colour] if split == "train" else "white"
            axes.plot(
                final["step"].max(),
                final["return"].mean(),
                style.MARKERS[colour],
                mec=style.COLOURS[colour],
                mfc=fill,
                label=f"{method}, final {split}",
            )
    if where(data, kind="curves").empty:
        say_not_run(axes)
    axes.set(xlabel="agent steps", ylabel="mean normalised score" if suite else "return")


def draw_games(methods: Sequence[str], splits: Sequence[str], data: pd.DataFrame) -> Figure:
    figure, axes = style.panels(len(present("game", data)), 4, 2.8, 2.4)
    for panel, game in zip(axes, present("game", data), strict=True):
        curve_panel(panel, where(data, game=game), methods, splits)
        panel.set_title(game)
    style.legend(figure, axes, columns=len(methods) * len(splits))
    return figure


def by_game(
    number: int, title: str, suite: Suite, methods: Sequence[str], splits: Sequence[str]
) -> Target:
    needs, draw = partial(suite.needs, curves_of, methods), partial(draw_games, methods, splits)
    return runs.target(f"figure{number}", title, needs, figure=draw)


def means(
    number: int, title: str, suites: Sequence[Suite], methods: Sequence[str], *tested: Claim
) -> Target:
    def draw(data: pd.DataFrame) -> Figure:
        figure, axes = style.panels(len(suites), 2, 4, 3.2)
        for panel, suite in zip(axes, suites, strict=True):
            curve_panel(panel, where(data, suite=suite.name), methods, SPLITS, suite)
            panel.set_title(str(suite))
        style.legend(figure, axes)
        return figure

    name, needs = f"figure{number}", partial(runs.side_by_side, suites, curves_of, methods)
    return runs.target(name, title, needs, figure=draw, claims=tested)


def gain(game: str, base: float, cssc: float) -> float:
    """In percent. The paper gives no formula; this one is common on Atari."""
    random, up_to_human = minimum_and_range(ATARI, game)
    return 100 * (cssc - base) / max(up_to_human, base - random)


def gains_panel(axes: Axes, data: pd.DataFrame) -> None:
    """A row for each Atari game. It has no bar if an arm is not above blind play."""
    base, cssc = (raw(data, ATARI, Arm("train", method)) for method in BIGRAM)
    means = {str(g): gain(str(g), base[g].mean(), cssc[g].mean()) for g in base if g in cssc}
    names = []
    for row, game in enumerate(sorted(means, key=means.__getitem__)):
        reason = ATARI.why_untested(data, BIGRAM, [game])
        names.append(f"{game} ({reason})" if reason else game)
        if not reason:
            axes.barh(row, means[game], color="0.7", label="Atari, ours")
            seeds = base[game].combine(cssc[game], partial(gain, game))
            axes.plot(seeds, [row] * len(seeds), "k.", label="Atari, each of our seeds")
        if game in published.games(published.ATARI):
            papers = gain(game, *(published.ATARI[game, "train", m].mean for m in BIGRAM))
            axes.plot(papers, row, "rx", label="Atari, from the paper's Table 8")
    axes.axvline(0, color="black", lw=0.8)
    axes.set_yticks(range(len(names)), names)
    axes.set(title="Rainbow on Atari", xlabel="gain from bigram CSSC (%)")
    if max(map(abs, axes.get_xlim())) > 100:
        axes.set_xscale("symlog", linthresh=100)
        axes.xaxis.set_major_formatter("{x:.4g}")
        axes.set_xlabel("gain from bigram CSSC (%; logarithmic past 100)")
    if not names:
        say_not_run(axes)


def draw_figure5(data: pd.DataFrame) -> Figure:
    atari_games = present("game", where(data, suite=ATARI.name))
    figure, (left, right) = style.panels(2, 2, 4.8, max(3.6, 0.19 * len(atari_games)))
    curve_panel(left, where(data, suite=PPO.name), ALL, SPLITS, PPO)
    left.set_title("PPO, easy mode")
    gains_panel(right, data)
    style.legend(figure, [left, right], columns=4)
    return figure


def draw_components(game: str, data: pd.DataFrame) -> Figure:
    points = where(data, kind="principal_components")
    played = f"{game}, {points['training_levels'].max():.0f} levels"
    titles = {"bigram": f"{played}: Rainbow + bigram CSSC", "base": f"{played}: Rainbow"}
    for method in titles:
        if reason := blind_check.why_untested(data, "Rainbow", [method], present("played", data)):
            titles[method] += f"\n({reason})"
    return plots.embeddings(points, game, ["pca"], "method", titles)


def components(number: int, game: str) -> Target:
    def needs(request: Request) -> Iterator[Need]:
        scale = SCALES[request.scale]
        suite = EASY if scale.components_mode == "easy" else HARD
        if game in (scale.few_levels.games or ()):
            suite = runs.FEW_LEVELS
        for env_id in request.games([game + suite.suffix], [game + suite.suffix]):
            pair = suite.pair(request, env_id, seed := request.seeds(1)[0])
            options = {"states": pair[0].args.saved_states}
            job = Measurement(principal_components, pair, options)
            yield Need(job, [seed], training_levels=len(pair[0].levels))

    draw = partial(draw_components, game)
    title = f"principal components on {game}"
    return runs.target(f"figure{number}", title, needs, figure=draw, draws_blind_play=True)


TARGETS = [
    means(2, "normalised curves with bigram CSSC", [EASY, HARD], BIGRAM, claims.DATA_EFFICIENCY),
    by_game(3, "Rainbow's curves in easy mode, bigram", EASY, BIGRAM, SPLITS),
    by_game(4, "Rainbow's curves in hard mode, bigram", HARD, BIGRAM, SPLITS),
    runs.target(
        "figure5",
        "PPO's normalised curves, and gains on Atari",
        lambda request: chain(
            PPO.needs(curves_of, ALL, request), ATARI.needs(scores_of, BIGRAM, request)
        ),
        figure=draw_figure5,
        draws_blind_play=True,
    ),
    components(6, "Bigfish"),
    components(9, "Dodgeball"),
    components(10, "Starpilot"),
    components(11, "Coinrun"),
    means(12, "normalised curves with unigram CSSC", [EASY], UNIGRAM),
    by_game(13, "Rainbow's curves in easy mode, unigram", EASY, UNIGRAM, SPLITS),
    by_game(14, "PPO's curves on training levels", PPO, ALL, ["train"]),
    by_game(15, "PPO's curves on test levels", PPO, ALL, ["test"]),
]
