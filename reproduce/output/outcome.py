"""A target as far as its measurements exist: tables, figure, verdicts, and how they were made."""

import textwrap
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from reproduce.measures import integrity, store
from reproduce.model.claims import Claim, Verdict, judge
from reproduce.model.frames import where
from reproduce.model.request import Request
from reproduce.model.table import Table
from reproduce.model.target import Need, Target
from reproduce.output.files import write_result
from reproduce.output.gather import gather
from reproduce.output.provenance import resources
from reproduce.output.recorded import recorded_request
from reproduce.output.render import render
from reproduce.output.scope import reductions, scope
from reproduce.papers import blind_check, degenerate
from reproduce.papers.catalogue import TARGETS
from reproduce.runner.wanted import wanted_by


def some(names: Sequence[str], most: int = 8) -> str:
    """Their number and the first few; empty if there are none."""
    more = ", …" if names[most:] else ""
    return f"{len(names)} ({', '.join(names[:most])}{more})" if names else ""


def labelled(facts: Mapping[str, str]) -> list[str]:
    return [f"{name}: {value}." for name, value in facts.items() if value]


class Outcome:
    def __init__(self, target: Target, request: Request, results: Path) -> None:
        self.target, self.request = target, request
        self.is_small = target.is_small(request)
        self.needs, checks = wanted_by(target, request, results)
        self._own, checked = gather(self.needs, results), gather(checks, results)
        self.found, self.faults = self._own.found, self._own.faults + checked.faults
        self._unchecked = len(checks) - len(checked.found)
        made = self._own.made + checked.made
        self.mixed = integrity.mixed(made, results)
        self._one_step = degenerate.one_step_levels(self._own.data, made)
        self.data = degenerate.without_levels(self._own.data, self._one_step)
        scores = blind_check.versus_blind(degenerate.without_levels(checked.data, self._one_step))
        if self.found and len(scores):
            self.data = pd.concat([self.data, scores], ignore_index=True)

    @cached_property
    def blind_table(self) -> Table | None:
        return blind_check.table(self.data) if len(where(self.data, kind="versus_blind")) else None

    @cached_property
    def tables(self) -> list[Table]:
        own = list(self.target.tables(self.request, self.data)) if self.target.tables else []
        return [*own, self.blind_table] if self.blind_table else own

    @cached_property
    def verdicts(self) -> list[Verdict]:
        return [self._judge(claim) for claim in self.target.claims]

    @cached_property
    def recorded(self) -> "Outcome | None":
        """The recorded result that a run too short to test a claim is shown beside."""
        if not (self.target.beside_recorded and self.target.too_short(self.request)):
            return None
        request = recorded_request(self.target)
        return Outcome(self.target, request, store.RECORDED) if request else None

    @property
    def flaw(self) -> str | None:
        """Why its measurements are not all here and valid, if they are not."""
        if self.faults:
            return "some of what it rests on is damaged or stale"
        if self.mixed:
            return "its measurements mix two trainings of a run"
        if not self.found:
            return "not run"
        # Judging the runs that happened to finish would drop the ones that failed.
        return "some of its runs are missing" if len(self.found) < len(self.needs) else None

    def _judge(self, claim: Claim) -> Verdict:
        untested = self.flaw or self.target.too_short(self.request)
        verdict = judge(claim, self.data, untested, self.is_small)
        if verdict.word != "not tested" and degenerate.is_collapsed(self.data).any():
            without = judge(claim, degenerate.without_collapsed(self.data), None, self.is_small)
            if without.word != verdict.word:
                return judge(claim, self.data, "it would rest on agents stuck on one action")
        return verdict

    @cached_property
    def _whole(self) -> list[Need]:
        """What the claims ask for. Small agents are held to their scale's design."""
        return list(self.target.needs(Request(self.request.scale if self.is_small else "paper")))

    def scope(self) -> dict[str, str]:
        return scope(self.request.scale, self.needs, self._whole)

    def limits(self) -> dict[str, str]:
        """What keeps it from being a full test of its claims."""
        if reason := self.target.too_short(self.request):
            return {"Tests no claim": reason}
        reduced = reductions(self.needs, self._whole) if self.target.claims else []
        return {"Reduced to": "; ".join(reduced)} if reduced else {}

    def scope_table(self) -> Table:
        facts = self.scope() | self.limits() | resources(self._own)
        return Table("", list(facts), [list(facts.values())])

    def warnings(self) -> list[str]:
        """docs/verdicts.md#warnings says what each means, and what to do."""
        facts = {"Damaged or stale": ". ".join(self.faults[:5])}
        if self.faults[5:]:
            facts["Also damaged or stale"] = f"{len(self.faults) - 5} more"
        if missing := len(self.needs) - len(self.found):
            facts["Incomplete"] = f"{missing} of {len(self.needs)} measurements are left out"
        elif self._unchecked and not self.faults:
            facts["Not measured"] = "blind play"
        if self.mixed:
            facts["Mixed"] = f"two trainings of a run, in {some(self.mixed)}"
        if self.target.tables and len(where(self.data, stopped=True)):
            facts["Stopped in training"] = "training episodes are in no table or verdict"
        if len(where(self.data, of_training=True)):
            facts["Not played"] = "some Atari scores are of the last 100 training episodes"
        facts["Stuck on one action"] = some(degenerate.name_collapsed(self.data))
        facts["One-step levels, left out"] = some(self._one_step)
        return labelled(facts) if self.found or self.faults else []

    @property
    def notes(self) -> list[str]:
        """What goes with its tables, in every format."""
        if self.found or self.faults:
            return self.warnings() + labelled(self.scope() | self.limits() | resources(self._own))
        if self.needs:
            return ["Not run."]
        if any(self.target.needs(Request("paper", only_seeds=(1,)))):
            return [f"Not run: {self.request} has none of its games."]
        return []

    @property
    def has_figure(self) -> bool:
        return bool(self.target.figure) and not self.data.empty

    def figure(self) -> Figure | None:
        if not self.target.figure or self.data.empty:
            return None
        figure = self.target.figure(self.data)
        footer = textwrap.fill(" ".join(self.notes), int(figure.get_figwidth() * 17))
        figure.supxlabel(footer, fontsize=7, color="0.25")
        return figure

    def markdown(self) -> str:
        return render("result.md", outcome=self)

    def write(self, results: Path) -> list[Path]:
        stem = results / self.request.folder() / self.target.paper / self.target.name
        return write_result(stem, self.markdown(), self.tables, " ".join(self.notes), self.figure())


def recorded_outcomes(folder: Path = store.RECORDED) -> dict[str, Outcome]:
    return {
        target.key: Outcome(target, request, folder)
        for target in TARGETS
        if (request := recorded_request(target, folder))
    }
