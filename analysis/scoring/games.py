"""The games' names, and their ranges of returns, which put them on a common scale."""

import re
from difflib import get_close_matches
from functools import cache
from typing import NamedTuple

from analysis.files import InputError

# (r_min, r_max) from Cobbe et al. (2020), by way of two secondary transcriptions. OpenAI's
# train-procgen code differs in two places: easy r_min is 1 for Jumper and 1.5 for Leaper.
RANGES: dict[str, dict[str, tuple[float, float]]] = {
    "Bigfish": {"Easy": (1, 40), "Hard": (0, 40)},
    "Bossfight": {"Easy": (0.5, 13), "Hard": (0.5, 13)},
    "Caveflyer": {"Easy": (3.5, 12), "Hard": (2, 13.4)},
    "Chaser": {"Easy": (0.5, 13), "Hard": (0.5, 14.2)},
    "Climber": {"Easy": (2, 12.6), "Hard": (1, 12.6)},
    "Coinrun": {"Easy": (5, 10), "Hard": (5, 10)},
    "Dodgeball": {"Easy": (1.5, 19), "Hard": (1.5, 19)},
    "Fruitbot": {"Easy": (-1.5, 32.4), "Hard": (-0.5, 27.2)},
    "Heist": {"Easy": (3.5, 10), "Hard": (2, 10)},
    "Jumper": {"Easy": (3, 10), "Hard": (1, 10)},
    "Leaper": {"Easy": (3, 10), "Hard": (1.5, 10)},
    "Maze": {"Easy": (5, 10), "Hard": (4, 10)},
    "Miner": {"Easy": (1.5, 13), "Hard": (1.5, 20)},
    "Ninja": {"Easy": (3.5, 10), "Hard": (2, 10)},
    "Plunder": {"Easy": (4.5, 30), "Hard": (3, 30)},
    "Starpilot": {"Easy": (2.5, 64), "Hard": (1.5, 35)},
}
# Random and human scores with no-op starts, as tabulated in DeepMind's dqn_zoo.
ATARI_RANGES: dict[str, tuple[float, float]] = {
    "Alien": (227.8, 7127.7),
    "Amidar": (5.8, 1719.5),
    "Assault": (222.4, 742),
    "Asterix": (210, 8503.3),
    "Asteroids": (719.1, 47388.7),
    "Atlantis": (12850, 29028.1),
    "BankHeist": (14.2, 753.1),
    "BattleZone": (2360, 37187.5),
    "BeamRider": (363.9, 16926.5),
    "Berzerk": (123.7, 2630.4),
    "Bowling": (23.1, 160.7),
    "Boxing": (0.1, 12.1),
    "Breakout": (1.7, 30.5),
    "Centipede": (2090.9, 12017),
    "ChopperCommand": (811, 7387.8),
    "CrazyClimber": (10780.5, 35829.4),
    "Defender": (2874.5, 18688.9),
    "DemonAttack": (152.1, 1971),
    "DoubleDunk": (-18.6, -16.4),
    "Enduro": (0, 860.5),
    "FishingDerby": (-91.7, -38.7),
    "Freeway": (0, 29.6),
    "Frostbite": (65.2, 4334.7),
    "Gopher": (257.6, 2412.5),
    "Gravitar": (173, 3351.4),
    "Hero": (1027, 30826.4),
    "IceHockey": (-11.2, 0.9),
    "Jamesbond": (29, 302.8),
    "Kangaroo": (52, 3035),
    "Krull": (1598, 2665.5),
    "KungFuMaster": (258.5, 22736.3),
    "MontezumaRevenge": (0, 4753.3),
    "MsPacman": (307.3, 6951.6),
    "NameThisGame": (2292.3, 8049),
    "Phoenix": (761.4, 7242.6),
    "Pitfall": (-229.4, 6463.7),
    "Pong": (-20.7, 14.6),
    "PrivateEye": (24.9, 69571.3),
    "Qbert": (163.9, 13455),
    "Riverraid": (1338.5, 17118),
    "RoadRunner": (11.5, 7845),
    "Robotank": (2.2, 11.9),
    "Seaquest": (68.4, 42054.7),
    "Skiing": (-17098.1, -4336.9),
    "Solaris": (1236.3, 12326.7),
    "SpaceInvaders": (148, 1668.7),
    "StarGunner": (664, 10250),
    "Surround": (-10, 6.5),
    "Tennis": (-23.8, -8.3),
    "TimePilot": (3568, 5229.2),
    "Tutankham": (11.4, 167.6),
    "UpNDown": (533.4, 11693.2),
    "Venture": (0, 1187.5),
    "VideoPinball": (16256.9, 17667.9),
    "WizardOfWor": (563.5, 4756.5),
    "YarsRevenge": (3092.9, 54576.9),
    "Zaxxon": (32.5, 9173.3),
}
# EnvPool's other Atari games, which have no published range.
OTHER_ATARI = [
    "Adventure", "AirRaid", "Atlantis2", "Backgammon", "BasicMath", "Blackjack", "Carnival",
    "Casino", "Crossbow", "Darkchambers", "DonkeyKong", "Earthworld", "ElevatorAction", "Entombed",
    "Et", "FlagCapture", "Frogger", "Galaxian", "Hangman", "HauntedHouse", "HumanCannonball",
    "JourneyEscape", "Kaboom", "KeystoneKapers", "KingKong", "Klax", "Koolaid", "LaserGates",
    "LostLuggage", "MarioBros", "MiniatureGolf", "MrDo", "Othello", "Pacman", "Pitfall2", "Pooyan",
    "SirLancelot", "SpaceWar", "Superman", "Tetris", "TicTacToe3d", "Trondead", "Turmoil",
    "VideoCheckers", "VideoChess", "VideoCube", "WordZapper",
]  # fmt: skip


