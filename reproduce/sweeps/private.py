"""The measurements that an export leaves out: those of the sweeps that it does not name."""

from collections.abc import Sequence
from pathlib import Path

from analysis.files import stop
from reproduce.measures.archive import Entry
from reproduce.model.request import SCALES, Request
from reproduce.model.scripts import SCRIPTS
from reproduce.papers.catalogue import TARGETS
from reproduce.runner.wanted import in_turn
from reproduce.sweeps.tables import list_of_runs, listed_runs

# The measurements that mark a run as a sweep's. The second is there even if the sweep was killed.
SWEEPS_KINDS = ("pooled_curves-", "feature_statistics-")


def of_other_sweeps(entries: dict[str, Entry], sweeps: Sequence[str], results: Path) -> set[str]:
    """What a paper needs as well is not private."""
    named, private, maybe_shared = set[str](), set(), set()
    for sweep in sweeps:
        if not (listing := list_of_runs(sweep, results)).exists():
            stop(f"{results} has no sweep named {sweep}")
        named |= listed_runs(listing)
    swept = set[str]()
    for name, entry in entries.items():
        if name.startswith(SWEEPS_KINDS):
            swept |= entry.about["runs"].keys()
    for name, entry in entries.items():
        for run in entry.about["runs"].keys() - named:
            script = SCRIPTS.get(entry.about["runs"][run]["algorithm"])
            if not script or script.domain == "gymnasium":
                private.add(name)
            elif run in swept:
                maybe_shared.add(name)
    for scale in SCALES if maybe_shared else ():
        maybe_shared -= {job.name for job in in_turn(TARGETS, Request(scale), results)}
    return private | maybe_shared
