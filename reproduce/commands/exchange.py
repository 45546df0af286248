"""`reproduce export` and `import`: a results folder's measurements as one file of gzipped JSON."""

import gzip
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from analysis.files import FORMAT_VERSION, read_file, read_json, stop, warn, write_atomically
from reproduce.commands.options import RESULTS, Results, make_writable, stop_for
from reproduce.commands.sweep import listed_runs, stem_of
from reproduce.measures import logs, store
from reproduce.measures.integrity import is_record
from reproduce.measures.runs import same_training, weights_digest
from reproduce.migrations.measurements import migrate
from reproduce.model.jobs import measurement_name
from reproduce.model.request import SCALES, Request
from reproduce.model.scripts import SCRIPTS
from reproduce.papers.catalogue import TARGETS
from reproduce.runner.wanted import in_turn

MOST_BYTES = 2**30  # Unpacked.
NAME = re.compile(r"[a-z_]{1,60}-[0-9a-f]{10}")
RUN_NAME = re.compile(r"\w[\w-]{0,200}")


class Entry(NamedTuple):
    about: dict[str, Any]
    csv: str

    def is_whole(self) -> bool:
        if not is_record(self.about) or not isinstance(self.csv, str):
            return False
        if not all(map(RUN_NAME.fullmatch, self.about["runs"])):  # They become paths.
            return False
        digest = store.text_digest(self.csv)
        known = self.about.get("format_version") == FORMAT_VERSION
        return known and self.about.get("sha256", digest) == digest


def held(results: Path) -> Iterator[tuple[str, Entry | None]]:
    """Each measurement in the folder by name, with None if it is damaged."""
    for mark in sorted(results.glob("measurements/*.json")):
        if not NAME.fullmatch(mark.stem):
            warn(f"{mark} is left out: it has no measurement's name, and may be a copy")
            continue
        try:
            entry = Entry(json.loads(mark.read_bytes()), store.csv_text(mark))
            yield mark.stem, entry if entry.is_whole() else None
        except (OSError, ValueError):
            yield mark.stem, None


def of_other_sweeps(entries: dict[str, Entry], named: set[str], results: Path) -> set[str]:
    """The measurements of sweeps' runs, less those of `named` runs and those that a paper needs."""
    private, maybe_shared = set(), set()
    for name, entry in entries.items():
        for run in entry.about["runs"].keys() - named:
            script = SCRIPTS.get(entry.about["runs"][run]["algorithm"])
            curves = measurement_name(logs.pooled_curves.__name__, [run], {})
            if not script or script.world == "gymnasium":
                private.add(name)
            elif (results / "measurements" / f"{curves}.json").exists():  # Only sweeps take these.
                maybe_shared.add(name)
    for scale in SCALES if maybe_shared else ():
        maybe_shared -= {job.name for job in in_turn(TARGETS, Request(scale), results)}
    return private | maybe_shared


def export(file: Path, /, results: Results = RESULTS, sweeps: tuple[str, ...] = ()) -> None:
    """Pack the measurements behind the papers' tables and figures into one file.

    Args:
        file: the file to write, such as lab.json.gz
        sweeps: the names of sweeps to include. Their settings go with them, such as --env-kwargs
    """
    file, named = file.expanduser(), set[str]()
    for sweep in sweeps:
        if not stem_of(sweep, results).with_suffix(".runs.csv").exists():
            stop(f"{results} has no sweep named {sweep}")
        named |= listed_runs(stem_of(sweep, results))
    migrate(results)
    entries = dict(held(results))
    whole = {name: entry for name, entry in entries.items() if entry}
    private = of_other_sweeps(whole, named, results)
    packed = {name: entry._asdict() for name, entry in whole.items() if name not in private}
    if not packed:
        stop(f"{results} has no measurements of the papers; --sweeps NAME exports a sweep")
    if file.exists():
        read_file(file, unpack)  # Nothing but an earlier export is written over.
    content = json.dumps({"format_version": FORMAT_VERSION, "measurements": packed}).encode()
    if len(content) > MOST_BYTES:
        stop(f"these measurements exceed an export's limit of {MOST_BYTES:,} bytes")
    file.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(file, lambda path: path.write_bytes(gzip.compress(content, mtime=0)))
    print(f"{len(packed):,} measurements are in {file} ({file.stat().st_size / 1e6:.2f} MB)")
    if private:
        print(f"{len(private):,} of sweeps are left out; --sweeps NAME includes a sweep")
    stop_for([f"{name} is damaged, and was left out" for name in entries if name not in whole])


