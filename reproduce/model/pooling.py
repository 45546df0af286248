"""A claim about many games is judged on all of them together, with each game shown beside that."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from statistics import fmean

import pandas as pd

from reproduce.model.claims import Comparison


def over_games(values: Mapping[str, pd.Series]) -> pd.Series:
    """For each seed that every game has, the mean over the games."""
    return pd.DataFrame(dict(values)).dropna().mean(axis=1).rename_axis("seed")


def pooled(label: str, games: Mapping[str, Comparison]) -> Iterator[Comparison]:
    """The comparisons must share their units and their margin. Any one game can still refute it.

    A game whose agents learnt nothing is not pooled, and keeps the claim from being supported.
    """
    learnt = {game: part for game, part in games.items() if not part.untested}
    if len(learnt) < 2:
        yield from games.values()
        return
    first, paper, strength = next(iter(learnt.values())), None, 1.0
    if all(part.paper is not None for part in learnt.values()):
        paper = fmean(part.paper or 0 for part in learnt.values())
        strength = fmean(part.expected or 0 for part in learnt.values()) / paper if paper else 1
    yield replace(
        first,
        label=f"{label}, pooled over {len(learnt)} games",
        higher=over_games({game: part.higher for game, part in learnt.items()}),
        lower=over_games({game: part.lower for game, part in learnt.items()})
        if isinstance(first.lower, pd.Series)
        else first.lower,
        paper=paper,
        strength=strength,
    )
    for part in games.values():
        yield part if part.untested else replace(part, role="refutes")