class Game(NamedTuple):
    title: str  # For a table, such as "Bigfish (hard)".
    suite: str  # Only the games of one suite are aggregated.
    low: float
    high: float

    def normalise(self, score: float) -> float:
        """(R − r_min) / (r_max − r_min), unclipped."""
        return (score - self.low) / (self.high - self.low)


@cache
def game_of(task: str) -> Game | None:
    """From a task's exact name in a run, such as BigfishEasy-v0:1. None if it has no range."""
    if task.endswith("-v5") and (name := task.removesuffix("-v5")) in ATARI_RANGES:
        return Game(name, "Atari", *ATARI_RANGES[name])
    if not (found := re.fullmatch(rf"({'|'.join(RANGES)})(Easy|Hard)-v0(?::(\d+))?", task)):
        return None
    name, mode, level = found.groups()
    title = name if mode == "Easy" else f"{name} (hard)"
    if level:
        title += f", level {level}"
    return Game(title, f"Procgen {mode.lower()}", *RANGES[name][mode])


def title_of(task: str) -> str:
    return game.title if (game := game_of(task)) else task


def is_procgen(task: str) -> bool:
    return (game := game_of(task)) is not None and game.suite != "Atari"


def letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


# Each game and the mode that its name says, by that name's letters.
SPELLINGS = {letters(game): (game, "") for game in [*RANGES, *ATARI_RANGES, *OTHER_ATARI]}
SPELLINGS |= {letters(game) + mode: (game, mode) for game in RANGES for mode in ("easy", "hard")}


def find_game(name: str) -> tuple[str, str] | None:
    """Of a game as people type it: 'coinrun hard' -> ('Coinrun', 'hard'). Most give no mode."""
    name = re.sub(r"^(ale/|procgen[:/-])+|(noframeskip)?(-v\d)?(:\d+)?$", "", name.lower())
    return SPELLINGS.get(letters(name))


def game_id(name: str, mode: str = "") -> str:
    """A game's name in a run: 'ALE/Pong-v5' -> 'Pong-v5', 'maze:3' -> 'MazeEasy-v0:3'."""
    if not (found := find_game(name)):
        nearest = [SPELLINGS[key][0] for key in get_close_matches(letters(name), SPELLINGS, 1)]
        raise InputError(
            f"unknown game {name!r}; nearest name: {', '.join(nearest) or 'none'}. "
            "For tasks of your own, head the column 'task'"
        )
    game, named_mode = found
    if mode and named_mode and mode != named_mode:
        raise InputError(f"{name} is in {named_mode} mode, but its column or `mode` says {mode}")
    version = f"{(mode or named_mode or 'easy').title()}-v0" if game in RANGES else "-v5"
    return game + version + "".join(re.findall(r":\d+$", name))


def normalised_score(score: float, name: str) -> float:
    """For a game named as --env-id takes it."""
    if not (game := game_of(game_id(name))):
        raise InputError(f"no range is known for {name}")
    return game.normalise(score)
