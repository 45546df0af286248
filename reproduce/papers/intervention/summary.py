"""All the interventions in one picture."""

from collections.abc import Iterator

import pandas as pd
from matplotlib.figure import Figure

from reproduce.model.frames import present, where
from reproduce.model.request import Request
from reproduce.model.target import Need, Target
from reproduce.papers.intervention import pendulum, procgen, study

STUDIES = {
    "Pendulum students": pendulum.needs,
    "StarPilot students": procgen.STARPILOT_STUDENTS.needs,
    "CoinRun students": procgen.COINRUN_STUDENTS.needs,
    "PPO on StarPilot": procgen.ppo_needs,
}


def needs(request: Request) -> Iterator[Need]:
    for name, own in STUDIES.items():
        for need in own(request):
            yield Need(need.measurement, need.seeds, **need.labels, study=name)


def figure(data: pd.DataFrame) -> Figure:
    return study.picture({name: where(data, study=name) for name in present("study", data)})


TARGETS = [
    Target(
        "checks",
        "intervention",
        "all the interventions in one picture",
        needs,
        figure=figure,
        real_from="mini",
    )
]
