"""Tables 2 and 3 and Figure 8 as small studies: salient pixels, separability and robustness."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from analysis import _style
from reproduce import _blind, _plots
from reproduce._claims import Claim, Comparison
from reproduce._distill import published
from reproduce._distill import small_runs as runs
from reproduce._distill.pixel_runs import need
from reproduce._frames import per, present, where
from reproduce._measures.pixels import saliency_overlay
from reproduce._measures.students import level_saliency, level_separability, unseen_returns
from reproduce._request import Request, game_name
from reproduce._tables import Published, Table, ours, with_interval
from reproduce._target import Need, Study

_NETWORKS = ("expert", "student")
_UNSEEN = {"start_level": 100, "num_levels": 100}
_SALIENCY = {"states": 64, "stride": 2}
_LEGEND = "Ours: mean over levels [95% interval over seeds]. The paper: mean (sd)."
_NOT_THE_PAPERS = "FruitBot is not one of the paper's games."


def _games(data: pd.DataFrame) -> list[str]:
    return [game for game in runs.GAMES if game_name(game) in present("game", data)]


def _results(data: pd.DataFrame) -> Iterator[tuple[str, str, pd.DataFrame]]:
    """Each result's name, its game and its rows."""
    for source in present("source", data):
        own = where(data, source=source)
        for game in _games(own):
            yield f"{source}: {game_name(game)}", game, own


def _values(data: pd.DataFrame, game: str, column: str, network: str) -> pd.Series:
    """For each seed. A network's accuracy is on its own actions."""
    if column == "own":
        return per("seed", "own", data, kind="standing", played=game, arm=network)
    labels = {"labels": network} if "labels" in data else {}
    return per("seed", column, data, game=game_name(game), network=network, **labels)


def _blind_play(data: pd.DataFrame, game: str) -> pd.Series:
    return _blind.better(data, played=game, arm="student")


def _excuse(data: pd.DataFrame, game: str) -> str | None:
    return _blind.excuse(data, "distillation", _NETWORKS, [game])


def _difference(data: pd.DataFrame, game: str, column: str) -> pd.Series:
    return _values(data, game, column, "student") - _values(data, game, column, "expert")


def _rows(name: str, game: str, data: pd.DataFrame, columns: list[str]) -> Iterator[list[Any]]:
    """The experts, the student and their difference: the score, and then `columns`."""
    for network in _NETWORKS:
        label = "experts" if network == "expert" else network
        label = _blind.marked(label, data, "distillation", network, game)
        yield [name, label, *(ours(_values(data, game, c, network)) for c in ["own", *columns])]
    differences = [ours(_difference(data, game, column)) for column in ["own", *columns]]
    yield [
        name,
        "student − experts",
        *(["n/a"] * len(differences) if _excuse(data, game) else differences),
    ]


def _failures(data: pd.DataFrame) -> str:
    """Nothing is dropped, so what failed is counted."""
    sentences = []
    for name, game, own in _results(data):
        counts = []
        experts = where(own, kind="standing", played=game, arm="expert")
        if len(experts):
            counts.append(f"{(experts['own'] > experts['bar']).sum()} of {len(experts)} experts")
            leads = [_values(own, game, "own", n) - _blind_play(own, game) for n in _NETWORKS]
            above = (leads[0] > 0) & (leads[1] > 0)
            counts.append(f"{above.sum()} of {len(above)} repetitions")
            sentences.append(f"Above blind play, {name}: {' and '.join(counts)}.")
    return " ".join(sentences)


def _paper_rows(figures: published.Figures, width: int) -> Iterator[list[Any]]:
    expert, expert_sd, student, student_sd = figures["Bigfish"]
    yield ["paper: Bigfish", "experts", "", Published(expert, expert_sd), *[""] * width]
    yield ["paper: Bigfish", "student", "", Published(student, student_sd), *[""] * width]


def _footnote(figures: published.Figures, data: pd.DataFrame) -> str:
    others = published.in_one_line(figures, [game for game in figures if game != "Bigfish"])
    return " ".join(filter(None, [_NOT_THE_PAPERS, _failures(data), others]))


def _finding(sentence: Callable[[pd.DataFrame, str], str], data: pd.DataFrame) -> str:
    """`sentence` for each game whose agents learnt."""
    parts = []
    for game in _games(data):
        if reason := _excuse(data, game):
            parts.append(f"On {game_name(game)} there is no result ({reason}).")
            continue
        experts, student = (_values(data, game, "own", n).mean() for n in _NETWORKS)
        parts.append(
            f"On {game_name(game)}, experts score {experts:.1f} and their student {student:.1f}, "
            f"where blind play gets {_blind_play(data, game).mean():.1f}. {sentence(data, game)}"
        )
    return " ".join(parts)


