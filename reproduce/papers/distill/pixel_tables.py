"""Tables 2 to 4: salient pixels, separability and settings of the pixel experts and students."""

import math
from collections.abc import Iterator

import pandas as pd

from algos.c51_pendulum_madelon import StackedC51
from algos.rainbow_expert import ExpertNetwork
from reproduce.measures.pixels import pixel_separability, salient_pixels
from reproduce.model.claims import Claim, Comparison, Expected
from reproduce.model.frames import per, present
from reproduce.model.pooling import pooled
from reproduce.model.request import Request
from reproduce.model.table import Published, Table, ours
from reproduce.model.target import Need, Target
from reproduce.papers import blind_check
from reproduce.papers.distill import pendulum_runs, published, small_tables
from reproduce.papers.distill import pixel_runs as runs
from reproduce.papers.distill.scales import PIXELS

NETWORKS = ("expert", "student")
LEGEND = "Paper: mean (sd). Ours: mean [95% interval over seeds]."


def beside_paper(
    title: str, figures: published.Figures, column: str, data: pd.DataFrame, digits: int
) -> Table:
    """A row for each game that was run; before any is, for all, to show the paper's figures."""
    rows, shown = [], present("game", data) or runs.GAMES
    for game in (game for game in figures if game in shown):
        expert, student = (ours(per("seed", column, data, game=game, network=n)) for n in NETWORKS)
        mark = blind_check.mark(data, "distillation", NETWORKS, [runs.ENV_IDS[game]])
        paper = figures[game]
        rows.append([game, Published(*paper[:2]), expert, Published(*paper[2:]), student, mark])
    header = ["game", "expert, paper", "expert, ours", "student, paper", "student, ours"]
    others = published.in_one_line(figures, [game for game in figures if game not in shown])
    return Table(title, [*header, "blind play"], rows, digits, others)


def by_network(data: pd.DataFrame, game: str, column: str) -> list[pd.Series]:
    return [per("seed", column, data, game=game, network=network) for network in NETWORKS]


def fewer_pixels(data: pd.DataFrame) -> Iterator[Comparison]:
    games = {}
    for game in present("game", data):
        expert, student = by_network(data, game, "pixels")
        games[game] = Comparison(
            f"{game}, fall in salient pixels (%)",
            100 * (expert - student) / expert.mean(),
            0,
            excuse=runs.excuse(data, game, *NETWORKS),
            paper=published.fall_in_pixels(game),
        )
    return pooled("fall in salient pixels (%)", games)


def more_separable(data: pd.DataFrame) -> Iterator[Comparison]:
    games = {}
    for game in present("game", data):
        expert, student = by_network(data, game, "all_features")
        games[game] = Comparison(
            f"{game}, student minus expert",
            student,
            expert,
            excuse=runs.excuse(data, game, *NETWORKS),
            paper=published.rise_in_accuracy(game),
        )
    return pooled("student minus expert", games)


EXPECTED_FALL = {
    runs.ENV_IDS[game]: Expected(published.fall_in_pixels(game), 100 * math.hypot(a, b) / expert)
    for game, (expert, a, _, b) in published.SALIENT_PIXELS.items()
}
EXPECTED_RISE = {
    runs.ENV_IDS[game]: Expected(published.rise_in_accuracy(game), math.hypot(a, b))
    for game, (_, a, _, b) in published.ACCURACY.items()
}


def saliency_options(request: Request) -> dict[str, int]:
    scale = PIXELS[request.scale]
    return {"states": scale.saliency_states, "stride": scale.saliency_stride}


def saliency_needs(request: Request) -> Iterator[Need]:
    return runs.paired(salient_pixels, request, **saliency_options(request))


