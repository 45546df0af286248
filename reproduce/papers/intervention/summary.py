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
    panels = {}
    for name in present("study", data):
        own = where(data, study=name)
        seeds = len(study.by_seed(own, "return", study.PLAIN, "test"))
        panels[f"{name} (seeds: {seeds})"] = own
    return study.picture(panels)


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
