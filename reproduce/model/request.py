"""What the user asked for: a scale, narrowed perhaps to some games, seeds or share of the steps."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from difflib import get_close_matches

from analysis.files import stop

SCALES = ("smoke", "quick", "mini", "core", "paper")
MOST_SEEDS = 1_000  # The papers need 150.


def choose(what: str, text: str, choices: Sequence[str]) -> str:
    """One of `choices`, whatever the case and spacing of `text`."""
    if (typed := text.strip().lower()) not in choices:
        hint = "".join(f" Did you mean {near}?" for near in get_close_matches(typed, choices, 1))
        stop(f"{what} must be one of {', '.join(choices)}, not {text!r}.{hint}")
    return typed


def count(what: str, text: str, most: int = 1_000_000) -> int:
    if not text.strip().isdecimal() or not 1 <= float(text) <= most:
        stop(f"{what} must be a whole number from 1 to {most:,}, not {text[:40]!r}")
    return int(float(text))


def spans(numbers: Iterable[int]) -> str:
    """1, 2, 3, 7 -> '1-3, 7'."""
    present = set(numbers)
    starts, ends = (sorted(n for n in present if n + step not in present) for step in (-1, 1))
    return ", ".join(str(a) if a == b else f"{a}-{b}" for a, b in zip(starts, ends, strict=True))


def parse_seeds(text: str) -> tuple[int, ...]:
    """One number counts the seeds from 1. Ranges and lists name them: '4-5', '1, 3', '4-4'."""
    words = re.findall(r"[^,;\s]+", re.sub(r"\s*(-|–|\.\.)\s*", "-", text))
    if len(words) == 1 and "-" not in words[0].strip("-"):
        return tuple(range(1, 1 + count("SEEDS", words[0], MOST_SEEDS)))
    seeds = set[int]()
    for word in words:
        first, _, last = word.partition("-")
        low, high = (count("each of SEEDS", end, MOST_SEEDS) for end in (first, last or first))
        if high < low:
            stop(f"SEEDS has the range {word}, which runs backwards")
        seeds.update(range(low, high + 1))
    return tuple(sorted(seeds))


def parse_budget(text: str) -> float:
    above, _, below = text.strip().removesuffix("%").replace(",", ".").partition("/")
    try:
        budget = float(Decimal(above) / Decimal(below or 1) / (100 if "%" in text else 1))
    except (ArithmeticError, ValueError):
        budget = 0
    if not 0 < budget <= 1:
        stop(f"BUDGET must be a fraction above 0 and up to 1, such as 0.1, not {text!r}")
    return budget


def parse_games(text: str) -> tuple[str, ...]:
    """EnvPool ids. A Procgen game named without a mode stands for both."""
    from algos.rainbow_cssc import resolve_env_id  # Only now, since it imports PyTorch.

    ids = set()
    for name in filter(str.strip, re.split("[,;]", text)):
        ids.add(env_id := resolve_env_id(name))
        if "easy" not in name.lower():
            ids.add(env_id.replace("Easy", "Hard"))
    return tuple(sorted(ids))


def game_name(env_id: str) -> str:
    return re.sub(r"(Easy|Hard)?-v\d.*", "", env_id)


@dataclass(frozen=True)
class Request:
    scale: str = "quick"
    only_games: tuple[str, ...] = ()
    only_seeds: tuple[int, ...] = ()
    budget: float = 1.0
    precision: str = "auto"  # Of the pixel seeds that have not begun; auto is the scale's.
    has_bfloat16: bool = False  # Without such hardware, auto is float32.
    recorded: bool = False  # Name the runs as they were recorded, whatever was edited since.

    @classmethod
    def parse(cls, scale: str, games: str = "", seeds: str = "", budget: str = "") -> "Request":
        share = parse_budget(budget) if budget.strip() else 1.0
        return cls(choose("SCALE", scale, SCALES), parse_games(games), parse_seeds(seeds), share)

    def seeds(self, usual: int) -> Sequence[int]:
        return self.only_seeds or range(1, 1 + usual)

    def steps(self, whole: int, unit: int = 1) -> int:
        """`whole` times the budget, in whole units and at least two of them."""
        return max(2, round(whole * self.budget / unit)) * unit

    def games(self, paper: Sequence[str], usual: Sequence[str]) -> list[str]:
        """Those of the paper's games that were asked for, or else that the scale covers."""
        return [game for game in paper if game in (self.only_games or usual)]

    def variables(self) -> dict[str, str]:
        """The make variables that state this request."""
        games = [game_name(g) if self._both_modes(g) else g for g in self.only_games]
        variables = {"SCALE": self.scale, "GAMES": ",".join(dict.fromkeys(games))}
        variables["SEEDS"] = self._seeds_as_typed()
        variables["BUDGET"] = "" if self.budget == 1 else repr(self.budget)
        return {name: value for name, value in variables.items() if value}

    def __str__(self) -> str:
        return " ".join(f"{name}={value}" for name, value in self.variables().items())

    def _seeds_as_typed(self) -> str:
        seeds = self.only_seeds
        if seeds and seeds[-1] == len(seeds):
            return str(len(seeds))
        return f"{seeds[0]}-{seeds[0]}" if len(seeds) == 1 else spans(seeds).replace(" ", "")

    def _both_modes(self, env_id: str) -> bool:
        modes = {env_id.replace("Easy", "Hard"), env_id.replace("Hard", "Easy")}
        return modes <= set(self.only_games)

    def folder(self) -> str:
        """The scale's name; a narrowed request gets its own, sparing the real table."""
        narrowing = [f"{k}-{v}".lower() for k, v in self.variables().items() if k != "SCALE"]
        name = "_".join([self.scale, *narrowing]).replace(",", "+")
        digest = hashlib.sha256(name.encode()).hexdigest()[:8]
        return name if len(name) <= 80 else f"{name[:70]}-{digest}"
