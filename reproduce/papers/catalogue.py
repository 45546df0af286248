"""Every target, and the ones that a name picks."""

import importlib
import pkgutil
import re
import sys
from collections.abc import Iterator
from difflib import get_close_matches
from pathlib import Path

from analysis.files import stop
from reproduce.model.request import Request, choose, game_name
from reproduce.model.target import PAPERS, Target


def position(target: Target) -> tuple[int, bool, bool, int]:
    kind = target.name.rstrip("0123456789")
    number = int(target.name.removeprefix(kind) or 0)
    return list(PAPERS).index(target.paper), kind != "table", kind != "figure", number


def declared() -> Iterator[Target]:
    """Whatever the files in this folder's packages list as their TARGETS."""
    for file in pkgutil.walk_packages([str(Path(__file__).parent)], f"{__package__}."):
        if file.name != __name__:
            yield from getattr(importlib.import_module(file.name), "TARGETS", ())


TARGETS = sorted(declared(), key=position)


def select(name: str, paper: str) -> list[Target]:
    """'all', 'controls', or a name such as 'table2' or 'Fig. 5', in every paper that has it."""
    # Drop separators, except between two numbers: "table 1, 2" must not become table12.
    wanted = re.sub(r"(?<![\d\W])[\W_]+|^\W+|\W+$", "", name.lower())
    wanted = re.sub(r"^fig(?=\d)", "figure", wanted)
    papers = [choose("PAPER", paper, list(PAPERS))] if paper.strip() else list(PAPERS)
    candidates = [target for target in TARGETS if target.paper in papers]
    if wanted == "all":  # The checks are ours, not the papers', and are run by name.
        return [target for target in candidates if target.paper != "checks" or paper.strip()]
    chosen = [t for t in candidates if wanted in (t.name.replace("-", ""), t.name.split("-")[0])]
    if chosen:
        return chosen
    names = {target.name for target in candidates} | {"all"}
    nearest = ", ".join(get_close_matches(wanted, names, cutoff=0.4))
    place = f" in PAPER={papers[0]}" if paper.strip() else ""
    stop(f"no target {name!r}{place}; nearest names: {nearest or 'none'}. `make list` shows all")


def covered(targets: list[Target], request: Request) -> list[Target]:
    """Those that the scale covers. It says so if that is not all, and stops if it is none."""
    kept = [target for target in targets if target.covers(request)]
    if len(kept) < len(targets):
        names = ", ".join(f"{t.paper} {t.name}" for t in TARGETS if t.covers(request))
        message = f"SCALE={request.scale} covers only these targets: {names}"
        if not kept:
            stop(message)
        print(message, file=sys.stderr)
    return kept


def require_games(targets: list[Target], request: Request) -> None:
    """Stop if GAMES names a game that none of these targets covers."""
    if not request.only_games:
        return
    known = set[str | None]()
    for target in targets:
        if target.study and request.scale in target.study.scales:
            known |= set(target.study.games)
        if target.study and request.scale == "mini":
            known |= set(target.study.mini_games)
        if request.scale != "mini":
            known |= {need.measurement.env_id for need in target.needs(Request("paper"))}
    met = {game_name(game) for game in request.only_games if game in known}
    if strays := [game for game in request.only_games if game_name(game) not in met]:
        offered = ", ".join(sorted(filter(None, known))) or "no pixel game"
        stray = game_name(strays[0])
        stop(f"GAMES names {stray}, but at SCALE={request.scale} this target covers {offered}")