def _compare(
    column: str, higher: str, lower: str, game: str, data: pd.DataFrame
) -> list[Comparison]:
    values = [_values(data, game, column, network) for network in (higher, lower)]
    return [Comparison(f"{higher} minus {lower}", values[0], values[1], excuse=_excuse(data, game))]


def _claims(wording: str, source: str, test: Callable[..., list[Comparison]]) -> list[Claim]:
    return [Claim(f"On {game_name(g)}, {wording}", source, partial(test, g)) for g in runs.GAMES]


# Table 2


def _saliency_needs(request: Request) -> Iterator[Need]:
    yield from runs.repetitions(level_saliency, request, **_SALIENCY)
    for student in runs.students(request):
        if student.args.seed == 1:
            yield need(saliency_overlay, student.after[0], student, states=4, stride=1)


def _saliency_tables(request: Request, data: pd.DataFrame) -> list[Table]:
    rows, columns = list[list[Any]](), ["pixels", "scaled_sum"]
    for name, game, own in _results(data):
        rows += _rows(name, game, own, columns)
        floors = [ours(_values(own, game, column, "untrained")) for column in columns]
        rows.append([name, "blind play; untrained", ours(_blind_play(own, game)), *floors])
    rows += _paper_rows(published.SALIENT_PIXELS, width=1)
    title = (
        "Return on the training levels, and saliency on {states} of each expert's states at "
        "stride {stride}: the count of salient pixels, and the sum of the map scaled to [0, 1]. "
    ).format(**_SALIENCY)
    footnote = f"{published.WHICH_MEASURE} {_footnote(published.SALIENT_PIXELS, data)}"
    header = ["result", "network", "return", "salient pixels", "scaled sum"]
    return [Table(title + _LEGEND, header, rows, [0, 0, 1, 0, 0], footnote)]


def _saliency_sentence(data: pd.DataFrame, game: str) -> str:
    count, total = (with_interval(_difference(data, game, c), 0) for c in ("pixels", "scaled_sum"))
    pixels, sums = (_values(data, game, c, "expert").mean() for c in ("pixels", "scaled_sum"))
    return (
        f"The student's salient pixels differ by {count} from the experts' {pixels:,.0f}, and its "
        f"scaled sum by {total} from {sums:,.0f}. The paper reports fewer for the student."
    )


