"""Picking values out of a target's measurements, any of which may be missing."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd


def matching(data: pd.DataFrame, labels: Mapping[str, Any]) -> np.ndarray:
    """The positions of the rows with these labels. Frames are wide, so copying one is slow."""
    rows = np.arange(len(data))
    for column, value in labels.items():
        if column not in data:
            return rows[:0]
        rows = rows[np.asarray(data[column].array)[rows] == value]
    return rows


def where(data: pd.DataFrame, **labels: Any) -> pd.DataFrame:
    return data.take(matching(data, labels))


def filled(columns: list[str], data: pd.DataFrame, labels: Mapping[str, Any]) -> pd.DataFrame:
    """These columns of the rows that have these labels, and a value in each."""
    return data.reindex(columns=columns).take(matching(data, labels)).dropna()


def unless_stopped(rows: pd.DataFrame) -> pd.DataFrame:
    """No rows, if any is of the training episodes of a run that was stopped, which biases them."""
    return rows.iloc[:0] if len(where(rows, stopped=True)) else rows


def per(unit: str, column: str, data: pd.DataFrame, **labels: Any) -> pd.Series:
    """The mean of `column` for each seed or game, among the rows with these labels."""
    rows = filled([unit, column], data, labels)
    return rows.groupby(unit)[column].mean().astype(float)


def present(column: str, data: pd.DataFrame, **labels: Any) -> list[Any]:
    """The values of `column`, in the order in which they were declared."""
    return list(filled([column], data, labels)[column].unique())


def matrix(column: str, data: pd.DataFrame, **labels: Any) -> pd.DataFrame:
    """Seeds × games. A seed that lacks a game is left out, so that every row means the same."""
    rows = filled(["seed", "game", column], data, labels)
    return rows.groupby(["seed", "game"])[column].mean().astype(float).unstack().dropna()
