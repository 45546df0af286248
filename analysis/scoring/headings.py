"""Which row of a scores file is its header, and what each column holds.

A heading means something only as a whole, whatever its case and punctuation.
"""

import re
from collections.abc import Sequence
from itertools import islice, pairwise
from pathlib import Path

import pandas as pd

from analysis.files import InputError
from analysis.scoring.games import find_game
from analysis.scoring.spreadsheet import NOT_FINITE, Rows, split_rows

# The headings of each column that labels scores. Of several in one file, the first counts.
LABELS = {
    "task": ["game", "env", "env id", "env name", "environment", "task", "games"],
    "method": ["method", "algorithm", "algo", "agent", "model", "exp name"],
    "seed": ["seed", "run"],
    "split": ["split"],
    "mode": ["mode", "distribution mode", "difficulty"],
    "step": ["step", "steps", "timesteps", "global step", "total timesteps"],
    "blind": ["blind", "blind play"],
    "blind_threshold": ["blind threshold", "bar"],
}
SCORE = r"((mean|avg|average|final|episode|episodic) )*(scores?|returns?|rewards?|eprewmean)"
SUMMARIES = {"mean", "average", "avg", "median", "iqm", "total", "grand total", "overall"}
SUMMARIES |= {"std", "stdev", "sd", "sem", "mean std", "mean sd"}
# A heading with one of these words may be a method or a statistic, so the user is asked.
DOUBTFUL = re.compile(
    r"\b(std|stdd?ev|sd|se|sem|stderr|err|error|var|ci|low|high|min|max|norm|normali[sz]ed|median"
    r"|iqm|gap|rank|n|id|index|seeds|episodes?|length|loss|time|seconds|fps|sps)\b"
)

Labels = dict[str, str]


def plain(heading: str) -> str:
    return re.sub(r"[\W_]+", " ", heading.lower()).strip()


def with_task_column(cells: list[str], below: list[str]) -> list[str] | None:
    has_tasks = any(plain(cell) in LABELS["task"] for cell in cells)
    return cells if has_tasks and sum(map(bool, cells)) > 1 else None


def with_games(cells: list[str], below: list[str]) -> list[str] | None:
    """A table whose games run down a first column without a heading, or across its header."""
    if not cells[0] and find_game(below[0]):
        return ["game", *cells[1:]]
    if sum(find_game(cell) is not None for cell in cells[1:]) < 2:
        return None
    return cells if cells[0] or below[0].isdecimal() else ["method", *cells[1:]]


def find_header(path: Path) -> tuple[str, Rows, int, list[str]]:
    """The separator, the rows, the header's line and its headings. A title may stand above it."""
    for as_header in (with_task_column, with_games):
        for separator, rows in split_rows(path):
            for (line, cells), (_, below) in islice(pairwise([*rows.items(), (0, [""])]), 50):
                if header := as_header(cells, below):
                    return separator, rows, line, header
    raise InputError(
        f"{path} has no column named game or task, nor a column for each game. "
        "If it has, save it as CSV UTF-8"
    )


def has_own_tasks(header: Sequence[str]) -> bool:
    """Whether the tasks' column is headed 'task', so that its names are kept as they are."""
    headings = [plain(heading) for heading in header]
    return [name for name in LABELS["task"] if name in headings][:1] == ["task"]


def label_columns(header: Sequence[str]) -> dict[str, int]:
    headings, columns = [plain(heading) for heading in header], {}
    for label, names in LABELS.items():
        if found := [name for name in names if name in headings]:
            if headings.count(found[0]) > 1:
                raise InputError(f"two columns are named {found[0]!r}")
            columns[label] = headings.index(found[0])
    if has_own_tasks(header):
        columns.pop("mode", None)  # Only Procgen has modes.
    return columns


def labels_in(heading: str) -> Labels:
    """What one of several score columns holds: 'seed 2', 'test return', 'PPO (test)' or 'PPO'."""
    if found := re.fullmatch(r"(?:seed|run) ?(\d+)", plain(heading)):
        return {"seed": found[1]}
    if found := re.fullmatch(rf"(train|test|eval)(ing)?( {SCORE})?", plain(heading)):
        return {"split": "train" if found[1] == "train" else "test"}
    if found := re.fullmatch(r"(.+?) ?\((train|test)\)", heading, re.IGNORECASE):
        return {"method": found[1], "split": found[2]}
    return {"method": heading}


def is_doubtful(heading: str) -> bool:
    return bool(DOUBTFUL.search(plain(re.sub("(?<=[a-z])(?=[A-Z])", " ", heading))))


def has_numbers(cells: pd.Series) -> bool:
    return bool(cells.str.match(r"\W?\d").any() or cells.str.lower().isin(NOT_FINITE).any())


def evident_scores(headings: dict[int, str], body: pd.DataFrame) -> list[int]:
    """The one column that is headed as a score, or else all that hold numbers. Empty if unsure."""
    if named := [i for i in headings if re.fullmatch(SCORE, plain(headings[i]))]:
        return named if len(named) == 1 else []
    columns = [i for i in headings if has_numbers(body[i]) and plain(headings[i]) not in SUMMARIES]
    if any(is_doubtful(headings[i]) for i in columns):
        return []
    is_lone_method = len(columns) == 1 and "split" not in labels_in(headings[columns[0]])
    return [] if is_lone_method else columns


def score_columns(
    header: Sequence[str], body: pd.DataFrame, chosen: Sequence[str]
) -> dict[int, Labels]:
    """The columns that hold scores, each with the labels that its heading gives them."""
    labels, reserved = label_columns(header), {name for names in LABELS.values() for name in names}
    others = {i: header[i] for i in body if header[i] and plain(header[i]) not in reserved}
    if wanted := {name.lower() for name in chosen}:
        columns = [i for i in others if others[i].lower() in wanted]
    elif "task" in labels:
        columns = evident_scores(others, body)
    else:
        columns = [i for i in others if find_game(others[i])]
    if not columns or (wanted and len(columns) != len(wanted)):
        listed = ", ".join(map(repr, others.values())) or "none"
        raise InputError(f"name the columns that hold scores with `score`, out of: {listed}")
    if "task" not in labels:
        return {i: {"task": header[i]} for i in columns}
    said = {i: labels_in(header[i]) for i in columns}
    if len(columns) == 1:
        said[columns[0]].pop("method", None)
    kinds = {frozenset(own) for own in said.values()}
    if len(kinds) > 1 or any(kind & labels.keys() for kind in kinds):
        listed = ", ".join(repr(header[i]) for i in columns)
        raise InputError(
            "several columns of scores must be all methods, all splits or all seeds, and no other "
            f"column may say which: choose with `score`, out of: {listed}"
        )
    return said
