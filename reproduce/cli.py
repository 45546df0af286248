"""Reproduce the tables and figures of two papers on generalisation in RL.
`run` can be left out, as in: reproduce table2 --scale smoke
"""

import os
import shlex
import sys
from collections.abc import Sequence

import tyro

from analysis.files import InputError, stop
from reproduce.commands.usage import COMMANDS

# Every other option has a value.
SWITCHES = ("--", "--help", "--install-qt", "--no-install-qt", "--compile", "--no-compile")


def take_word(words: list[str]) -> tuple[str, list[str]]:
    """The first word that is neither an option nor its value, in lower case, and all the others."""
    is_value = False
    for index, word in enumerate(words):
        if not is_value and not word.startswith("-"):
            return word.lower(), words[:index] + words[index + 1 :]
        is_value = word.startswith("--") and "=" not in word and word not in SWITCHES
    return "", words


def split_words(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        stop(f"cannot read {text!r}: {error}")


def dispatch(words: list[str]) -> None:
    """tyro wants the command first, where people may put options before it, or leave out `run`."""
    name, rest = take_word(words)
    if name and name not in COMMANDS:
        name, rest = "run", words
    if name == "plan" and rest and rest[0].startswith("sweep "):  # From make's TARGET.
        rest = [*split_words(rest[0]), *rest[1:]]
    second, after_second = take_word(rest)
    # A sweep reads its own words, since most of them are its script's flags.
    if name == "sweep":
        COMMANDS["sweep"](rest)
    elif (name, second) == ("plan", "sweep"):
        COMMANDS["sweep"](after_second, only_plan=True)
    else:
        typed = [name, *rest] if name else words or ["--help"]
        tyro.extras.subcommand_cli_from_dict(
            COMMANDS, prog="reproduce", description=__doc__, args=typed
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
    except (InputError, OSError) as error:
        stop(str(error))
