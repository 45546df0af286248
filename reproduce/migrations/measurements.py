"""Opens the measurements that release a54cebb made of a student together with all of its experts.

Each becomes those that the tables take now: one for each expert with its student, or for each run.
No number changes, and no run is needed.
"""

import io
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import pandas as pd

from analysis.files import FORMAT_VERSION, stop, warn
from reproduce.measures import store
from reproduce.model.jobs import short_digest

# The runs that a new measurement is of, its options and its rows.
Part = tuple[list[str], dict[str, Any], pd.DataFrame]
Experts = dict[int, str]  # By level, in order.


def split_saliency(
    table: pd.DataFrame, options: dict[str, Any], student: str, experts: Experts
) -> Iterator[Part]:
    for level, rows in table.groupby("level"):
        yield [experts[level], student], options, rows.drop(columns="level")


def split_separability(
    table: pd.DataFrame, options: dict[str, Any], student: str, experts: Experts
) -> Iterator[Part]:
    """The old rows cross the `network` whose features are used with the one whose actions are."""
    for level, rows in table.groupby("level"):
        crossed, new = rows.set_index(["labels", "network"]), []
        for network, other in (("expert", "student"), ("student", "expert")):
            own = crossed.loc[network]
            row = own.loc[network, ["dim3", "all_features", "majority", "states"]].to_dict()
            for name, source in (("other", other), ("untrained", "untrained"), ("input", "pixels")):
                row[f"from_{name}"] = own.loc[source, "all_features"]
            new.append(row | {"network": network})
        yield [experts[level], student], options, pd.DataFrame(new)


def split_returns(
    table: pd.DataFrame, options: dict[str, Any], student: str, experts: Experts
) -> Iterator[Part]:
    """Only each run's mean was kept, so it gets one row, which says of how many `episodes`."""
    first, count = options["among"]["start_level"], options["among"]["num_levels"]
    new = {"levels": list(range(first, first + count)), "draws": options["episodes"]}
    for index, run in enumerate([student, *experts.values()]):
        yield [run], new, table.loc[[index], ["return", "episodes"]]


class Conversion(NamedTuple):
    split: Callable[[pd.DataFrame, dict[str, Any], str, Experts], Iterator[Part]]
    released: list[str]  # The versions of the old kind's code that were released.
    kind: str
    code: str  # The new kind's version in the same release, which gave the same numbers.


CONVERSIONS = {
    "level_saliency": Conversion(
        split_saliency, ["151bfd99b02f", "689ce1d8bbff"], "salient_pixels", "47fa5cad8d34"
    ),
    "level_separability": Conversion(
        split_separability, ["12ff1422572e", "57626cc8c541"], "pixel_separability", "7dde8d3c99a8"
    ),
    "unseen_returns": Conversion(
        split_returns, ["68430d7dbe96", "1be21c6644e8"], "level_returns", "5b87dca4c63b"
    ),
}


def converted(json_file: Path, conversion: Conversion) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Each new measurement's name, CSV text and JSON."""
    about, text = json.loads(json_file.read_bytes()), store.csv_text(json_file)
    whole = about.get("sha256", store.text_digest(text)) == store.text_digest(text)
    if not whole or about["format_version"] != FORMAT_VERSION:
        raise ValueError(json_file)
    student, *others = runs = about["runs"]
    experts = {runs[name]["settings"]["level"]: name for name in others}
    parts = list(
        conversion.split(pd.read_csv(io.StringIO(text)), about["options"], student, experts)
    )
    # What edited code measured keeps that code's version, and so stays stale.
    code = about.get("code", conversion.released[0])
    for names, options, rows in parts:
        text = store.as_text(rows)
        new = {
            "format_version": FORMAT_VERSION,
            "options": options,
            "code": conversion.code if code in conversion.released else code,
            "cpu_seconds": round(about["cpu_seconds"] / len(parts), 3),
            "runs": {name: runs[name] for name in names},
            "sha256": store.text_digest(text),
        }
        yield f"{conversion.kind}-{short_digest([names, options])}", text, new


def earlier_kinds(results: Path) -> Iterator[tuple[Path, Conversion]]:
    for kind, conversion in CONVERSIONS.items():
        for path in sorted(results.glob(f"measurements/{kind}-{'?' * 10}.json")):
            yield path, conversion


@contextmanager
def converted_view(results: Path) -> Iterator[Path]:
    """`results` as it will be once it is converted, for a command that must change no file."""
    if not any(earlier_kinds(results)):
        yield results
        return
    with TemporaryDirectory() as folder:
        (Path(folder) / "measurements").mkdir()
        for path in results.resolve().glob("measurements/*.*"):
            Path(folder, "measurements", path.name).symlink_to(path)
        for path in set(results.resolve().iterdir()) - {results.resolve() / "measurements"}:
            Path(folder, path.name).symlink_to(path)
        migrate(Path(folder))
        yield Path(folder)


def migrate(results: Path) -> None:
    """Convert whatever old kinds the folder holds, and move their files to replaced/."""
    for json_file, conversion in list(earlier_kinds(results)):
        if not os.access(json_file.parent, os.W_OK):
            stop(f"{results} is read-only, but {json_file.name} has to be converted: use a copy")
        try:
            parts = list(converted(json_file, conversion))
        except (AttributeError, FileNotFoundError, KeyError, TypeError, ValueError):
            warn(f"{json_file.stem} is damaged: it is moved to replaced/, and is not used")
            parts = []
        for name, text, about in parts:
            if not (new := json_file.with_stem(name)).exists():
                store.write(new, text, about)
        with suppress(FileNotFoundError):  # Another command may be converting it too.
            store.set_aside(json_file)
