"""A CSV file of scores as a tidy table. What could be read in two ways is refused."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from analysis.files import InputError
from analysis.scoring.games import game_id, is_procgen, letters, title_of
from analysis.scoring.headings import (
    SUMMARIES,
    find_header,
    has_own_tasks,
    label_columns,
    plain,
    score_columns,
)
from analysis.scoring.spreadsheet import cells_below, parse_numbers
from analysis.scoring.tidy import BLIND_COLUMNS, RUN, tidy

MOST = {"method": 12, "task": 500, "seed": 100}
LARGEST_PROCGEN_SCORE = 1_000


class ScoreFile(NamedTuple):
    table: pd.DataFrame
    notes: str  # For the caption.
    unread: list[str]  # Columns and lines.


def refuse(rows: pd.DataFrame, message: str) -> None:
    """If there are any `rows`, with the first one's line and its cells in `message`."""
    if len(rows):
        first = rows.loc[rows["line"].idxmin()]
        raise InputError(f"line {first['line']}: {message.format(**first)}")


def is_summary(labels: pd.DataFrame) -> pd.Series:
    """Whether a row's task or seed is just a word such as Mean. Without a task, its method."""
    names = labels.reindex(columns=["task", "method", "seed"], fill_value="")
    first = names["task"].where(names["task"] != "", names["method"])
    return first.map(plain).isin(SUMMARIES) | names["seed"].map(plain).isin(SUMMARIES)


def with_names(rows: pd.DataFrame) -> pd.DataFrame:
    for label in rows.columns.intersection([*RUN, "score"]):
        hint = ". Write NaN for a seed that failed" if label == "score" else ""
        refuse(rows[rows[label] == ""], f"the {label} is empty{hint}")
        refuse(rows[rows[label].str.contains("\ufffd")], "save the file as CSV UTF-8")
    defaults = {"method": "yours", "seed": "1", "split": "", "mode": "", "step": "", "blind": ""}
    rows = rows.assign(**{name: defaults[name] for name in defaults.keys() - set(rows)})
    for label in ("method", "task"):
        names = rows[label].str.replace("^'(?=[-=+@])", "", regex=True)  # As `for_csv` wrote it.
        rows[label] = names.groupby(names.str.lower()).transform("first")
    rows["seed"] = rows["seed"].str.replace(r"^0*(\d+)([.,]0)?$", r"\1", regex=True)
    return rows


def choice(rows: pd.DataFrame, label: str, options: list[str], flag: str | None) -> pd.Series:
    """Each row's mode or split, from its cell or else from the flag. Empty if neither says."""
    cells = rows[label].str.lower()
    neither = f"the {label} {{{label}!r}} is neither {' nor '.join(options)}"
    refuse(rows[~cells.isin([*options, ""])], neither)
    if flag:
        refuse(rows[~cells.isin([flag, ""])], f"the {label} is {{{label}}}, not `{label}` {flag}")
    return cells.replace("", flag or "")


def game_ids(rows: pd.DataFrame, modes: pd.Series) -> pd.Series:
    """Two names for one game, such as Pong-v4 and Pong-v5, may be two protocols."""
    names = rows.assign(mode=modes).drop_duplicates(["task", "mode"])
    ids, spellings = {}, dict[str, str]()
    for name, mode, line in zip(names["task"], names["mode"], names["line"], strict=True):
        try:
            ids[name, mode] = game = game_id(name, mode)
        except InputError as error:
            raise InputError(f"line {line}: {error}") from None
        if letters(first := spellings.setdefault(game, name)) != letters(name):
            raise InputError(
                f"line {line}: {first} and {name} are both {title_of(game)}. Give them one name, "
                "or head the column 'task' to keep them apart"
            )
    return pd.Series([ids[key] for key in zip(rows["task"], modes, strict=True)], rows.index)


