"""The paper did not run this. Is it imitating that changes a student, or having many games?

A second student learns one Atari game alone, from the same expert and with as many updates on it.
"""

from collections.abc import Iterator
from functools import partial

import pandas as pd

from algos import distill_amn
from reproduce.model.claims import Claim, Comparison
from reproduce.model.frames import per, where
from reproduce.model.jobs import Run
from reproduce.model.request import Request, game_name
from reproduce.model.table import Table, ours
from reproduce.model.target import Need
from reproduce.papers import blind_check
from reproduce.papers.distill import imitation
from reproduce.papers.distill import pixel_runs as runs
from reproduce.papers.distill.pixel_tables import saliency_need, separability_need

ENV_ID = "Breakout-v5"
GAME = game_name(ENV_ID)
EXPERT, ALONE, MANY = "expert", "single-game student", "multi-game student"
MEASURES = {"salient pixels": "pixels", "scaled sum": "scaled_sum"}
MEASURES |= {"separability (%)": "all_features", "commonest action (%)": "majority"}


def alone(student: Run, expert: Run) -> Run:
    """`student`, with this expert only. Steps count for each task, and the replay is shared out."""
    share = student.args.buffer_size // len(student.after)
    return Run.of(distill_amn.Args, (expert,), **student.stated | {"buffer_size": share})


def labelled(need: Need, arm: str) -> Need:
    return Need(need.measurement, need.seeds, **need.labels | {"arm": arm})


def needs(request: Request) -> Iterator[Need]:
    for expert, many in runs.pairs(request):
        if expert.env_id != ENV_ID or len(many.after) == 1:
            continue
        for arm, student in ((MANY, many), (ALONE, alone(many, expert))):
            own = [need(request, expert, student) for need in (saliency_need, separability_need)]
            yield from (labelled(need, arm) for need in own)
            # The usual check would give both students one name, and add the other games.
            for check in blind_check.checks(own, request):
                if check.measurement.after == (student,):
                    yield labelled(check, arm)
                elif arm == ALONE:
                    yield check


def with_blind_play(data: pd.DataFrame) -> pd.DataFrame:
    return pd.concat([data, blind_check.versus_blind(data)], ignore_index=True)


def measured(data: pd.DataFrame, arm: str) -> pd.DataFrame:
    """Each student is measured together with the expert, whose rows are taken once."""
    if arm == EXPERT:
        return where(data, network="expert", arm=MANY)
    return where(data, network="student", arm=arm)


def tables(request: Request, data: pd.DataFrame) -> list[Table]:
    data, rows = with_blind_play(data), list[list[object]]()
    for arm in (EXPERT, ALONE, MANY):
        own = measured(data, arm)
        imitates = ["", ""] if arm == EXPERT else imitation.cells(data, GAME, own, arm)
        cells = [ours(per("seed", column, own)) for column in MEASURES.values()]
        rows.append([arm, *cells, *imitates, blind_check.label(runs.why_untested(data, GAME, arm))])
    table = Table(
        f"On {GAME}: an expert, a student of that game alone, and the student of all the Atari "
        "games, which has as many updates on it. Mean [95% interval over seeds].",
        ["network", *MEASURES, *imitation.COLUMNS, "blind play"],
        rows,
        [0, 0, 0, 1, 1, 0, 0, 0],
        imitation.LEGEND,
    )
    return [table, blind_check.table(data)] if len(where(data, kind="versus_blind")) else [table]


def exceeds(higher: str, lower: str, column: str, data: pd.DataFrame) -> list[Comparison]:
    one, other = (per("seed", column, measured(data, arm)) for arm in (higher, lower))
    reason = runs.why_untested(with_blind_play(data), GAME, EXPERT, higher, lower)
    return [Comparison(f"{higher} minus {lower}", one, other, untested=reason)]


CLAIMS = [
    Claim(wording, "our question", partial(exceeds, higher, lower, column))
    for wording, higher, lower, column in [
        ("Imitating one game lowers the count of salient pixels", EXPERT, ALONE, "pixels"),
        ("Having more games lowers a student's count of salient pixels", ALONE, MANY, "pixels"),
        ("Imitating one game raises separability", ALONE, EXPERT, "all_features"),
        ("Having more games raises a student's separability", MANY, ALONE, "all_features"),
    ]
]

TARGETS = [
    runs.target(
        "controls-single",
        "imitation, or many games?",
        needs,
        tables,
        claims=CLAIMS,
        measures_blind_play=True,
    )
]
