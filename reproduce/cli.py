"""Reproduce the tables and figures of two papers on generalisation in RL.
`run` can be left out, as in: reproduce table2 --scale smoke
"""

import importlib
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tyro


class Command(NamedTuple):
    module: str  # In reproduce.commands.
    summary: str
    function: str = "main"

    def load(self) -> Any:
        return getattr(importlib.import_module(f"reproduce.commands.{self.module}"), self.function)

    def placeholder(self) -> Callable[[], None]:
        """Lists it in --help without importing it, which takes seconds."""

        def listed() -> None: ...

        listed.__doc__ = self.summary
        return listed


COMMANDS = {
    "run": Command("run", "train what a table or figure lacks, and print it beside the paper's"),
    "plan": Command("plan", "the jobs and the cost of a target, or of a sweep; trains nothing"),
    "list": Command("listing", "every target and its cost"),
    "report": Command("report", "one HTML page from the measurements that exist"),
    "audit": Command("audit", "check the papers' own numbers"),
    "verify": Command("verify", "check the recorded results, in a few minutes"),
    "doctor": Command("doctor.examine", "check this machine and its GPU, and find its fast paths"),
    "sweep": Command("sweep", "compare scripts, or values of their flags, across tasks"),
    "export": Command("exchange", "pack a results folder's measurements into a file", "export"),
    "import": Command("exchange", "add the measurements of exported files", "import_"),
    "migrate": Command("migrate", "convert the checkpoints of an earlier release"),
    "record": Command("record", "keep results with the kit, and rewrite the pages that quote them"),
}
SWITCHES = ("--", "--help", "--install-qt", "--no-install-qt")  # Every other option has a value.


def take_word(words: list[str]) -> tuple[str, list[str]]:
    """The first word that is neither an option nor its value, in lower case, and all the others."""
    is_value = False
    for index, word in enumerate(words):
        if not is_value and not word.startswith("-"):
            return word.lower(), words[:index] + words[index + 1 :]
        is_value = word.startswith("--") and "=" not in word and word not in SWITCHES
    return "", words


def dispatch(words: list[str]) -> None:
    """tyro wants the command first, where people may put options before it, or leave out `run`."""
    name, rest = take_word(words)
    if name and name not in COMMANDS:
        name, rest = "run", words
    second, after_second = take_word(rest)
    # A sweep reads its own words, since most of them are its script's flags.
    if name == "sweep":
        COMMANDS["sweep"].load()(rest)
    elif (name, second) == ("plan", "sweep"):
        COMMANDS["sweep"].load()(after_second, only_plan=True)
    else:
        functions = {
            each: command.load() if each == name else command.placeholder()
            for each, command in COMMANDS.items()
        }
        typed = [name, *rest] if name else words or ["--help"]
        tyro.extras.subcommand_cli_from_dict(
            functions, prog="reproduce", description=__doc__, args=typed
        )


def main(words: Sequence[str] | None = None) -> None:
    try:
        dispatch(list(sys.argv[1:] if words is None else words))
        sys.stdout.flush()
    except KeyboardInterrupt:
        sys.exit("stopped")
    except BrokenPipeError:
        # Python would try to print the rest once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except FileNotFoundError:  # Our own reads raise InputError, so this is a sweep's task's.
        raise
    except Exception as error:
        from analysis.files import InputError, stop  # Only now, since it imports PyTorch.

        if not isinstance(error, InputError | OSError):
            raise
        stop(str(error))
