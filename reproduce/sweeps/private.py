"""The measurements that an export leaves out: those of the sweeps that it does not name."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from analysis.files import stop
from reproduce.measures import logs
from reproduce.measures.archive import Entry
from reproduce.model.jobs import Run, measurement_name
from reproduce.model.request import SCALES, Request
from reproduce.model.scripts import SCRIPTS
from reproduce.papers.catalogue import TARGETS
from reproduce.runner.wanted import in_turn
from reproduce.sweeps.tables import list_of_runs, listed_runs


def mark_file(run: str, results: Path) -> Path:
    return results / "sweeps" / ".runs" / run


def mark_as_swept(runs: Iterable[Run], results: Path) -> None:
    """Before they train, since a sweep that is killed lists no runs."""
    for run in runs:
        (file := mark_file(run.name, results)).parent.mkdir(parents=True, exist_ok=True)
        file.touch()


def is_swept(run: str, results: Path) -> bool:
    """A sweep that was imported has no marks, but only sweeps take pooled curves."""
    curves = measurement_name(logs.pooled_curves.__name__, [run], {})
    return (
        mark_file(run, results).exists() or (results / "measurements" / f"{curves}.json").exists()
    )


def of_other_sweeps(entries: dict[str, Entry], sweeps: Sequence[str], results: Path) -> set[str]:
    """What a paper needs as well is not private."""
    named, private, maybe_shared = set[str](), set(), set()
    for sweep in sweeps:
        if not (listing := list_of_runs(sweep, results)).exists():
            stop(f"{results} has no sweep named {sweep}")
        named |= listed_runs(listing)
    for name, entry in entries.items():
        for run in entry.about["runs"].keys() - named:
            script = SCRIPTS.get(entry.about["runs"][run]["algorithm"])
            if not script or script.domain == "gymnasium":
                private.add(name)
            elif is_swept(run, results):
                maybe_shared.add(name)
    for scale in SCALES if maybe_shared else ():
        maybe_shared -= {job.name for job in in_turn(TARGETS, Request(scale), results)}
    return private | maybe_shared
