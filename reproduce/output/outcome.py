"""A target as far as its measurements exist: tables, figure, verdicts, and how they were made."""

import textwrap
from functools import cached_property
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from reproduce.measures import integrity, logs, store
from reproduce.model.claims import Claim, Verdict, judge
from reproduce.model.frames import where
from reproduce.model.power import power
from reproduce.model.request import Request
from reproduce.model.target import Need, Target
from reproduce.output.files import write_result
from reproduce.output.gather import gather
from reproduce.output.provenance import provenance, some
from reproduce.output.recorded import recorded_request
from reproduce.output.scope import bullet, counted, reductions, scope, seed_counts
from reproduce.output.tables import as_markdown
from reproduce.papers import blind_check, degenerate
from reproduce.papers.catalogue import TARGETS
from reproduce.runner.wanted import wanted_by


def verdict_as_markdown(verdict: Verdict) -> str:
    claim = verdict.claim
    head = bullet(f"**{verdict.word}**{verdict.qualifier}: {claim.wording} ({claim.source})")
    details = filter(None, [*verdict.reasons, power(verdict.parts), verdict.hindsight])
    return "\n".join([head, *(bullet(detail, indent="  ") for detail in details)])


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
        self._unplayed = {job.after[0].name for job, _ in made if logs.scores_training(job)}
        self._one_step = degenerate.one_step_levels(self._own.data, made)
        self.data = degenerate.without_levels(self._own.data, self._one_step)
        standings = blind_check.standings(degenerate.without_levels(checked.data, self._one_step))
        if self.found and len(standings):
            self.data = pd.concat([self.data, standings], ignore_index=True)
        self.tables = list(target.tables(request, self.data)) if target.tables else []
        self.blind_table = None
        if len(where(self.data, kind="standing")):
            self.blind_table = blind_check.table(self.data)
            self.tables.append(self.blind_table)
        self.verdicts = [self._judge(claim) for claim in target.claims]
        self.finding = target.finding(self.data) if target.finding and self.is_sound else ""
        self.notes = self._notes()

    @property
    def seeds(self) -> int:
        return len({seed for need in self.needs for seed in need.seeds})

    @property
    def seeds_in_words(self) -> str:
        """Suites may differ, as in '3 to 5 seeds'."""
        fewest = min(seed_counts(self.needs).values(), default=0)
        return ("" if fewest == self.seeds else f"{fewest} to ") + counted(self.seeds, "seed")

    @property
    def is_sound(self) -> bool:
        return not self._flaw()

    @cached_property
    def recorded(self) -> "Outcome | None":
        """The recorded result that a run too short to test a claim is shown beside."""
        if not (self.target.beside_recorded and self.target.too_short(self.request)):
            return None
        request = recorded_request(self.target)
        return Outcome(self.target, request, store.RECORDED) if request else None

    @cached_property
    def _whole(self) -> list[Need]:
        """What the claims ask for. Small agents are held to their scale's design."""
        return list(self.target.needs(Request(self.request.scale if self.is_small else "paper")))

    def _flaw(self) -> str | None:
        if self.faults:
            return "some of what it rests on is damaged or stale"
        if self.mixed:
            return "its measurements mix two trainings of a run"
        if not self.found:
            return "not run"
        # Judging the runs that happened to finish would drop the ones that failed.
        return "some of its runs are missing" if len(self.found) < len(self.needs) else None

    def _judge(self, claim: Claim) -> Verdict:
        excuse = self._flaw() or self.target.too_short(self.request)
        verdict = judge(claim, self.data, excuse, self.is_small)
        if verdict.word == "not tested":
            return verdict
        if degenerate.is_collapsed(self.data).any():
            without = judge(claim, degenerate.without_collapsed(self.data), None, self.is_small)
            if without.word != verdict.word:
                return judge(claim, self.data, "it would rest on agents stuck on one action")
        return verdict._replace(qualifier=verdict.qualifier + self.shortfall())

    def shortfall(self) -> str:
        """What to add to a verdict that rests on less than the claim does."""
        reduced = reductions(self.needs, self._whole)
        return f" (with {'; '.join(reduced)})" if reduced else ""

    def scope(self) -> str:
        return scope(self.request.scale, self.needs, self._whole)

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
        if self._unplayed:
            warnings.append(
                "A final score is of the last 100 training episodes where a run was never stopped "
                f"and its weights are not here to be played: {some(sorted(self._unplayed))}."
            )
        if self.target.tables and len(where(self.data, stopped=True)):
            warnings.append(
                "Some runs were stopped in training, which cuts episodes short, so their training "
                "episodes are drawn but are in no table or verdict."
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
        return warnings

    def _caveats(self) -> list[str]:
        reason = self.target.too_short(self.request)
        return self.warnings() + ([f"{reason}, so this tests no claim."] if reason else [])

    def _notes(self) -> list[str]:
        if self.found or self.faults:
            return [*self._caveats(), self.scope(), *provenance(self._own)]
        if self.needs:
            return ["Not run."]
        if any(self.target.needs(Request("paper", only_seeds=(1,)))):
            return [f"Not run: {self.request} has none of its games."]
        return []

    def figure(self) -> Figure | None:
        if not self.target.figure or self.data.empty:
            return None
        figure = self.target.figure(self.data)
        footer = textwrap.fill(
            " ".join([self.scope(), *self._caveats()]), int(figure.get_figwidth() * 17)
        )
        figure.supxlabel(footer, fontsize=7, color="0.25")
        return figure

    def markdown(self) -> str:
        parts = [f"## {self.target.heading}", *map(as_markdown, self.tables)]
        parts += [textwrap.fill(note, 100) for note in self.notes]
        parts.append(f"`{self.target.command(self.request)}`")
        if self.recorded:
            parts.append(f"### Recorded, not from this run: {self.recorded.target.title}")
            parts += map(as_markdown, self.recorded.tables[:1])
            parts.append(textwrap.fill(" ".join(self.recorded.notes), 100))
        parts += map(verdict_as_markdown, (self.recorded or self).verdicts)
        return "\n\n".join(parts) + "\n"

    def write(self, results: Path) -> list[Path]:
        stem = results / self.request.folder() / self.target.paper / self.target.name
        return write_result(stem, self.markdown(), self.tables, " ".join(self.notes), self.figure())


def recorded_outcomes(folder: Path = store.RECORDED) -> dict[str, Outcome]:
    return {
        target.key: Outcome(target, request, folder)
        for target in TARGETS
        if (request := recorded_request(target, folder))
    }
