"""A table or figure: the measurements that it needs, how it is drawn, and what it tests."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from reproduce._claims import Claim
from reproduce._jobs import Measurement
from reproduce._request import Request
from reproduce._tables import Table

PAPERS = {
    "distill": "Distillation paper",
    "cssc": "CSSC paper",
    "checks": "Checks of this code",
}


class Need:
    """A measurement, the seeds that are wanted of it, and labels that become columns."""

    def __init__(self, measurement: Measurement, seeds: Sequence[int], **labels: Any) -> None:
        self.measurement, self.seeds, self.labels = measurement, seeds, labels


@dataclass(frozen=True)
class Target:
    """`tables` and `figure` get the measurements that exist, as one frame with a `kind` column."""

    paper: str
    name: str
    title: str
    needs: Callable[[Request], Iterable[Need]] = lambda request: ()
    tables: Callable[[Request, pd.DataFrame], Sequence[Table]] = lambda request, data: ()
    figure: Callable[[pd.DataFrame], Figure] | None = None
    claims: Sequence[Claim] = ()
    real_from: str = "core"  # The smallest scale whose runs are long enough to test its claims.

    @property
    def label(self) -> str:
        kind = self.name.rstrip("0123456789")
        return f"{kind.capitalize()} {self.name.removeprefix(kind)}".strip()

    @property
    def heading(self) -> str:
        return f"{PAPERS[self.paper]}, {self.label}: {self.title}"

    def command(self, request: Request) -> str:
        variables = (f"{name}={value}" for name, value in request.variables().items())
        return " ".join([f"make reproduce-{self.name} PAPER={self.paper}", *variables])
