"""A target as far as its measurements exist: tables, figure, verdicts, and how they were made."""

import textwrap
from functools import cached_property, partial
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from reproduce.measures import lineage, store
from reproduce.model.claims import Claim, Verdict, judge
from reproduce.model.frames import where
from reproduce.model.power import power
from reproduce.model.request import Request
from reproduce.model.table import Table
from reproduce.model.target import Need, Target
from reproduce.output.files import write_result
from reproduce.output.gather import gather
from reproduce.output.provenance import provenance, resumed, some
from reproduce.output.recorded import recorded_request
from reproduce.output.scope import reductions, scope, seed_counts
from reproduce.output.tables import as_markdown
from reproduce.papers import blind_check, degenerate
from reproduce.runner.wanted import wanted_by


def verdict_as_markdown(verdict: Verdict) -> str:
    wrap = partial(textwrap.fill, width=100, subsequent_indent="    ")
    head = f"- **{verdict.word}**{verdict.qualifier}: {verdict.claim.wording}"
    lines = [textwrap.fill(f"{head} ({verdict.claim.source})", 100, subsequent_indent="  ")]
    details = filter(None, [*verdict.reasons, power(verdict.parts), verdict.hindsight])
    return "\n".join([*lines, *(wrap(f"  - {detail}") for detail in details)])


