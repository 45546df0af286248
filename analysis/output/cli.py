"""What the commands share: some flags, their limits, and one line for each failure."""

import errno
import io
import os
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import tyro
from tyro.conf import arg

from analysis.files import InputError, stop

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Cuda = Annotated[bool, arg(help="use a GPU if there is one")]
Script = Annotated[
    Path | None, arg(help="the edited script that trained the run; it is run to get the network")
]
Modules = Annotated[
    tuple[str, ...], arg(help="modules that may be imported, for a run on module:Task-v0")
]
Task = Annotated[
    str | None, arg(help="one of the run's tasks, such as CoinrunEasy-v0:1, or a pendulum's level")
]
StatesFile = Annotated[
    Path | None, arg(help="a states.npz, or a run folder with one; by default the run's own states")
]
Count = Annotated[int, arg(help="the most states to use, up to 10,000")]

# Arguments of the library that commands pass on from the flag of the same name.
FLAGS = "baseline|candidate|decimal|mode|modules|score|script|split|states|task"
LAST_LEVEL = 2**31 - 2  # Procgen counts to one past it, in 32 bits.
LIMITS = {
    "count": (1, 10_000),
    "episodes": (1, 100_000),
    "first_level": (0, LAST_LEVEL),
    "level": (0, LAST_LEVEL),
    "ngram": (1, 64),
    "seed": (0, 2**31 - 1),
    "steps": (1, 20_000),
    "stride": (1, 1_000),
}


def check_limits(**flags: int | None) -> None:
    for name, value in flags.items():
        low, high = LIMITS[name]
        if value is not None and not low <= value <= high:
            stop(f"--{name.replace('_', '-')} must be from {low} to {high:,}, not {value}")


def check_blind_episodes(episodes: int) -> None:
    if episodes == 1 or not 0 <= episodes <= 100_000:
        stop(f"--blind-episodes must be 0, or from 2 to 100,000, not {episodes}")


def check_figure_name(output: Path) -> None:
    if output.suffix.lower() not in (".png", ".pdf", ".svg"):
        stop(f"--output must end in .png, .pdf or .svg, unlike {output}")


def write_output(path: Path, write: Callable[[io.BytesIO], object]) -> None:
    """Call it last, so that a failure loses nothing that was printed."""
    write(content := io.BytesIO())
    sys.stdout.flush()
    try:
        path.expanduser().parent.mkdir(parents=True, exist_ok=True)
        path.expanduser().write_bytes(content.getbuffer())
    except OSError as error:
        stop(f"cannot write {path}: {error}")


def write_figure(path: Path, figure: "Figure") -> None:
    write_output(path, lambda file: figure.savefig(file, format=path.suffix[1:], dpi=150))


def run_command(main: Callable[..., None], words: Sequence[str] | None = None) -> None:
    """`tyro.cli`, with one line for bad input, and for output to a full disk or a closed pipe."""
    try:
        tyro.cli(main, args=words)
        sys.stdout.flush()
    except InputError as error:
        stop(re.sub(rf"`({FLAGS})`", r"--\1", str(error)))
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EPIPE):
            raise  # The user's task or network raised it.
        # Python would try to print the rest once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        stop(f"cannot finish the output: {error}")
