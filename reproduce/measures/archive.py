"""An archive of measurements: gzipped JSON that holds each one's two files under its name."""

import gzip
import json
import re
from pathlib import Path
from typing import Any, NamedTuple

from analysis.files import FORMAT_VERSION, read_file, read_json, stop, write_atomically
from reproduce.measures import store
from reproduce.measures.integrity import is_record
from reproduce.measures.runs import same_training, weights_digest

MOST_BYTES = 2**30  # Uncompressed.
NAME = re.compile(r"[a-z_]{1,60}-[0-9a-f]{10}")  # Anything else is a stray copy, and is skipped.
RUN_NAME = re.compile(r"\w[\w-]{0,200}")


class Entry(NamedTuple):
    about: dict[str, Any]
    csv: str

    def is_whole(self) -> bool:
        if not is_record(self.about) or self.about["format_version"] != FORMAT_VERSION:
            return False
        if not isinstance(self.csv, str) or not all(map(RUN_NAME.fullmatch, self.about["runs"])):
            return False
        digest = store.text_digest(self.csv)
        return bool(self.about.get("sha256", digest) == digest)


def read_folder(results: Path) -> tuple[dict[str, Entry], list[str]]:
    """Its whole measurements, and the names of the damaged ones."""
    entries, damaged = {}, []
    for path in sorted(x for x in results.glob("measurements/*.json") if NAME.fullmatch(x.stem)):
        try:
            entry = Entry(json.loads(path.read_bytes()), store.csv_text(path))
        except (OSError, ValueError):
            entry = Entry({}, "")
        if entry.is_whole():
            entries[path.stem] = entry
        else:
            damaged.append(path.stem)
    return entries, damaged


def write(file: Path, entries: dict[str, Entry]) -> None:
    measurements = {name: entry._asdict() for name, entry in entries.items()}
    content = json.dumps({"format_version": FORMAT_VERSION, "measurements": measurements}).encode()
    if len(content) > MOST_BYTES:
        stop(f"these measurements exceed an export's limit of {MOST_BYTES:,} bytes")
    compressed = gzip.compress(content, mtime=0)
    if file.exists() and read_file(file, Path.read_bytes) != compressed:
        stop(f"{file} exists, and is left as it is: choose another name, or delete it")
    file.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(file, lambda path: path.write_bytes(compressed))


def decompress(file: Path) -> dict[str, Entry]:
    with gzip.open(file) as stream:
        stream.seek(MOST_BYTES)  # This keeps nothing of what it passes.
        if stream.read(1):
            raise ValueError(f"it holds more than the limit of {MOST_BYTES:,} bytes")
        stream.seek(0)
        content = json.load(stream)
    if (found := content["format_version"]) != FORMAT_VERSION:
        raise ValueError(f"it has format version {found}; this release reads {FORMAT_VERSION}")
    return {name: Entry(**entry) for name, entry in content["measurements"].items()}


def read(file: Path) -> dict[str, Entry]:
    entries = read_file(file, decompress)
    for name, entry in entries.items():
        if "/" in name or not entry.is_whole():
            stop(f"{file} is left as it is, and none of it was used: {name[:80]!r} is damaged")
    return {name: entry for name, entry in entries.items() if NAME.fullmatch(name)}


def other_trainings(runs: dict[str, Any], own: dict[str, Entry], results: Path) -> set[str]:
    """Those of `runs` that this folder knows from another training, and their students."""
    known = {name: run for entry in own.values() for name, run in entry.about["runs"].items()}
    for name in runs:
        if (result := results / "runs" / name / "result.json").exists():
            known[name] = read_json(result)
    others = {name for name in runs if not same_training(known.get(name, runs[name]), runs[name])}
    weights = {weights_digest(runs[name]) for name in others}
    return others | {
        x for x in runs if weights.intersection(runs[x]["settings"].get("experts", ()))
    }


def add(entries: dict[str, Entry], results: Path) -> list[str]:
    """Add what is new. Returns a message for each conflict, in which the folder's own is kept."""
    own, conflicts = read_folder(results)[0], []
    runs = {name: run for entry in entries.values() for name, run in entry.about["runs"].items()}
    others = other_trainings(runs, own, results)
    for name, entry in entries.items():
        if clashing := others.intersection(entry.about["runs"]):
            conflicts.append(f"{name} is left out: it rests on another training of {min(clashing)}")
        elif name not in own:
            store.set_aside(path := results / "measurements" / f"{name}.json")  # A damaged one.
            store.write(path, entry.csv, entry.about)
        elif own[name].csv != entry.csv:
            conflicts.append(f"{name} is left out: its numbers differ from this folder's")
    return conflicts