def saliency_tables(request: Request, data: pd.DataFrame) -> list[Table]:
    measures = [
        [game, network]
        + [ours(per("seed", c, data, game=game, network=network)) for c in ("pixels", "scaled_sum")]
        for game in present("game", data)
        for network in (*NETWORKS, "untrained")
    ]
    title = "Salient pixels a map, over up to {states} states a task at stride {stride}. "
    title = title.format(**saliency_options(request)) + LEGEND
    tables = [beside_paper(title, published.SALIENT_PIXELS, "pixels", data, digits=0)]
    if measures:
        title = (
            "Ours only: that count beside the sum of the map scaled to [0, 1], with an untrained "
            f"network as a floor. {published.WHICH_MEASURE}"
        )
        tables.append(Table(title, ["game", "network", "count", "scaled sum"], measures, 0))
    return tables


def separability_tables(request: Request, data: pd.DataFrame) -> list[Table]:
    details = {"dim 3": "dim3", "commonest action": "majority", "raw pixels": "from_input"}
    details |= {"untrained": "from_untrained", "the other network": "from_other"}
    details |= {"distinct states": "states"}
    rows = [
        [game, n, *(ours(per("seed", c, data, game=game, network=n)) for c in details.values())]
        for game in present("game", data)
        for n in NETWORKS
    ]
    tables = [
        beside_paper(
            f"Accuracy (%) on all features. {LEGEND}", published.ACCURACY, "all_features", data, 2
        )
    ]
    if rows:
        title = (
            "Ours only: accuracy (%) on each network's actions after PLS; by always guessing one; "
            "from the raw pixels, an untrained network's features and the other network's; and "
            "states a task."
        )
        tables.append(Table(title, ["game", "network", *details], rows, digits=1))
    return tables


def settings_tables(request: Request, data: pd.DataFrame) -> list[Table]:
    """Table 4, with our column read from the runs that this scale declares."""
    students = list(runs.students(Request(request.scale, budget=request.budget)))
    experts = {
        "pendulum": pendulum_runs.experts(request, 1, 1)[0].args,
        "Procgen": students[-1].after[0].args,
        "Atari": students[0].after[0].args,
    }
    paper = {
        "learning_rate": (5e-3, 6.25e-5, 6.25e-5),
        "buffer_size": (50_000, 250_000, 1_000_000),
        "batch_size": (128, 32, 32),
        "target_network_frequency": (100, 4_000, 8_000),
        "total_timesteps": (50_000, 750_000, 3_000_000),
    }
    widths = [
        StackedC51(1).w2.shape[1],
        *(
            ExpertNetwork((3, 64, 64), 15, experts[s].encoder).head[-1].in_features
            for s in ("Procgen", "Atari")
        ),
    ]
    rows = [
        [suite, "feature size", size, width]
        for suite, size, width in zip(experts, (32, 512, 512), widths, strict=True)
    ]
    for name, values in paper.items():
        rows += [
            [suite, name, f"{value:,}", f"{getattr(args, name):,}"]
            for (suite, args), value in zip(experts.items(), values, strict=True)
        ]
    title = (
        f"The experts' settings at SCALE={request.scale}. All use Adam. The paper's steps are "
        "from its Appendix A."
    )
    rows.sort(key=lambda row: list(experts).index(str(row[0])))
    return [Table(title, ["suite", "setting", "paper", "ours"], rows)]


TARGETS = [
    Target(
        "distill",
        "table2",
        "salient pixels of experts and students",
        saliency_needs,
        saliency_tables,
        claims=[
            Claim(
                "Students have fewer important pixels than experts, in every game",
                "section 4.2, as 'far fewer'; the paper has 616 against 84 on Carnival, "
                "1497 against 1443 on CoinRun",
                fewer_pixels,
                expected=EXPECTED_FALL,
            )
        ],
        study=small_tables.SALIENCY,
    ),
    Target(
        "distill",
        "table3",
        "separability on pixel games",
        lambda request: runs.paired(
            pixel_separability, request, states=PIXELS[request.scale].states
        ),
        separability_tables,
        claims=[
            Claim(
                "The student's features are better suited to linear classification",
                "section 4.2; the paper's students lead by 2 to 19 points",
                more_separable,
                expected=EXPECTED_RISE,
            )
        ],
        study=small_tables.SEPARABILITY,
    ),
    Target("distill", "table4", "hyperparameters", tables=settings_tables),
]
