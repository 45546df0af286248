"""Tables 2 and 3 and Figure 8 as small studies: salient pixels, separability and robustness."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from analysis import style
from reproduce.measures.pixels import saliency_overlay
from reproduce.measures.students import level_saliency, level_separability, unseen_returns
from reproduce.model.claims import Claim, Comparison
from reproduce.model.frames import per, present, where
from reproduce.model.request import Request, game_name
from reproduce.model.table import Published, Table, ours, with_interval
from reproduce.model.target import Need, Study
from reproduce.papers import blind_check, plots
from reproduce.papers.distill import published
from reproduce.papers.distill import small_runs as runs
from reproduce.papers.distill.pixel_runs import need
from reproduce.papers.distill.scales import PROCGEN

NETWORKS = ("expert", "student")
UNSEEN = {"start_level": 100, "num_levels": 100}
SALIENCY_OPTIONS = {"states": 64, "stride": 2}
LEGEND = "Ours: mean over levels [95% interval over seeds]. The paper: mean (sd)."
NOT_THE_PAPERS = "FruitBot is not one of the paper's games."


def games_in(data: pd.DataFrame) -> list[str]:
    return [game for game in runs.GAMES if game_name(game) in present("game", data)]


def results(data: pd.DataFrame) -> Iterator[tuple[str, str, pd.DataFrame]]:
    """Each result's name, its game and its rows."""
    for source in present("source", data):
        own = where(data, source=source)
        for game in games_in(own):
            yield f"{source}: {game_name(game)}", game, own


def by_seed(data: pd.DataFrame, game: str, column: str, network: str) -> pd.Series:
    """For each seed. A network's accuracy is on its own actions."""
    if column == "own":
        return per("seed", "own", data, kind="standing", played=game, arm=network)
    labels = {"labels": network} if "labels" in data else {}
    return per("seed", column, data, game=game_name(game), network=network, **labels)


def blind_play(data: pd.DataFrame, game: str) -> pd.Series:
    return blind_check.better(data, played=game, arm="student")


def excuse_for(data: pd.DataFrame, game: str) -> str | None:
    return blind_check.excuse(data, "distillation", NETWORKS, [game])


def difference(data: pd.DataFrame, game: str, column: str) -> pd.Series:
    return by_seed(data, game, column, "student") - by_seed(data, game, column, "expert")


def result_rows(
    name: str, game: str, data: pd.DataFrame, columns: list[str]
) -> Iterator[list[Any]]:
    """The experts, the student and their difference: the score, and then `columns`."""
    for network in NETWORKS:
        label = "experts" if network == "expert" else network
        label = blind_check.marked(label, data, "distillation", network, game)
        yield [name, label, *(ours(by_seed(data, game, c, network)) for c in ["own", *columns])]
    differences = [ours(difference(data, game, column)) for column in ["own", *columns]]
    yield [
        name,
        "student − experts",
        *(["n/a"] * len(differences) if excuse_for(data, game) else differences),
    ]


def failures(data: pd.DataFrame) -> str:
    """Nothing is dropped, so what failed is counted."""
    sentences = []
    for name, game, own in results(data):
        counts = []
        experts = where(own, kind="standing", played=game, arm="expert")
        if len(experts):
            counts.append(f"{(experts['own'] > experts['bar']).sum()} of {len(experts)} experts")
            leads = [by_seed(own, game, "own", n) - blind_play(own, game) for n in NETWORKS]
            above = (leads[0] > 0) & (leads[1] > 0)
            counts.append(f"{above.sum()} of {len(above)} repetitions")
            sentences.append(f"Above blind play, {name}: {' and '.join(counts)}.")
    return " ".join(sentences)


def paper_rows(figures: published.Figures, width: int) -> Iterator[list[Any]]:
    expert, expert_sd, student, student_sd = figures["Bigfish"]
    yield ["paper: Bigfish", "experts", "", Published(expert, expert_sd), *[""] * width]
    yield ["paper: Bigfish", "student", "", Published(student, student_sd), *[""] * width]


def footnote_for(figures: published.Figures, data: pd.DataFrame) -> str:
    others = published.in_one_line(figures, [game for game in figures if game != "Bigfish"])
    return " ".join(filter(None, [NOT_THE_PAPERS, failures(data), others]))


def finding(sentence: Callable[[pd.DataFrame, str], str], data: pd.DataFrame) -> str:
    """`sentence` for each game whose agents learnt."""
    parts = []
    for game in games_in(data):
        if reason := excuse_for(data, game):
            parts.append(f"On {game_name(game)} there is no result ({reason}).")
            continue
        experts, student = (by_seed(data, game, "own", n).mean() for n in NETWORKS)
        parts.append(
            f"On {game_name(game)}, experts score {experts:.1f} and their student {student:.1f}, "
            f"where blind play gets {blind_play(data, game).mean():.1f}. {sentence(data, game)}"
        )
    return " ".join(parts)


