"""Tables 2 to 4: salient pixels, separability and settings of the pixel experts and students."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

import pandas as pd

from algos.c51_pendulum_madelon import StackedC51
from algos.rainbow_expert import ExpertNetwork
from reproduce.measures.pixels import pixel_separability, salient_pixels
from reproduce.model.claims import Claim, Comparison, Expected
from reproduce.model.frames import per, where
from reproduce.model.jobs import Run
from reproduce.model.request import Request
from reproduce.model.table import Published, Table, ours, settings_table
from reproduce.model.target import Need
from reproduce.papers import blind_check
from reproduce.papers.distill import imitation, pendulum_runs, published
from reproduce.papers.distill import pixel_runs as runs
from reproduce.papers.distill.pixel_runs import NETWORKS
from reproduce.papers.distill.scales import ATARI, BIGFISH

LEGEND = "Paper: mean (sd). Ours: mean [95% interval over seeds]."


def by_network(data: pd.DataFrame, game: str, column: str) -> list[pd.Series]:
    return [per("seed", column, data, game=game, network=network) for network in NETWORKS]


def beside_paper(
    title: str, figures: published.Figures, column: str, data: pd.DataFrame, digits: int
) -> Table:
    """A row for each game that was run; before any is, for all, to show the paper's figures."""
    rows, shown = [], runs.games_in(data) or list(figures)
    for game in shown:
        expert, student = map(ours, by_network(data, game, column))
        label = blind_check.label(runs.why_untested(data, game, *NETWORKS))
        theirs: list[object] = ["not played", ""]
        if paper := figures.get(game):
            theirs = [Published(*paper[:2]), Published(*paper[2:])]
        imitates = imitation.cells(data, game, where(data, game=game, network="student"))
        rows.append([game, theirs[0], expert, theirs[1], student, *imitates, label])
    header = ["game", "expert, paper", "expert, ours", "student, paper", "student, ours"]
    others = published.in_one_line(figures, [game for game in figures if game not in shown])
    return Table(
        f"{title} {LEGEND}",
        [*header, *imitation.COLUMNS, "blind play"],
        rows,
        [digits] * len(header) + [0, 0, 0],
        f"{imitation.LEGEND} {others}".strip(),
    )


def in_detail(
    title: str, columns: Mapping[str, str], data: pd.DataFrame, digits: int, *baselines: str
) -> list[Table]:
    """For each game: both networks, their difference, and the networks that are `baselines`."""
    rows = []
    for game in runs.games_in(data):
        values = {
            network: [per("seed", c, data, game=game, network=network) for c in columns.values()]
            for network in (*baselines, *NETWORKS)
        }
        rows += [[game, network, *map(ours, own)] for network, own in values.items()]
        if not runs.why_untested(data, game, *NETWORKS):
            both = zip(values["student"], values["expert"], strict=True)
            rows.append([game, "student − expert", *(ours(one - other) for one, other in both)])
    return [Table(title, ["game", "network", *columns], rows, digits)] if rows else []


def falls(what: str, column: str, data: pd.DataFrame) -> Iterator[Comparison]:
    label, games = f"fall in {what} (%)", {}
    for game in runs.games_in(data):
        expert, student = by_network(data, game, column)
        fall = 100 * (expert - student) / expert.mean()
        games[game] = Comparison(label, fall, 0, paper=published.fall_in_pixels(game))
    return runs.over_games(label, games, data, *NETWORKS)


def more_separable(data: pd.DataFrame) -> Iterator[Comparison]:
    label, games = "student minus expert", {}
    for game in runs.games_in(data):
        expert, student = by_network(data, game, "all_features")
        games[game] = Comparison(label, student, expert, paper=published.rise_in_accuracy(game))
    yield from runs.over_games(label, games, data, *NETWORKS)
    yield from on_other_terms(data)


def on_other_terms(data: pd.DataFrame) -> Iterator[Comparison]:
    """Is it the student's features that are easier to classify, or only its actions?"""
    from_pixels, on_the_same = {}, {}
    for game in runs.games_in(data):
        expert, student = by_network(data, game, "from_input")
        from_pixels[game] = student - expert
        # Each network's features suit its own actions best, so both sets of actions are averaged.
        own, others = (by_network(data, game, column) for column in ("all_features", "from_other"))
        on_the_same[game] = (own[1] + others[0] - own[0] - others[1]) / 2
    for label, leads in {
        "student's actions minus expert's, from raw pixels": from_pixels,
        "student's features minus expert's, on the same actions": on_the_same,
    }.items():
        games = {game: Comparison(label, lead, 0) for game, lead in leads.items()}
        for part in runs.over_games(label, games, data, *NETWORKS):
            if part.role == "decides" and not part.untested:
                yield replace(part, role="beside")