def each_name_once(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    content = {}
    for name, value in pairs:
        if name in content:
            raise ValueError(f"it holds {name[:80]!r} twice")
        content[name] = value
    return content


def unpack(file: Path) -> dict[str, Entry]:
    with gzip.open(file) as packed:
        packed.seek(MOST_BYTES)  # This keeps nothing of what it passes.
        if packed.read(1):
            raise ValueError(f"it unpacks to more than the limit of {MOST_BYTES:,} bytes")
        packed.seek(0)
        try:
            content = json.load(packed, object_pairs_hook=each_name_once)
        except MemoryError:
            raise ValueError("there is not enough memory to unpack it") from None
    if (found := content["format_version"]) != FORMAT_VERSION:
        raise ValueError(f"it has format version {found}; this release reads {FORMAT_VERSION}")
    return {name: Entry(**entry) for name, entry in content["measurements"].items()}


def read_export(file: Path) -> dict[str, Entry]:
    entries = {}
    for name, entry in read_file(file, unpack).items():
        if "/" in name or not entry.is_whole():
            stop(f"{file} is left as it is, and none of it was used: {name[:80]!r} is damaged")
        if NAME.fullmatch(name):
            entries[name] = entry
        else:
            warn(f"{name[:80]!r} in {file} is left out: it is no measurement's name")
    return entries


def other_trainings(incoming: dict[str, Entry], own: list[Entry], results: Path) -> dict[str, Any]:
    """The incoming runs, by name, that this folder knows from another training."""
    known = {name: run for entry in own for name, run in entry.about["runs"].items()}
    others = {}
    for entry in incoming.values():
        for name, run in entry.about["runs"].items():
            result = results / "runs" / name / "result.json"
            here = read_json(result) if result.exists() else known.get(name, run)
            if not same_training(here, run):
                others[name] = run
    return others


def conflict(entry: Entry, own: Entry | None, others: dict[str, Any]) -> str | None:
    teachers = {weights_digest(run): other for other, run in others.items()}
    for run, described in entry.about["runs"].items():
        if run in others:
            return f"it is of another training of {run}"
        for digest in described["settings"].get("experts", ()):
            if digest in teachers:
                return f"its student learnt from another training of {teachers[digest]}"
    if own and own.csv != entry.csv:
        return "its numbers differ from this folder's"
    return None


def add(file: Path, incoming: dict[str, Entry], results: Path) -> list[str]:
    """Add what is new. Returns a message for each conflict, in which the folder's own is kept."""
    own = {name: entry for name, entry in held(results) if entry}
    others, added, conflicts = other_trainings(incoming, list(own.values()), results), 0, []
    for name, entry in incoming.items():
        if reason := conflict(entry, own.get(name), others):
            conflicts.append(f"{name} in {file.name} was not imported: {reason}")
        elif name not in own:
            mark = results / "measurements" / f"{name}.json"
            store.set_aside(mark)
            store.write(mark, entry.csv, entry.about)
            added += 1
    known = len(incoming) - added - len(conflicts)
    counts = f"{added:,} measurements added, {known:,} already here, {len(conflicts):,} in conflict"
    print(f"{file}: {counts}")
    return conflicts


def import_(files: tuple[Path, ...], /, results: Results = RESULTS) -> None:
    """Add the measurements of exported files to a results folder.

    Args:
        files: what `reproduce export` wrote
    """
    if not files:
        stop("import needs a file: reproduce import lab.json.gz")
    exports = [(file, read_export(file.expanduser())) for file in files]
    make_writable(results)
    with store.locked(results):
        conflicts = [each for file, entries in exports for each in add(file, entries, results)]
        migrate(results)
    stop_for(conflicts)