def with_numbers(rows: pd.DataFrame, separator: str, decimal: str | None) -> pd.DataFrame:
    """Steps are read only if some run has several, and are otherwise remarks such as 25M."""
    thresholds = rows.get("blind_threshold", rows["blind"])
    rows = rows.assign(blind_threshold=thresholds.where(thresholds != "", rows["blind"]))
    columns = ["score", *BLIND_COLUMNS]
    if rows.duplicated(RUN).any():
        columns.append("step")
    texts = rows.set_index("line")[columns].stack().droplevel(1)
    values = parse_numbers(texts[texts != ""], separator, decimal)
    numbers = {name: rows[name].map(values) for name in columns}
    return rows.assign(**{"step": float("nan"), "step_text": rows["step"], **numbers})


def last_rows(rows: pd.DataFrame) -> pd.DataFrame:
    """Each run's last row, which is its score."""
    rises = rows.groupby(RUN)["step"].diff() > 0
    refuse(
        rows[rows.duplicated(RUN) & ~rises],
        "{method!r} has an earlier row on {task} with this seed and split, and no earlier step. "
        "Tell runs apart by a seed, method, split or mode column, and sort each by step",
    )
    return rows.groupby(RUN, sort=False).nth(-1)


def uneven_steps(finals: pd.DataFrame) -> str:
    notes = []
    for task, own in finals.sort_values("step").groupby("task"):
        if len(steps := own["step_text"].unique()) > 1:
            notes.append(f"{title_of(task)}, from {steps[0]} to {steps[-1]}")
    return f"Runs were scored at different steps: {'; '.join(notes)}." if notes else ""


def check_size(rows: pd.DataFrame) -> None:
    counts = rows[["method", "task"]].nunique().to_dict()
    counts["seed"] = rows.groupby(["method", "task"])["seed"].nunique().max()
    for label, limit in MOST.items():
        if counts[label] > limit:
            raise InputError(f"it has {counts[label]} {label}s; the limit is {limit}")


def score_rows(
    header: list[str], body: pd.DataFrame, chosen: Sequence[str]
) -> tuple[pd.DataFrame, list[str]]:
    """A row of text for each score, with its line and labels; and what is left unread."""
    labels = label_columns(header)
    named = pd.DataFrame({label: body[i] for label, i in labels.items()}, body.index)
    if (skipped := is_summary(named)).all():
        raise InputError("it has no scores below its header")
    columns = score_columns(header, body[~skipped], chosen)
    if "blind" in labels and len({own.get("split") for own in columns.values()}) > 1:
        raise InputError("one column of blind play cannot serve two splits: give each its rows")
    parts = [named.assign(score=body[i], **own)[~skipped] for i, own in columns.items()]
    read = {*labels.values(), *columns}
    unread = [f"column {header[i]!r}" for i in body if header[i] and i not in read]
    unread += [f"line {line}" for line in body.index[skipped]]
    return pd.concat(parts).sort_index(kind="stable").reset_index(names="line"), unread


def read_scores(
    path: Path,
    mode: str | None = None,
    split: str | None = None,
    score: Sequence[str] = (),
    decimal: str | None = None,
) -> ScoreFile:
    separator, lines, header_line, header = find_header(path)
    try:
        rows, unread = score_rows(header, cells_below(lines, header_line), score)
        check_size(rows := with_names(rows))
        if not has_own_tasks(header):
            rows["task"] = game_ids(rows, choice(rows, "mode", ["easy", "hard"], mode))
        elif mode:
            raise InputError("`mode` is for Procgen: head the tasks' column 'game'")
        on_procgen = rows["task"].map(is_procgen)
        splits = choice(rows, "split", ["train", "test"], split)
        rows["split"] = splits.where(splits != "", on_procgen.map({True: "test", False: "train"}))
        rows = with_numbers(rows, separator, decimal)
        too_large = on_procgen & (rows["score"].abs() >= LARGEST_PROCGEN_SCORE)
        refuse(rows[too_large], "no Procgen game scores {score:g}: was its decimal mark lost?")
        finals = last_rows(rows)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    table = tidy(finals.drop(columns="step"), rows.dropna(subset="step"))
    return ScoreFile(table, uneven_steps(finals), unread)