EXPECTED_FALL = {
    runs.ENV_IDS[game]: Expected(published.fall_in_pixels(game), 100 * math.hypot(a, b) / expert)
    for game, (expert, a, _, b) in published.SALIENT_PIXELS.items()
}
EXPECTED_RISE = {
    runs.ENV_IDS[game]: Expected(published.rise_in_accuracy(game), math.hypot(a, b))
    for game, (_, a, _, b) in published.ACCURACY.items()
}


def saliency_need(request: Request, expert: Run, student: Run) -> Need:
    own = runs.settings(request, expert.env_id)
    options = {"states": own.saliency_states, "stride": own.saliency_stride}
    return runs.need(salient_pixels, expert, student, **options)


def saliency_needs(request: Request) -> Iterator[Need]:
    return (saliency_need(request, *pair) for pair in runs.pairs(request))


def saliency_tables(request: Request, data: pd.DataFrame) -> list[Table]:
    games = [runs.settings(request, game) for game in runs.games(request)]
    maps = {f"{own.saliency_states:,} states at stride {own.saliency_stride}" for own in games}
    title = f"Salient pixels a map, over each task's first {' or '.join(sorted(maps))}."
    details = (
        "Ours only: that count beside the sum of the map scaled to [0, 1], with an untrained "
        f"network as a baseline. {published.WHICH_MEASURE}"
    )
    return [
        beside_paper(title, published.SALIENT_PIXELS, "pixels", data, digits=0),
        *in_detail(details, {"count": "pixels", "scaled sum": "scaled_sum"}, data, 0, "untrained"),
    ]


def separability_need(request: Request, expert: Run, student: Run) -> Need:
    states = runs.settings(request, expert.env_id).states
    return runs.need(pixel_separability, expert, student, states=states)


def separability_needs(request: Request) -> Iterator[Need]:
    return (separability_need(request, *pair) for pair in runs.pairs(request))


def separability_tables(request: Request, data: pd.DataFrame) -> list[Table]:
    title = "Accuracy (%) of a linear classifier of a network's actions, from all of its features."
    states = (
        f"{per('seed', 'states', data, game=g).mean():,.0f} on {g}" for g in runs.games_in(data)
    )
    details = (
        "Ours only: that accuracy beside the one from 3 PLS components, and from always guessing "
        f"one action. A task's distinct states, on average: {', '.join(states)}."
    )
    columns = {"all features": "all_features", "dim 3": "dim3", "commonest action": "majority"}
    baselines = (
        "Ours only: one network's actions may be easier to tell apart than the other's, whatever "
        "the features. So here is the accuracy (%) on each network's actions from other features."
    )
    sources = {"raw pixels": "from_input", "an untrained network's": "from_untrained"}
    sources |= {"the other network's": "from_other"}
    return [
        beside_paper(title, published.ACCURACY, "all_features", data, digits=2),
        *in_detail(details, columns, data, 1),
        *in_detail(baselines, sources, data, 1),
    ]


def settings_tables(request: Request, data: pd.DataFrame) -> list[Table]:
    """Table 4, with our column read from the runs that this scale declares."""
    procgen = next((game for game in runs.games(request) if game not in ATARI), BIGFISH)
    pendulum = pendulum_runs.experts(request, 1, 1)[0].args
    own = {"pendulum": vars(pendulum) | {"feature size": StackedC51(1).w2.shape[1]}}
    for suite, game, level in (("Procgen", procgen, 1), ("Atari", ATARI[0], None)):
        args = runs.expert(request, game, level, 1).args
        width = ExpertNetwork((3, 64, 64), 15, args.encoder).head[-1].in_features
        own[suite] = vars(args) | {"feature size": width}
    title = (
        f"The experts' settings at SCALE={request.scale}. All use Adam. The paper's steps are "
        "from its Appendix A."
    )
    return [settings_table(title, published.SETTINGS, own)]


TARGETS = [
    runs.target(
        "table2",
        "salient pixels of experts and students",
        saliency_needs,
        saliency_tables,
        claims=[
            Claim(
                "Students have fewer important pixels than experts, in every game",
                "section 4.2, as 'far fewer', by its text's count",
                partial(falls, "salient pixels", "pixels"),
                expected=EXPECTED_FALL,
            ),
            Claim(
                "Students' scaled saliency maps have a smaller sum than experts', in every game",
                "Table 2, by its caption's 'intensity'",
                partial(falls, "the scaled sum", "scaled_sum"),
                expected=EXPECTED_FALL,
            ),
        ],
        beside_recorded=True,
    ),
    runs.target(
        "table3",
        "separability on pixel games",
        separability_needs,
        separability_tables,
        claims=[
            Claim(
                "The student's features are better suited to linear classification",
                "section 4.2; the paper's students lead by 2 to 19 points",
                more_separable,
                expected=EXPECTED_RISE,
            )
        ],
        beside_recorded=True,
    ),
    runs.target("table4", "hyperparameters", tables=settings_tables),
]
