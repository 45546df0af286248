"""The options that several commands take, and the checks that they share.

Numbers and choices arrive as text, so that one parser reads them as people type them.
"""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

from tyro.conf import OmitArgPrefixes, arg
from tyro.constructors import PrimitiveConstructorSpec

from analysis.files import stop
from reproduce.model.request import SCALES, Request

if TYPE_CHECKING:
    from reproduce.runner.machine import Machine

Group = TypeVar("Group")
Flat = Annotated[Group, OmitArgPrefixes]  # For a dataclass of options: --scale, not --scope.scale.
RESULTS = Path("results")
Results = Annotated[
    Path,
    arg(help="the folder for runs, measurements, logs, tables and figures"),
    PrimitiveConstructorSpec(
        nargs=1,
        metavar="FOLDER",
        instance_from_str=lambda words: Path(words[0]).expanduser().resolve(),
        is_instance=lambda value: isinstance(value, Path),
        str_from_instance=lambda path: [str(path)],
    ),
]
Paper = Annotated[str, arg(help="only the targets of distill or of cssc")]
Device = Annotated[str, arg(help="auto, cpu or cuda")]
Executor = Annotated[str, arg(help="local or slurm")]
Precision = Annotated[str, arg(help="of new pixel runs: auto (the scale's), bfloat16 or float32")]
InstallQt = Annotated[bool, arg(help="as root, install Qt 5 with apt-get if Procgen needs it")]


@dataclass(frozen=True)
class Scope:
    """Which runs."""

    scale: Annotated[str, arg(help=f"one of {', '.join(SCALES)}")] = "quick"
    games: str = ""
    """only these games, separated by commas"""
    seeds: str = ""
    """how many seeds, instead of the scale's; or which, such as 4-5"""
    budget: str = ""
    """the fraction of the scale's steps to train for"""

    def request(self) -> Request:
        return Request.parse(self.scale, self.games, self.seeds, self.budget)


@dataclass(frozen=True)
class Where:
    """Where they run."""

    jobs: str = ""
    """how many jobs run at once; by default one for each core, or 100 on Slurm"""
    device: Device = "auto"
    executor: Executor = "local"
    profile: str = ""
    """the folder of a Snakemake profile"""
    minutes: str = "1440"
    """the longest time that a Slurm job asks for; a longer run is submitted again"""
    compile: bool = False
    """pass --compile to the runs on pixels"""

    def machine(self, results: Path, precision: str = "auto") -> "Machine":
        from reproduce.runner.machine import Machine  # Only now, since it imports PyTorch.

        return Machine.parse(**vars(self), precision=precision, results=results)


def make_writable(results: Path) -> None:
    """Create the results folder, or stop if nothing can be written in it."""
    try:
        results.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        stop(f"cannot use {results} as a results folder: {error.strerror}")
    for path in (results, *results.glob(".lock")):
        if not os.access(path, os.W_OK, effective_ids=True):
            stop(
                f"{results} is read-only. To write elsewhere, copy its measurements with `make "
                "export FILE=lab.json.gz` and `make import FILE=lab.json.gz RESULTS=another`, and "
                "repeat this command with RESULTS=another"
            )


def stop_for(failures: list[str]) -> None:
    if failures:
        stop("\n".join(dict.fromkeys(failures)))