def falls(column: str, game: str, data: pd.DataFrame) -> list[Comparison]:
    expert, student = (by_seed(data, game, column, network) for network in NETWORKS)
    fall = 100 * (expert - student) / expert.mean()
    paper = papers_effect(published.fall_in_pixels, game)
    label = "fall from experts to student (%)"
    return [Comparison(label, fall, 0, excuse=excuse_for(data, game), paper=paper)]


def more_separable(game: str, data: pd.DataFrame) -> list[Comparison]:
    lead = difference(data, game, "all_features")
    paper = papers_effect(published.rise_in_accuracy, game)
    return [
        Comparison("student minus experts", lead, 0, excuse=excuse_for(data, game), paper=paper)
    ]


def papers_effect(effect: Callable[[str], float], game: str) -> float:
    """On that game, or for FruitBot the mean over the paper's three Procgen games."""
    games = [each for each in PROCGEN if each == game] or PROCGEN
    return sum(effect(game_name(each)) for each in games) / len(games)


def claims(wording: str, source: str, test: Callable[..., list[Comparison]]) -> list[Claim]:
    return [Claim(f"On {game_name(g)}, {wording}", source, partial(test, g)) for g in runs.GAMES]


# Table 2


def saliency_needs(request: Request) -> Iterator[Need]:
    yield from runs.repetitions(level_saliency, request, **SALIENCY_OPTIONS)
    for student in runs.students(request):
        if student.args.seed == 1:
            yield need(saliency_overlay, student.after[0], student, states=4, stride=1)


def saliency_tables(request: Request, data: pd.DataFrame) -> list[Table]:
    rows, columns = list[list[Any]](), ["pixels", "scaled_sum"]
    for name, game, own in results(data):
        rows += result_rows(name, game, own, columns)
        floors = [ours(by_seed(own, game, column, "untrained")) for column in columns]
        rows.append([name, "blind play; untrained", ours(blind_play(own, game)), *floors])
    rows += paper_rows(published.SALIENT_PIXELS, width=1)
    title = (
        "Return on the training levels, and saliency on {states} of each expert's states at "
        "stride {stride}: the count of salient pixels, and the sum of the map scaled to [0, 1]. "
    ).format(**SALIENCY_OPTIONS)
    footnote = f"{published.WHICH_MEASURE} {footnote_for(published.SALIENT_PIXELS, data)}"
    header = ["result", "network", "return", "salient pixels", "scaled sum"]
    return [Table(title + LEGEND, header, rows, [0, 0, 1, 0, 0], footnote)]


def saliency_sentence(data: pd.DataFrame, game: str) -> str:
    count, total = (with_interval(difference(data, game, c), 0) for c in ("pixels", "scaled_sum"))
    pixels, sums = (by_seed(data, game, c, "expert").mean() for c in ("pixels", "scaled_sum"))
    return (
        f"The student's salient pixels differ by {count} from the experts' {pixels:,.0f}, and its "
        f"scaled sum by {total} from {sums:,.0f}. The paper reports fewer for the student."
    )


