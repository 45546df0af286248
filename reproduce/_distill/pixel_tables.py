"""Tables 2 to 4: salient pixels, separability and settings of the pixel experts and students."""

from collections.abc import Iterator
from functools import partial

import pandas as pd

from algos.c51_pendulum_madelon import StackedC51
from algos.rainbow_expert import ExpertNetwork
from reproduce._claims import Claim, Comparison
from reproduce._distill import pendulum_runs
from reproduce._distill import pixel_runs as runs
from reproduce._frames import per, present
from reproduce._measures.pixels import pixel_separability, salient_pixels
from reproduce._request import Request
from reproduce._tables import Published, Table, ours
from reproduce._target import Need, Target

_NETWORKS = ("expert", "student")
_COLUMNS = ["game", "expert, paper", "expert, ours", "student, paper", "student, ours"]
_LEGEND = "Paper: mean (sd). Ours: mean [95% interval over seeds]."
# The paper's Tables 2 and 3: the expert's mean and sd, then the student's.
SALIENT_PIXELS = {
    "Breakout": (239, 75, 70, 34),
    "Pong": (148, 81, 68, 50),
    "VideoPinball": (331, 246, 173, 135),
    "Carnival": (616, 278, 84, 108),
    "SpaceInvaders": (2583, 772, 1488, 784),
    "Coinrun": (1497, 203, 1443, 193),
    "Bigfish": (727, 128, 460, 126),
    "Jumper": (2628, 276, 2116, 54),
}
ACCURACY = {
    "Breakout": (77.00, 1.25, 79.03, 3.50),
    "Pong": (75.29, 1.90, 80.99, 1.78),
    "VideoPinball": (71.23, 3.58, 80.83, 8.43),
    "Carnival": (70.07, 1.13, 72.36, 2.15),
    "SpaceInvaders": (76.49, 2.37, 95.47, 1.98),
    "Coinrun": (92.53, 0.41, 97.19, 0.30),
    "Bigfish": (95.49, 2.99, 97.96, 2.01),
    "Jumper": (76.10, 3.43, 81.15, 2.71),
}


def _beside(game: str, paper: tuple[float, ...], column: str, data: pd.DataFrame) -> list[object]:
    expert, student = (ours(per("seed", column, data, game=game, network=n)) for n in _NETWORKS)
    return [game, Published(*paper[:2]), expert, Published(*paper[2:]), student]


def _each_game(column: str, higher: str, lower: str, data: pd.DataFrame) -> Iterator[Comparison]:
    for game in present("game", data):
        values = [per("seed", column, data, game=game, network=n) for n in (higher, lower)]
        yield Comparison(f"{game}, {higher} minus {lower}", values[0], values[1])


def _saliency_options(request: Request) -> dict[str, int]:
    return {"states": request.pick(2, 8, 200, 1_000), "stride": request.pick(12, 4, 1, 1)}


def _saliency_needs(request: Request) -> Iterator[Need]:
    return runs.paired(salient_pixels, request, **_saliency_options(request))


def _saliency_tables(request: Request, data: pd.DataFrame) -> list[Table]:
    rows = [_beside(game, paper, "pixels", data) for game, paper in SALIENT_PIXELS.items()]
    title = "Salient pixels a map, over up to {states} states a task at stride {stride}. "
    return [Table(title.format(**_saliency_options(request)) + _LEGEND, _COLUMNS, rows, digits=0)]


def _separability_tables(request: Request, data: pd.DataFrame) -> list[Table]:
    details = {"dim 3": "dim3", "commonest action": "majority", "distinct states": "states"}
    rows = [
        [game, n, *(ours(per("seed", c, data, game=game, network=n)) for c in details.values())]
        for game in runs.GAMES
        for n in _NETWORKS
    ]
    return [
        Table(
            f"Accuracy (%) on all features. {_LEGEND}",
            _COLUMNS,
            [_beside(game, paper, "all_features", data) for game, paper in ACCURACY.items()],
        ),
        Table(
            "Ours only: accuracy (%) after PLS, the accuracy of always guessing one action, and "
            "states a task.",
            ["game", "network", *details],
            rows,
            digits=1,
        ),
    ]


def _settings_tables(request: Request, data: pd.DataFrame) -> list[Table]:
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
        _saliency_needs,
        _saliency_tables,
        claims=[
            Claim(
                "Students have fewer important pixels than experts, in every game",
                "section 4.2, as 'far fewer'; the paper has 616 against 84 on Carnival, "
                "1497 against 1443 on CoinRun",
                partial(_each_game, "pixels", "expert", "student"),
            )
        ],
    ),
    Target(
        "distill",
        "table3",
        "separability on pixel games",
        lambda request: runs.paired(
            pixel_separability, request, states=request.pick(40, 500, 4_900, 4_900)
        ),
        _separability_tables,
        claims=[
            Claim(
                "The student's features are better suited to linear classification",
                "section 4.2; the paper's students lead by 2 to 19 points",
                partial(_each_game, "all_features", "student", "expert"),
            )
        ],
    ),
    Target("distill", "table4", "hyperparameters", tables=_settings_tables),
]
