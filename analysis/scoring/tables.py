"""Estimates as captioned tables of text, and as one frame at full precision."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from analysis.intervals import Interval
from analysis.scoring import estimates
from analysis.scoring.estimates import INCOMPLETE, LIKE_BLIND_PLAY, NONE, Estimate
from analysis.scoring.games import game_of, title_of
from analysis.scoring.tidy import BLIND, LEVELS, NO_SCORES

MOST_COLUMNS, LONGEST_HEADING = 4, 36  # With more methods or longer names, they become the rows.
BY_TASK, BY_SUITE = ("task", "levels"), ("games", "statistic")
DIFFERENCES = (
    "Differences in return, with Welch's 95% intervals. "
    "No interval allows for the number of comparisons."
)
AGGREGATES = (
    "Normalised score over the games: the mean, the interquartile mean (IQM), and the chance that "
    "a run beats another method's on a random game. Intervals are 95%: Student's t for the mean, "
    "and otherwise a stratified bootstrap, which is too narrow with few seeds."
)
# A caption explains a word only if its table has a measure, a method or a note that ends in it.
GLOSSARY = {
    "gap": "The gap is training minus unseen levels.",
    BLIND: "Blind play is the better of random actions and one held key.",
    LIKE_BLIND_PLAY: "†: not above blind play's 95% interval.",
    "seeds failed": "A seed that failed diverged or did not finish, and leaves no mean.",
    NONE: "None: a score is missing, or a method is not above blind play.",
    INCOMPLETE: "Incomplete: a method needs as many scores on every game.",
}


class Table(NamedTuple):
    name: str
    caption: str
    headings: tuple[str, str]  # For what an estimate is of, and for its measure.
    estimates: list[Estimate]


def over_seeds(scores: pd.DataFrame) -> str:
    seeds = scores.groupby(["method", "task", "split"]).size()
    if seeds.max() == 1:
        return "Mean final return of one seed, which gives no interval."
    count = f"{seeds.min()} to {seeds.max()}" if seeds.min() < seeds.max() else seeds.max()
    return f"Mean final return over {count} seeds, with its 95% t interval."


def explained(table: Table) -> Table:
    notes = {estimate.note for estimate in table.estimates}
    labels = {label for each in table.estimates for label in (each.measure, each.method)}
    sentences = [table.caption]
    for word, meaning in GLOSSARY.items():
        if word in labels or any(note.endswith(word) for note in notes):
            sentences.append(meaning)
    return table._replace(caption=" ".join(sentences))


def make_tables(scores: pd.DataFrame, published: pd.DataFrame = NO_SCORES) -> list[Table]:
    """`published` has means to show beside the scores, which enter no difference."""
    means = [*estimates.means(scores), *estimates.published_means(scores, published)]
    aggregates, left_out = list(estimates.aggregates(scores, published)), ""
    if unranged := [task for task in scores["task"].unique() if not game_of(task)]:
        left_out = f" Left out, since no range is known: {', '.join(unranged)}."
    tables = [
        Table("scores", over_seeds(scores), BY_TASK, means),
        Table("differences", DIFFERENCES, BY_TASK, list(estimates.differences(scores))),
        Table("aggregates", AGGREGATES + left_out, BY_SUITE, aggregates),
    ]
    return [explained(table) for table in tables if table.estimates]


def number_format(values: Sequence[Interval | float], least: int) -> str:
    """One for all of `values`. It shows two digits of the largest, and each interval's width."""
    intervals = [value for value in values if isinstance(value, Interval)]
    largest = max((abs(interval.mean) for interval in intervals), default=0) or 1
    decimals = 0 if largest >= 1_000 else 1 if largest >= 100 else least
    decimals = max(decimals, 1 - math.floor(math.log10(largest)))
    for _, low, high, _ in intervals:
        if high > low:
            decimals = max(decimals, -math.floor(math.log10(high - low)))
    return f"z.{decimals}f" if 1e-6 <= largest < 1e9 else "z.3e"


def cell_text(estimate: Estimate, spec: str) -> str:
    if (value := estimate.value) is None:
        return estimate.note
    text = value.text(spec) if isinstance(value, Interval) else f"{value:{spec}}"
    return f"{text}†" if estimate.note == LIKE_BLIND_PLAY else text


def as_text(table: Table) -> pd.DataFrame:
    """Tasks by methods, while those fit a page. A task is named only on its first row."""
    cells = pd.DataFrame(table.estimates, dtype=object)
    least = 2 if table.headings == BY_TASK else 3
    specs = {of: number_format(list(own.dropna()), least) for of, own in cells.groupby("of").value}
    cells["text"] = [cell_text(estimate, specs[estimate.of]) for estimate in table.estimates]
    if has_one_split := set(cells["measure"]) == {"training"}:
        cells["measure"] = "return"
    first = {"of": [], "measure": list(LEVELS.values()), "method": [BLIND]}
    for name, labels in first.items():
        cells[name] = pd.Categorical(cells[name], list(dict.fromkeys([*labels, *cells[name]])))
    methods = set(cells["method"])
    if len(methods) > MOST_COLUMNS or max(map(len, methods)) > LONGEST_HEADING:
        rows, across = ["of", "method"], "measure"
    else:
        rows, across = ["of"] if has_one_split else ["of", "measure"], "method"
    body = cells.pivot(index=rows, columns=across, values="text").sort_index().sort_index(axis=1)
    body.columns = list(body.columns)
    left = body.index.to_frame().astype(str)
    left["of"] = left["of"].map(title_of).mask(left["of"].duplicated(), "")
    left = left.rename(columns=dict(zip(["of", "measure"], table.headings, strict=True)))
    return pd.concat([left, body.fillna("")], axis=1).reset_index(drop=True)


def as_numbers(tables: Sequence[Table]) -> pd.DataFrame:
    rows = []
    for table in tables:
        for estimate in table.estimates:
            row = {"table": table.name, **estimate._asdict()}
            if isinstance(estimate.value, Interval):
                row |= dict(zip(["value", "low", "high", "seeds"], estimate.value, strict=True))
            rows.append(row)
    columns = ["table", "of", "measure", "method", "value", "low", "high", "seeds", "note"]
    return pd.DataFrame(rows, columns=columns).astype({"value": float, "seeds": "Int64"})
