"""One picture of our effects against the papers', with a row for each claim that has a size."""

import re
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from analysis.output import style
from reproduce.model.claims import FEWEST_UNITS, Claim, Comparison
from reproduce.model.target import PAPERS
from reproduce.output.outcome import Outcome

# Every claim for which a paper gives a size has a row, under its own wording. These patterns give
# plainer names: claims with one name share a row, and those with None have none.
NAMES = {
    "^Beyond 2 levels": "Student clusters more than its experts, each on its own actions",
    "^Separability has a rising trend": "Student clusters more with more levels",
    "^Students have fewer important pixels": "Student's output depends on fewer pixels",
    "^Students' scaled saliency maps": None,  # The same table, by another reading of it.
    "^The student's features are better": "Student clusters more than its experts",
    "^On 10 FruitBot levels": "CSSC raises the training score (only 10 levels)",
    "gram CSSC raises Rainbow's train score in easy": "CSSC raises Rainbow's training score",
    "gram CSSC raises Rainbow's test score in easy": "CSSC raises Rainbow's score on unseen levels",
    "gram CSSC raises Rainbow's t.* score in hard": "CSSC raises Rainbow's scores in hard mode",
    "^CSSC improves both scores on": None,  # The same comparisons, game by game.
    "^CSSC raises PPO's test score": "CSSC raises PPO's score on unseen levels",
    "^CSSC reduces PPO's gap": "CSSC narrows PPO's train-test gap",
    "^The gains on test levels are as large": None,  # Other rows' comparisons, shifted.
    "test score beats Rainbow's training score": None,  # Not the effect of one change.
}
WIDEST = 3  # Multiples of the paper's effect. A longer interval ends in an arrow.


@dataclass
class Row:
    ratios: list[tuple[float, ...]]  # For each comparison: its mean and bounds over the paper's.
    in_proportion: bool = False


def reading(row: Row) -> str:
    """What most of a row's intervals say of the paper's effect."""

    def word(low: float, high: float) -> str:
        if high < 0:
            return "the opposite"
        if low > 0:
            return "yes, but weaker" if high < 1 else "yes, and stronger" if low > 1 else "yes"
        return "none detected" if high < 1 else "too noisy"

    ((commonest, count),) = Counter(word(*sorted(r[1:])) for r in row.ratios).most_common(1)
    if 2 * count > len(row.ratios):
        return commonest
    return "too noisy" if all(min(r[1:]) <= 0 <= max(r[1:]) for r in row.ratios) else "mixed"


def group_of(outcome: Outcome, part: Comparison) -> str:
    where = part.suite or ("games" if outcome.needs[0].measurement.env_id else "pendulum")
    scale = "small agents" if outcome.is_small else "full scale"
    return f"{PAPERS[outcome.target.paper]}: {where}, {scale}"


def name_of(claim: Claim) -> str | None:
    return next((NAMES[key] for key in NAMES if re.search(key, claim.wording)), claim.wording)


def rows_of(outcomes: Iterable[Outcome]) -> dict[str, dict[str, Row]]:
    """By group and name. A comparison that several claims share is shown once."""
    groups, shown = defaultdict[str, dict[str, Row]](dict), set()
    for outcome in outcomes:
        for verdict in outcome.verdicts:
            for part in verdict.parts:
                name, interval = name_of(verdict.claim), part.interval()
                tested = part.role == "decides" and part.verdict() != "not tested"
                # Where the paper's own figures show no gain, there is none to be a multiple of.
                if not (name and tested and interval and part.expected and part.expected > 0):
                    continue
                if interval.n < FEWEST_UNITS:
                    continue
                ratio = tuple(value / part.expected for value in interval[:3])
                if (key := f"{part.label} {ratio[0]:.9g}") not in shown:
                    shown.add(key)
                    row = groups[group_of(outcome, part)].setdefault(name, Row([]))
                    row.ratios.append(ratio)
                    row.in_proportion |= part.strength != 1
    return groups


def draw_interval(axes: Axes, y: float, ratio: tuple[float, ...], colour: str) -> None:
    mean, low, high = np.clip(ratio, -WIDEST, WIDEST)
    axes.plot([low, high], [y, y], color=colour, lw=1.6)
    axes.plot(mean, y, "o", color=colour, ms=4.5)
    for end, arrow in ((-WIDEST, "<"), (WIDEST, ">")):
        if end in (mean, low, high):
            axes.plot(end, y, arrow, color=colour, ms=6)


def draw_effects(outcomes: Iterable[Outcome]) -> Figure:
    groups = rows_of(outcomes)
    figure = Figure(layout="constrained")
    axes = figure.add_subplot(xlabel="our effect as a fraction of the paper's")
    top, labels, beside = 0.0, {}, axes.get_yaxis_transform()
    for index, (group, rows) in enumerate(groups.items()):
        colour = style.COLOURS[[0, 2, 4, 5][index % 4]]
        axes.axhline(top, color="0.8", lw=0.8)
        labels[top + 0.6] = group.replace(": ", "\n")
        top += 1.15
        for name, row in rows.items():
            text = textwrap.fill(name + ("*" if row.in_proportion else ""), 30)
            height = 0.25 + max(0.45 * len(text.splitlines()), 0.2 * len(row.ratios))
            labels[top + height / 2] = text
            axes.text(1.02, top + height / 2, reading(row), va="center", transform=beside)
            for place, ratio in enumerate(row.ratios):
                offset = 0.2 * (place - (len(row.ratios) - 1) / 2)
                draw_interval(axes, top + height / 2 + offset, ratio, colour)
            top += height
    for x, text, side, colour in (
        (0, "no effect", "right", "black"),
        (1, "as in the paper", "left", style.COLOURS[1]),
    ):
        axes.axvline(x, color=colour, lw=1, ls="--" if x else "-")
        axes.text(x, -0.1, text, ha=side, color=colour)
    axes.text(-0.02, 1.005, "The paper claims:", ha="right", va="bottom", transform=axes.transAxes)
    axes.text(1.02, -0.1, "We find:", transform=beside)
    axes.set_ylim(top, 0)
    axes.set_yticks(list(labels), labels.values())
    for label in axes.get_yticklabels():
        label.set_fontweight("bold" if label.get_text().replace("\n", ": ") in groups else "normal")
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right", "left"]].set_visible(False)
    note = "Each bar is one comparison's 95% interval. An arrow means that it goes on."
    if any(row.in_proportion for rows in groups.values() for row in rows.values()):
        note += (
            "\n* The paper's effect is first scaled down, as our baseline is weaker than theirs."
        )
    figure.supxlabel(note, fontsize=9, color="0.25")
    figure.set_size_inches(7.8, 1.3 + 0.34 * top)
    return figure
