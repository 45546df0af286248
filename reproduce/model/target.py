"""A table or figure: the measurements that it needs, how it is drawn, and what it tests."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from reproduce.model.claims import Claim
from reproduce.model.jobs import Measurement, Run, in_order
from reproduce.model.request import SCALES, Request
from reproduce.model.table import Table

PAPERS = {
    "distill": "Distillation paper",
    "cssc": "CSSC paper",
    "checks": "Checks of this code",
}


class Need:
    """A measurement, the seeds that are wanted of it, and labels that become columns."""

    def __init__(self, measurement: Measurement, seeds: Sequence[int], **labels: Any) -> None:
        self.measurement, self.seeds, self.labels = measurement, seeds, labels


def runs_of(needs: Iterable[Need]) -> list[Run]:
    """Each once, with the experts of any student."""
    return [job for job in in_order(need.measurement for need in needs) if isinstance(job, Run)]


@dataclass(frozen=True)
class Target:
    """`tables` and `figure` get the measurements that exist, as one frame with a `kind` column."""

    paper: str
    name: str
    title: str
    needs: Callable[[Request], Iterable[Need]] = lambda request: ()
    tables: Callable[[Request, pd.DataFrame], Sequence[Table]] | None = None
    figure: Callable[[pd.DataFrame], Figure] | None = None
    claims: Sequence[Claim] = ()
    real_from: str = "core"  # The smallest scale whose runs are long enough to test its claims.
    # The scales at which smaller agents than the paper's test them. Those cannot contradict it.
    small_at: Sequence[str] = ()
    beside_recorded: bool = False  # A short run is shown with its recording.
    measures_blind_play: bool = False  # Otherwise that is added to its needs and its tables.
    draws_blind_play: bool = False  # A figure with no table or claim gets it only then.

    def is_small(self, request: Request) -> bool:
        return request.scale in self.small_at

    def too_short(self, request: Request) -> str | None:
        """Why these runs are too short to test a claim, if they are."""
        if request.budget < 1:
            return "BUDGET cuts the runs short"
        below = SCALES.index(request.scale) < SCALES.index(self.real_from)
        if below and not self.is_small(request):
            return f"SCALE={request.scale} cuts the runs short"
        return None

    @property
    def key(self) -> str:
        return f"{self.paper}/{self.name}"

    @property
    def label(self) -> str:
        kind = self.name.rstrip("0123456789")
        return f"{kind.capitalize()} {self.name.removeprefix(kind)}".strip()

    @property
    def heading(self) -> str:
        return f"{PAPERS[self.paper]}, {self.label}: {self.title}"

    def command(self, request: Request) -> str:
        return f"make reproduce-{self.name} PAPER={self.paper} {request}"