def draw_overlays(data: pd.DataFrame) -> Figure:
    figure, columns = Figure((7.5, 6.4), layout="constrained"), {}
    games = present("game", data, kind="saliency_overlay")
    for game in games:
        for state in range(4 // len(games)):
            rows = where(data, kind="saliency_overlay", game=game, state=state)
            if len(rows):
                columns[f"{game}, state {state + 1}"] = rows
    plots.overlays(figure, columns)
    return figure


SALIENCY = Study(
    runs.QUICK_GAMES,
    saliency_needs,
    saliency_tables,
    partial(finding, saliency_sentence),
    draw_overlays,
    [
        *claims(
            "small students have fewer salient pixels than their experts",
            "section 4.2, by its text's count",
            partial(falls, "pixels"),
        ),
        *claims(
            "their scaled maps have a smaller sum",
            "Table 2, by its caption's 'intensity'",
            partial(falls, "scaled_sum"),
        ),
    ],
    mini_games=runs.GAMES,
)


# Table 3


def separability_tables(request: Request, data: pd.DataFrame) -> list[Table]:
    rows, crossed = list[list[Any]](), []
    features = {"pixels": "raw pixels", "untrained": "untrained network"}
    features |= {"expert": "expert's features", "student": "student's features"}
    for name, game, own in results(data):
        rows += result_rows(name, game, own, ["all_features", "dim3", "majority"])
        rows.append([name, "blind play", ours(blind_play(own, game)), "", "", ""])
        for network, label in features.items():
            chosen = where(own, game=game_name(game), network=network)
            cells = [ours(per("seed", "all_features", chosen, labels=n)) for n in NETWORKS]
            crossed.append([name, label, *cells])
    rows += paper_rows(published.ACCURACY, width=2)
    return [
        Table(
            "Return on the training levels, and the accuracy (%) with which a linear classifier "
            "tells a network's own actions from its features, on up to 1,000 of each expert's "
            "states: from all of them, from 3 PLS components, and by always guessing one. "
            + LEGEND,
            ["result", "network", "return", "all features", "dim 3", "commonest action"],
            rows,
            digits=1,
            footnote=footnote_for(published.ACCURACY, data),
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


def separability_sentence(data: pd.DataFrame, game: str) -> str:
    lead = with_interval(difference(data, game, "all_features"), 1)
    return (
        f"The student's separability differs by {lead} points from the experts' "
        f"{by_seed(data, game, 'all_features', 'expert').mean():.1f}%. The paper reports a rise."
    )


SEPARABILITY = Study(
    runs.QUICK_GAMES,
    partial(runs.repetitions, level_separability, states=1_000),
    separability_tables,
    partial(finding, separability_sentence),
    claims=claims(
        "small students' features are more separable than their experts'",
        "section 4.2",
        more_separable,
    ),
    mini_games=runs.GAMES,
)


# Robustness


def unseen_needs(request: Request) -> Iterator[Need]:
    yield from runs.repetitions(unseen_returns, request, among=UNSEEN, episodes=128)
    for game in dict.fromkeys(str(student.env_id) for student in runs.students(request)):
        blind = blind_check.measurement(request, game, [{"name": "unseen", "options": UNSEEN}])
        yield Need(blind, request.seeds(1)[:1], unseen=game)


def unseen_blind(data: pd.DataFrame, game: str, *columns: str) -> float:
    rows = where(data, kind="blind_returns", unseen=game).reindex(columns=list(columns))
    return float(rows.max(axis=None))


def network_generalises(data: pd.DataFrame, game: str, network: str) -> bool:
    return bool(by_seed(data, game, "return", network).mean() > unseen_blind(data, game, "bar"))


def robustness_tables(request: Request, data: pd.DataFrame) -> list[Table]:
    rows = list[list[Any]]()
    for name, game, own in results(data):
        rows += result_rows(name, game, own, ["return"])
        unseen = unseen_blind(own, game, "random", "constant")
        rows.append([name, "blind play", ours(blind_play(own, game)), unseen])
    title = (
        "Return on the training levels, and over 128 episodes drawn from the unseen levels 100 to "
        "199: mean [95% interval over seeds]."
    )
    footnote = f"{NOT_THE_PAPERS} {failures(data)}"
    return [Table(title, ["result", "network", "own levels", "unseen levels"], rows, 2, footnote)]


def robustness_sentence(data: pd.DataFrame, game: str) -> str:
    experts, student = (by_seed(data, game, "return", n).mean() for n in NETWORKS)
    sentence = (
        f"On unseen levels the experts score {experts:.1f} and the student {student:.1f}, a "
        f"difference of {with_interval(difference(data, game, 'return'), 1)}, where blind play "
        f"gets {unseen_blind(data, game, 'random', 'constant'):.1f}."
    )
    generalises = any(network_generalises(data, game, network) for network in NETWORKS)
    return sentence if generalises else f"{sentence} Neither generalises."


def transfers_better(game: str, data: pd.DataFrame) -> list[Comparison]:
    excuse = excuse_for(data, game)
    if not excuse and not any(network_generalises(data, game, network) for network in NETWORKS):
        excuse = "neither is above blind play on unseen levels, so neither generalises"
    student, experts = (by_seed(data, game, "return", n) for n in ("student", "expert"))
    return [Comparison("student minus experts", student, experts, excuse=excuse)]


def draw_robustness(data: pd.DataFrame) -> Figure:
    figure, axes = style.panels(max(1, len(games_in(data))), 2, 4.5, 3.4)
    for panel, game in zip(axes, games_in(data), strict=False):
        for index, network in enumerate(NETWORKS):
            points = pd.concat([by_seed(data, game, c, network) for c in ("own", "return")], axis=1)
            look: dict[str, Any] = {"color": style.COLOURS[index], "label": network}
            panel.plot(*points.T.to_numpy(), style.MARKERS[index], **look)
        lines: dict[str, Any] = {"color": "0.4", "ls": ":", "label": "blind play"}
        panel.axvline(blind_play(data, game).mean(), **lines)
        panel.axhline(unseen_blind(data, game, "random", "constant"), **lines)
        panel.set(title=f"{game_name(game)}: a point for each seed")
        panel.set(xlabel="return on own levels", ylabel="return on unseen levels")
    style.legend(figure, axes)
    return figure


ROBUSTNESS = Study(
    runs.QUICK_GAMES,
    unseen_needs,
    robustness_tables,
    partial(finding, robustness_sentence),
    draw_robustness,
    claims(
        "small students generalise to unseen levels better than their experts",
        "section 4.2; the paper's student generalises on CoinRun, not on BigFish or Jumper",
        transfers_better,
    ),
    mini_games=runs.GAMES,
)
