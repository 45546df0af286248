"""What the user asked for: a scale, narrowed perhaps to some games, seeds or share of the steps."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from fractions import Fraction

from algos.rainbow_cssc import resolve_env_id
from analysis.files import stop

SCALES = ("smoke", "quick", "mini", "core", "paper")


def choose(what: str, text: str, choices: Sequence[str]) -> str:
    """One of `choices`, whatever the case and spacing of `text`."""
    if (typed := text.strip().lower()) not in choices:
        hint = "".join(f" Did you mean {near}?" for near in get_close_matches(typed, choices, 1))
        stop(f"{what} must be one of {', '.join(choices)}, not {text!r}.{hint}")
    return typed


def count(what: str, text: str) -> int:
    if not text.strip().isdecimal() or int(text) < 1:
        stop(f"{what} must be a whole number above 0, not {text!r}")
    return int(text)


def parse_budget(text: str) -> float:
    try:
        number = Fraction(text.strip().removesuffix("%").replace(",", "."))
        budget = number / 100 if "%" in text else number
    except (ValueError, ZeroDivisionError):
        budget = Fraction(0)
    if not 0 < budget <= 1:
        stop(f"BUDGET must be a fraction above 0 and up to 1, such as 0.1, not {text!r}")
    return float(budget)


def parse_games(text: str) -> tuple[str, ...]:
    """EnvPool ids. A Procgen game named without a mode stands for both."""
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
    seed_count: int | None = None
    budget: float = 1.0
    bfloat16: bool = False  # For the repetitions of a small study that have not begun.
    only_float32: bool = False  # Even for those that began in bfloat16.

    @classmethod
    def parse(cls, scale: str, games: str = "", seeds: str = "", budget: str = "") -> "Request":
        seed_count = count("SEEDS", seeds) if seeds.strip() else None
        share = parse_budget(budget) if budget.strip() else 1.0
        return cls(choose("SCALE", scale, SCALES), parse_games(games), seed_count, share)

    def seeds(self, usual: int) -> range:
        return range(1, 1 + (self.seed_count or usual))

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
        variables["SEEDS"] = str(self.seed_count or "")
        variables["BUDGET"] = "" if self.budget == 1 else repr(self.budget)
        return {name: value for name, value in variables.items() if value}

    def _both_modes(self, env_id: str) -> bool:
        modes = {env_id.replace("Easy", "Hard"), env_id.replace("Hard", "Easy")}
        return modes <= set(self.only_games)

    def folder(self) -> str:
        """The scale's name; a narrowed request gets its own, sparing the real table."""
        narrowing = [f"{k}-{v}".lower() for k, v in self.variables().items() if k != "SCALE"]
        name = "_".join([self.scale, *narrowing]).replace(",", "+")
        digest = hashlib.sha256(name.encode()).hexdigest()[:8]
        return name if len(name) <= 80 else f"{name[:70]}-{digest}"