class Outcome:
    def __init__(self, target: Target, request: Request, results: Path) -> None:
        self.target, self.request = target, request
        self.study = target.study_for(request)
        self.needs, checks = wanted_by(target, request, results)
        self._own, checked = gather(self.needs, results), gather(checks, results)
        self.found, self.faults = self._own.found, self._own.faults + checked.faults
        self._unchecked = len(checks) - len(checked.found)
        made = self._own.made + checked.made
        self.mixed = lineage.mixed(made, results)
        self._one_step = degenerate.one_step_levels(self._own.data, made)
        self.data = degenerate.without_levels(self._own.data, self._one_step)
        standings = blind_check.standings(degenerate.without_levels(checked.data, self._one_step))
        if self.found and len(standings):
            self.data = pd.concat([self.data, standings], ignore_index=True)
        self.recorded = self._recorded_study()
        self.tables = self._tables(results == store.RECORDED)
        self.verdicts = [self._judge(claim) for claim in (self.study or target).claims]
        complete = self.found and len(self.found) == len(self.needs) and not self.mixed
        self.finding = self.study.finding(self.data) if self.study and complete else ""
        self.notes = self._notes() if self.found or self.faults else ["Not run."] * bool(self.needs)
        if not target.covers(request):
            self.notes = [f"SCALE={request.scale} does not cover this target."]

    def _recorded_study(self) -> "Outcome | None":
        """What a small study at the default scale is shown beside."""
        if not self.study or self.request.scale == "mini":
            return None
        kept = recorded_request(self.target)
        return Outcome(self.target, kept, store.RECORDED) if kept and kept.scale == "mini" else None

    def _tables(self, is_recorded: bool) -> list[Table]:
        if self.study:
            sources = [self.data.assign(source="recorded" if is_recorded else "this run")]
            if self.recorded:
                sources.append(self.recorded.data.assign(source="recorded"))
            return list(self.study.tables(self.request, pd.concat(sources, ignore_index=True)))
        tables = list[Table]()
        if self.target.tables and self.target.covers(self.request):
            tables += self.target.tables(self.request, self.data)
        if len(where(self.data, kind="standing")):
            tables.append(blind_check.table(self.data))
        return tables

    def _judge(self, claim: Claim) -> Verdict:
        verdict = judge(claim, self.data, self._excuse())
        if verdict.word != "not tested" and degenerate.is_collapsed(self.data).any():
            without = judge(claim, degenerate.without_collapsed(self.data), None)
            if without.word != verdict.word:
                return judge(claim, self.data, "it would rest on agents stuck on one action")
        if self.study and verdict.word == "contradicted":
            # These are not the paper's agents, so they cannot contradict it.
            against = " (small-scale evidence points the other way)"
            return verdict._replace(word="inconclusive", qualifier=against)
        return verdict._replace(qualifier=self.qualify(verdict.word))

    def not_the_design(self) -> str | None:
        return self.target.not_the_design(self.request)

    def _excuse(self) -> str | None:
        if self.faults:
            return "some of what it rests on is damaged or stale"
        if self.mixed:
            return "its measurements mix two trainings of a run"
        if len(self.found) < len(self.needs):
            # Judging the runs that happened to finish would drop the ones that failed.
            return "some of its runs are missing" if self.found else "not run"
        return (
            (self.target.too_short(self.request) or self.not_the_design())
            if self.found
            else "not run"
        )

    def qualify(self, word: str) -> str:
        """What to add to a verdict that rests on less than the paper's claim does."""
        if self.study and word != "not tested":
            return " (small-scale evidence)"
        reduced = reductions(self.needs, self._paper_needs) if word != "not tested" else []
        return f" (with {'; '.join(reduced)})" if reduced else ""

    @cached_property
    def _paper_needs(self) -> list[Need]:
        return list(self.target.needs(Request("paper")))

    def scope(self) -> str:
        full = seed_counts(self._paper_needs)
        if self.study:
            full = {"easy": self.study.seeds} if self.request.scale == "mini" else {}
        return scope(self.request.scale, self.needs, full, small=bool(self.study))

    def warnings(self) -> list[str]:
        warnings = [f"Unsound: {fault}." for fault in self.faults[:5]]
        if self.faults[5:]:
            warnings.append(f"So are {len(self.faults) - 5} more.")
        if missing := len(self.needs) - len(self.found):
            warnings.append(
                f"Incomplete: {missing} of {len(self.needs)} measurements are missing or "
                "unsound, and averages leave them out."
            )
        if self._unchecked and not missing and not self.faults:
            warnings.append("Blind play has not been measured: run the command below.")
        if self.mixed:
            warnings.append(
                f"Mixed: these measurements rest on two trainings of {some(self.mixed)}. Restore "
                "the first, or delete the students that it taught and the measurements whose JSON "
                "file names any of them."
            )
        if collapsed := degenerate.name_collapsed(self.data):
            warnings.append(
                f"Stuck on one action, and so separable whatever their features: {len(collapsed)} "
                f"({some(collapsed)}). They are kept in the means, and a verdict stands only if it "
                "is the same without them."
            )
        if self._one_step:
            warnings.append(
                f"Levels that end on their first step, and are left out: {len(self._one_step)} "
                f"({some(self._one_step)})."
            )
        warnings += resumed(self._own)
        if reason := self.target.too_short(self.request):
            warnings.append(f"{reason}: a run this short checks the pipeline and tests no claim.")
        elif reason := self.not_the_design():
            warnings.append(f"This tests no claim: {reason}.")
        return warnings

    def _notes(self) -> list[str]:
        notes = [*self.warnings(), self.scope()]
        if (
            self.target.too_short(self.request)
            and self.target.real_from == "core"
            and not self.study
        ):
            notes.insert(
                -1,
                "For evidence on a laptop, run make reproduce-table1 PAPER=distill. The cheapest "
                "real test of this target is SCALE=core.",
            )
        return notes + provenance(self._own)

    def _recorded_notes(self) -> list[str]:
        return ["The recorded result:", *self.recorded.notes] if self.recorded else []

    def figure(self) -> Figure | None:
        draw = (self.study or self.target).figure
        if not draw or self.data.empty:
            return None
        figure = draw(self.data)
        footer = textwrap.fill(
            " ".join([self.scope(), *self.warnings()]), int(figure.get_figwidth() * 17)
        )
        figure.supxlabel(footer, fontsize=7, color="0.25")
        return figure

    def markdown(self) -> str:
        parts = [f"## {self.target.heading}", *map(as_markdown, self.tables)]
        parts += [textwrap.fill(note, 100) for note in self.notes]
        if self.recorded:
            parts.append(textwrap.fill(" ".join(self._recorded_notes()), 100))
        judged = self.recorded or self
        # The notes have already said why a small study that is not the design tests no claim.
        verdicts = [] if judged.not_the_design() else judged.verdicts
        parts += map(verdict_as_markdown, verdicts)
        return "\n\n".join([*parts, f"`{self.target.command(self.request)}`"]) + "\n"

    def write(self, results: Path) -> list[Path]:
        stem = results / self.request.folder() / self.target.paper / self.target.name
        notes = " ".join(self.notes + self._recorded_notes())
        return write_result(stem, self.markdown(), self.tables, notes, self.figure())