def _draw_overlays(data: pd.DataFrame) -> Figure:
    figure, columns = Figure((7.5, 6.4), layout="constrained"), {}
    games = present("game", data, kind="saliency_overlay")
    for game in games:
        for state in range(4 // len(games)):
            rows = where(data, kind="saliency_overlay", game=game, state=state)
            if len(rows):
                columns[f"{game}, state {state + 1}"] = rows
    _plots.overlays(figure, columns)
    return figure


SALIENCY = Study(
    runs.GAMES,
    _saliency_needs,
    _saliency_tables,
    partial(_finding, _saliency_sentence),
    _draw_overlays,
    [
        *_claims(
            "small students have fewer salient pixels than their experts",
            "section 4.2, by its text's count",
            partial(_compare, "pixels", "expert", "student"),
        ),
        *_claims(
            "their scaled maps have a smaller sum",
            "Table 2, by its caption's 'intensity'",
            partial(_compare, "scaled_sum", "expert", "student"),
        ),
    ],
)


# Table 3


def _separability_tables(request: Request, data: pd.DataFrame) -> list[Table]:
    rows, crossed = list[list[Any]](), []
    features = {"pixels": "raw pixels", "untrained": "untrained network"}
    features |= {"expert": "expert's features", "student": "student's features"}
    for name, game, own in _results(data):
        rows += _rows(name, game, own, ["all_features", "dim3", "majority"])
        rows.append([name, "blind play", ours(_blind_play(own, game)), "", "", ""])
        for network, label in features.items():
            chosen = where(own, game=game_name(game), network=network)
            cells = [ours(per("seed", "all_features", chosen, labels=n)) for n in _NETWORKS]
            crossed.append([name, label, *cells])
    rows += _paper_rows(published.ACCURACY, width=2)
    return [
        Table(
            "Return on the training levels, and the accuracy (%) with which a linear classifier "
            "tells a network's own actions from its features, on up to 1,000 of each expert's "
            "states: from all of them, from 3 PLS components, and by always guessing one. "
            + _LEGEND,
            ["result", "network", "return", "all features", "dim 3", "commonest action"],
            rows,
            digits=1,
            footnote=_footnote(published.ACCURACY, data),
        ),
        Table(
            "One network's actions may be easier to tell apart than the other's, whatever the "
            "features. So here is the accuracy (%) from each kind of features, on each set of "
            "actions.",
            ["result", "from", "expert's actions", "student's actions"],
            crossed,
            digits=1,
        ),
    ]


def _separability_sentence(data: pd.DataFrame, game: str) -> str:
    lead = with_interval(_difference(data, game, "all_features"), 1)
    return (
        f"The student's separability differs by {lead} points from the experts' "
        f"{_values(data, game, 'all_features', 'expert').mean():.1f}%. The paper reports a rise."
    )


SEPARABILITY = Study(
    runs.GAMES,
    partial(runs.repetitions, level_separability, states=1_000),
    _separability_tables,
    partial(_finding, _separability_sentence),
    claims=_claims(
        "small students' features are more separable than their experts'",
        "section 4.2",
        partial(_compare, "all_features", "student", "expert"),
    ),
)


# Robustness


def _unseen_needs(request: Request) -> Iterator[Need]:
    yield from runs.repetitions(unseen_returns, request, among=_UNSEEN, episodes=128)
    for game in dict.fromkeys(str(student.env_id) for student in runs.students(request)):
        blind = _blind.measurement(request, game, [{"name": "unseen", "options": _UNSEEN}])
        yield Need(blind, [1], unseen=game)


def _unseen_blind(data: pd.DataFrame, game: str, *columns: str) -> float:
    rows = where(data, kind="blind_returns", unseen=game).reindex(columns=list(columns))
    return float(rows.max(axis=None))


def _generalises(data: pd.DataFrame, game: str, network: str) -> bool:
    return bool(_values(data, game, "return", network).mean() > _unseen_blind(data, game, "bar"))


def _robustness_tables(request: Request, data: pd.DataFrame) -> list[Table]:
    rows = list[list[Any]]()
    for name, game, own in _results(data):
        rows += _rows(name, game, own, ["return"])
        unseen = _unseen_blind(own, game, "random", "constant")
        rows.append([name, "blind play", ours(_blind_play(own, game)), unseen])
    title = (
        "Return on the training levels, and over 128 episodes drawn from the unseen levels 100 to "
        "199: mean [95% interval over seeds]."
    )
    footnote = f"{_NOT_THE_PAPERS} {_failures(data)}"
    return [Table(title, ["result", "network", "own levels", "unseen levels"], rows, 2, footnote)]


def _robustness_sentence(data: pd.DataFrame, game: str) -> str:
    experts, student = (_values(data, game, "return", n).mean() for n in _NETWORKS)
    sentence = (
        f"On unseen levels the experts score {experts:.1f} and the student {student:.1f}, a "
        f"difference of {with_interval(_difference(data, game, 'return'), 1)}, where blind play "
        f"gets {_unseen_blind(data, game, 'random', 'constant'):.1f}."
    )
    generalises = any(_generalises(data, game, network) for network in _NETWORKS)
    return sentence if generalises else f"{sentence} Neither generalises."


def _transfers_better(game: str, data: pd.DataFrame) -> list[Comparison]:
    excuse = _excuse(data, game)
    if not excuse and not any(_generalises(data, game, network) for network in _NETWORKS):
        excuse = "neither is above blind play on unseen levels, so neither generalises"
    student, experts = (_values(data, game, "return", n) for n in ("student", "expert"))
    return [Comparison("student minus experts", student, experts, excuse=excuse)]


def _draw_robustness(data: pd.DataFrame) -> Figure:
    figure, axes = _style.panels(max(1, len(_games(data))), 2, 4.5, 3.4)
    for panel, game in zip(axes, _games(data), strict=False):
        for index, network in enumerate(_NETWORKS):
            points = pd.concat([_values(data, game, c, network) for c in ("own", "return")], axis=1)
            style: dict[str, Any] = {"color": _style.COLOURS[index], "label": network}
            panel.plot(*points.T.to_numpy(), _style.MARKERS[index], **style)
        lines: dict[str, Any] = {"color": "0.4", "ls": ":", "label": "blind play"}
        panel.axvline(_blind_play(data, game).mean(), **lines)
        panel.axhline(_unseen_blind(data, game, "random", "constant"), **lines)
        panel.set(title=f"{game_name(game)}: a point for each seed")
        panel.set(xlabel="return on own levels", ylabel="return on unseen levels")
    _style.legend(figure, axes)
    return figure


ROBUSTNESS = Study(
    runs.GAMES,
    _unseen_needs,
    _robustness_tables,
    partial(_finding, _robustness_sentence),
    _draw_robustness,
    _claims(
        "small students generalise to unseen levels better than their experts",
        "section 4.2; the paper's student generalises on CoinRun, not on BigFish or Jumper",
        _transfers_better,
    ),
)
