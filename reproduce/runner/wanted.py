"""The measurements that a request takes of some targets, given what a results folder holds."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from reproduce.measures.integrity import fault, has_its_runs
from reproduce.migrations.atari_scores import stored_instead
from reproduce.migrations.measurements import migrate
from reproduce.model.jobs import Job, Measurement, in_order
from reproduce.model.request import Request
from reproduce.model.target import Need, Target
from reproduce.papers import blind_check
from reproduce.runner.precision import settle

NOWHERE = Path(os.devnull)


class Wanted(NamedTuple):
    needs: list[Need]  # What the target declares.
    checks: list[Need]  # What sets its pixel agents beside blind play.

    @property
    def measurements(self) -> list[Measurement]:
        return [need.measurement for need in self.needs + self.checks]


def wanted_by(target: Target, request: Request, results: Path = NOWHERE) -> Wanted:
    migrate(results)
    needs, checks = list(target.needs(request)), []
    jobs = [
        need.measurement.as_recorded if request.recorded else need.measurement for need in needs
    ]
    for need, job in zip(needs, settle(jobs, request, results), strict=True):
        need.measurement = job
    uses_blind_play = target.tables or target.claims or target.draws_blind_play
    if uses_blind_play and not target.measures_blind_play:
        checks = list(blind_check.checks(needs, request))
    for need in needs + checks:
        need.measurement = stored_instead(need.measurement, results)
    return Wanted(needs, checks)


def in_turn(targets: list[Target], request: Request, results: Path = NOWHERE) -> list[Measurement]:
    """Seed by seed and then as declared, so that whole comparisons finish first."""
    needs = []
    for target in targets:
        own = wanted_by(target, request, results)
        needs += own.needs + own.checks
    return [need.measurement for need in sorted(needs, key=lambda need: need.seeds[0])]


def to_remake(wanted: Sequence[Measurement], results: Path) -> list[Measurement]:
    """Those that are damaged or stale, and can be made again without training."""
    made = {job.name: job for job in wanted if job.done_file(results).exists()}
    return [job for job in made.values() if has_its_runs(job, results) and fault(job, results)]


def left_to_do(wanted: Sequence[Measurement], results: Path) -> list[Job]:
    again = {job.name for job in to_remake(wanted, results)}
    return in_order(wanted, lambda job: job.name in again or not job.done_file(results).exists())
