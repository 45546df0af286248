"""How an intervention is judged and drawn, as docs/results/intervention.md designs it.

For each arm, seed and split, its measurements give a `share`, a `whitened` one, the `commonest`
action's share, a `return`, and the mark that beats blind play.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from analysis.intervals import above_blind_play
from analysis.output import style
from reproduce.model.claims import Claim, Comparison
from reproduce.model.frames import per, present
from reproduce.model.request import Request
from reproduce.model.table import Table, ours
from reproduce.model.target import Need, Target
from reproduce.papers.blind_check import THRESHOLD

PLAIN = "plain"
LEAST_RISE = 0.2  # In the clustering share on training levels.
MARGIN = 1 / 3  # Of what more levels gain. A change within it counts as small.
# An arm has the colour of the first of these that its name holds, in every study.
BLUE, RED, GREEN, BLACK, PINK, ORANGE, _ = style.COLOURS
COLOURS = {PLAIN: BLACK, "clustering": RED, "shuffled": "0.55", "levels": BLUE, "CSSC": PINK}
COLOURS |= {"lasso": GREEN, "overlay": GREEN, "": ORANGE}
MARKERS = "o^svDPXp*<>d"  # Filled, so that they show on error bars.


class Design(NamedTuple):
    """It names the arms that decide a study. The others only describe it."""

    primary: str  # Clustering, at the weight that the pilots chose.
    more_levels: str  # The positive control.
    shuffled: str = ""  # The primary arm's loss on shuffled actions.
    digits: int = 2  # Of a return.


def by_seed(data: pd.DataFrame, column: str, arm: str, split: str) -> pd.Series:
    return per("seed", column, data, arm=arm, split=split)


def change(data: pd.DataFrame, column: str, arm: str, split: str, base: str = PLAIN) -> pd.Series:
    """From another arm of the same seed, which has the same levels."""
    return (by_seed(data, column, arm, split) - by_seed(data, column, base, split)).dropna()


def mark(data: pd.DataFrame, arm: str, split: str) -> float:
    return by_seed(data, THRESHOLD, arm, split).mean()


def beats_blind_play(data: pd.DataFrame, arm: str, split: str) -> bool:
    return above_blind_play(by_seed(data, "return", arm, split).mean(), mark(data, arm, split))


def have_learnt(data: pd.DataFrame, *arms: str) -> bool:
    return all(beats_blind_play(data, arm, "train") for arm in arms)


# Claims


def not_learnt(data: pd.DataFrame, *arms: str) -> str | None:
    below = [arm for arm in arms if not have_learnt(data, arm)]
    return f"not above blind play: {', '.join(below)}" if below else None


def gain(arm: str, data: pd.DataFrame, base: str = PLAIN) -> Comparison:
    untested = not_learnt(data, base, arm)
    if not any(beats_blind_play(data, each, "test") for each in (base, arm)):
        untested = untested or "neither arm is above blind play on unseen levels"
    label = f"return on unseen levels: {arm}, minus {base}"
    return Comparison(label, change(data, "return", arm, "test", base), 0, untested=untested)


def manipulation_check(design: Design, data: pd.DataFrame) -> list[Comparison]:
    own, unseen = (change(data, "share", design.primary, split) for split in ("train", "test"))
    whitened = change(data, "whitened", design.primary, "train")
    comparison = partial(Comparison, untested=not_learnt(data, PLAIN, design.primary))
    return [
        comparison(f"rise on training levels, less {LEAST_RISE}", own, LEAST_RISE),
        comparison("the rise on unseen levels", unseen, 0, role="beside"),
        comparison("the whitened share's rise on training levels", whitened, 0, role="beside"),
    ]


def positive_control(design: Design, data: pd.DataFrame) -> list[Comparison]:
    return [gain(design.more_levels, data)]


def primary(design: Design, data: pd.DataFrame) -> Comparison:
    """It is not tested unless both checks pass."""
    if (comparison := gain(design.primary, data)).untested:
        return comparison
    if manipulation_check(design, data)[0].verdict() != "supported":
        return replace(comparison, untested="the features were not shown to cluster more")
    if gain(design.more_levels, data).verdict() != "supported":
        return replace(comparison, untested="too weak to tell: more levels gave no clear gain")
    return comparison


def raises_return(design: Design, data: pd.DataFrame) -> list[Comparison]:
    if not design.shuffled:
        return [primary(design, data)]
    over_shuffled = gain(design.primary, data, base=design.shuffled)
    return [primary(design, data), replace(over_shuffled, role="beside")]


def small_at_most(design: Design, data: pd.DataFrame) -> list[Comparison]:
    margin = MARGIN * change(data, "return", design.more_levels, "test").mean()
    return [replace(primary(design, data), margin=margin)]


def claims(design: Design) -> list[Claim]:
    return [
        Claim(
            "Clustering by action raises the return on unseen levels",
            "our primary question",
            partial(raises_return, design),
        ),
        Claim(
            "Clustering changes that return by less than a third of what more levels do",
            "our primary question",
            partial(small_at_most, design),
        ),
        Claim(
            f"The loss raises the clustering share by at least {LEAST_RISE}",
            "our manipulation check",
            partial(manipulation_check, design),
        ),
        Claim(
            "More training levels raise the return on unseen ones",
            "our positive control",
            partial(positive_control, design),
        ),
    ]


# Tables and the picture


def against_blind_play(data: pd.DataFrame, arm: str) -> str:
    if not have_learnt(data, arm):
        return "NOT above"
    return "above" if beats_blind_play(data, arm, "test") else "NOT above on unseen levels"


def tables(design: Design, request: Request, data: pd.DataFrame) -> list[Table]:
    returns, shares = list[list[object]](), list[list[object]]()
    for arm in present("arm", data):
        is_compared = arm != PLAIN and have_learnt(data, PLAIN, arm)
        for column, rows in {"return": returns, "share": shares}.items():
            means = [ours(by_seed(data, column, arm, split)) for split in ("train", "test")]
            changes = [ours(change(data, column, arm, split)) for split in ("train", "test")]
            rows.append([arm, *means, *(changes if is_compared else ["", ""])])
        shares[-1] += [ours(by_seed(data, x, arm, "train")) for x in ("whitened", "commonest")]
        returns[-1].append(against_blind_play(data, arm))
    if returns:
        marks = [mark(data, PLAIN, split) for split in ("train", "test")]
        returns.append(["to beat blind play", *marks, "", "", ""])
    columns = ["arm", "training levels", "unseen levels"]
    of_returns = [*columns, "change, training", "change, unseen", "blind play"]
    of_shares = [*columns, "rise, training", "rise, unseen"]
    of_shares += ["whitened, training", "commonest action's share, training"]
    how = "mean [95% interval over seeds], and the change from the same seed's plain arm."
    return [
        Table(f"Return: {how}", of_returns, returns, digits=design.digits),
        Table(f"Clustering share: {how}", of_shares, shares),
    ]


def draw_arms(axes: Axes, data: pd.DataFrame) -> None:
    """A point for each arm that learnt, with 95% intervals both ways."""
    axes.axhline(0, color="0.6", lw=0.8)
    for arm, marker in zip(present("arm", data), MARKERS, strict=False):
        x, y = ours(by_seed(data, "share", arm, "train")), ours(change(data, "return", arm, "test"))
        if x and y and have_learnt(data, PLAIN, arm):
            colour = next(COLOURS[kind] for kind in COLOURS if kind in arm)
            layer = 4 if arm == PLAIN else 3  # Arms that change nothing would hide the plain one.
            errors = y.high - y.mean, x.high - x.mean
            axes.errorbar(x.mean, y.mean, *errors, color=colour, lw=1)
            axes.plot(x.mean, y.mean, marker, color=colour, ms=6, label=arm, zorder=layer)
    shortfall = mark(data, PLAIN, "test") - by_seed(data, "return", PLAIN, "test").mean()
    if shortfall >= 0:
        axes.axhline(shortfall, color="0.4", lw=0.8, ls="--", label="needed to beat blind play")
    axes.set_xlim(0, None)
    axes.set_xlabel("clustering share on training levels", fontsize=9)
    axes.set_ylabel("change in return on unseen levels", fontsize=9)
    if axes.containers:
        below: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.45, -0.18)}
        axes.legend(**below, ncols=2, frameon=False, fontsize=8, columnspacing=1, handlelength=1.2)


def picture(studies: Mapping[str, pd.DataFrame]) -> Figure:
    figure, panels = style.panels(len(studies), 2, width=4, height=3.8)
    for axes, (title, data) in zip(panels, studies.items(), strict=True):
        draw_arms(axes, data)
        axes.set_title(title, fontsize=11)
    return figure


def target(
    name: str,
    agent: str,
    needs: Callable[[Request], Iterable[Need]],
    design: Design,
    secondary: Sequence[Claim] = (),
) -> Target:
    return Target(
        "checks",
        f"intervention-{name}",
        f"does clustering make {agent} generalise?",
        needs,
        partial(tables, design),
        lambda data: picture({"": data}),
        claims=[
            *(replace(x, wording=f"For {agent}: {x.wording}") for x in claims(design)),
            *secondary,
        ],
        real_from="mini",
        measures_blind_play=True,
    )
