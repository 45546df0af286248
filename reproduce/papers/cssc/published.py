"""Figures as the CSSC paper printed them, and the outside figures that its tables need."""

from reproduce.model.table import Published

Scores = dict[tuple[str, str, str], Published]  # By game, split and method.


def parse_scores(splits: str, methods: str, text: str) -> Scores:
    """A line for each game: every method on the first split, then on the second."""
    keys = [(split, method) for split in splits.split() for method in methods.split()]
    return {
        (game, *key): Published(*map(float, cell.split("±")))
        for game, *cells in map(str.split, text.strip().splitlines())
        for key, cell in zip(keys, cells, strict=True)
    }


def games(scores: Scores) -> list[str]:
    return list(dict.fromkeys(game for game, _, _ in scores))


# Tables 1 and 2: mean normalised scores, and the improvement in percent, by mode, split and method.
NORMALISED = {
    ("easy", "train"): {"base": 0.2862, "unigram": 0.3832, "bigram": 0.4030},
    ("easy", "test"): {"base": 0.1018, "unigram": 0.1670, "bigram": 0.1892},
    ("hard", "train"): {"base": 0.1085, "bigram": 0.1699},
    ("hard", "test"): {"base": 0.0512, "bigram": 0.1199},
}
IMPROVEMENT = {
    ("easy", "train"): {"unigram": 33.89, "bigram": 40.81},
    ("easy", "test"): {"unigram": 64.05, "bigram": 85.85},
    ("hard", "train"): {"bigram": 56.63},
    ("hard", "test"): {"bigram": 133.94},
}
ATARI_GAMES_IMPROVED = 23  # Section 5.5, "significant".

# Table 5: Rainbow in easy mode, 1 seed.
EASY = parse_scores(
    "train test",
    "base unigram bigram",
    """
Starpilot       27.79  43.75  46.13  26.37  39.72   43.4
Caveflyer         9.7  10.63  11.43   5.83   7.22   7.23
Dodgeball        5.46   9.08   9.48   2.74   4.25   5.04
Fruitbot        26.25  29.27  29.68  20.75  23.81  22.91
Chaser           1.71   2.33   2.74   1.34   2.07   2.43
Jumper           8.96   8.73   8.62   4.54   4.99   4.97
Leaper           8.81   9.58   9.39   5.42   5.83   5.88
Maze             0.41   0.71   0.45   0.21    0.5   0.38
Bigfish          14.8   26.6  26.04  13.16  14.87  16.91
Bossfight        8.26   8.16   8.57   7.52    6.9   7.32
Heist            0.77   0.77   1.06   0.26   0.34   0.42
Plunder          4.34   4.51   5.58   3.32   2.75   3.95
""",
)

# Table 6: Rainbow in hard mode, mean±sd of 3 seeds.
HARD = parse_scores(
    "train test",
    "base bigram",
    """
Coinrun         5.99±0.18  5.78±0.28  5.13±0.15  5.46±0.37
Starpilot       5.63±0.23   7.3±0.27  5.17±0.15  6.16±0.26
Bossfight       4.42±0.43  5.64±0.52  3.89±0.24  5.38±0.28
Bigfish         1.88±0.41  7.22±4.27  1.24±0.38  5.26±3.28
Dodgeball       3.74±0.15  5.23±0.28  3.09±0.21  4.26±0.08
Fruitbot        1.33±0.14  1.65±0.19   0.12±0.6  0.69±0.22
Heist           0.38±0.06  0.39±0.03  0.21±0.01   0.2±0.03
Plunder         2.43±0.08  2.38±0.07  1.81±0.03  1.91±0.04
""",
)

# Table 7: PPO in easy mode, mean±sd of 3 seeds.
PPO = parse_scores(
    "train test",
    "base unigram bigram",
    """
Bigfish         3.96±1.35  6.77±1.86   6.3±1.93   1.45±0.3  3.29±1.45  2.33±0.66
Bossfight       8.36±0.24  7.21±0.51  7.51±0.38  7.64±0.14  6.79±0.42  6.38±0.61
Caveflyer       1.59±0.29  2.53±0.48  1.97±0.87   0.76±0.4  1.78±0.33  1.34±0.27
Chaser          1.98±0.23  1.93±0.14  1.77±0.14  1.73±0.08  1.63±0.11  1.51±0.07
Climber         2.63±0.07  3.22±0.82  2.52±0.47  1.42±0.17  1.53±0.24   1.7±0.19
Coinrun         7.34±0.67  6.84±1.03  6.69±0.52  6.35±0.34  6.16±0.62  5.12±0.36
Dodgeball        1.37±0.3   1.33±0.2  1.31±0.03   0.89±0.1  0.88±0.07   0.8±0.02
Fruitbot       29.27±0.51 29.86±0.43 30.05±0.38 24.99±0.71  27.0±0.45 25.63±0.13
Heist           1.38±0.21  1.77±0.03  2.42±0.45  0.27±0.11  0.39±0.16  0.35±0.05
Jumper           7.9±0.09   7.23±0.2  6.99±0.27  4.16±0.15  4.04±0.51   3.98±0.6
Leaper          4.38±0.33  4.58±0.27  4.86±0.34  4.39±0.18  4.03±0.12  4.75±0.35
Maze             6.1±0.77  4.75±0.97  5.79±0.42  2.55±0.36   2.7±0.37  2.58±0.15
Miner           7.37±1.62  2.22±0.58  3.59±0.45   1.8±0.45  1.24±0.06  1.21±0.08
Ninja           3.76±0.54  3.76±0.26   4.4±0.37  2.86±0.07  2.53±0.36  3.63±0.29
Plunder         3.37±0.36  3.71±0.36  3.21±0.26  2.96±0.34  3.17±0.16  2.94±0.24
Starpilot      27.19±2.42 26.19±1.77 28.41±2.23 19.82±0.85 22.12±1.87 22.28±1.37
""",
)

# Table 8: Rainbow's training episodes on Atari, 1 seed.
ATARI = parse_scores(
    "train",
    "base bigram",
    """
Alien             3738.3    4659.5
Amidar            1951.2    1579.2
Assault          18292.2   19690.2
Asterix         480431.1  647559.0
Asteroids         2041.0  296158.1
Atlantis       2419949.7 3090829.1
BankHeist         1292.9    1595.3
BattleZone       77924.6   62216.0
BeamRider        35120.4   27937.9
Berzerk           2974.7    3130.8
Bowling             55.5      74.0
Boxing              94.8      99.6
Breakout           417.9     413.5
Centipede        18103.3   19926.0
ChopperCommand   28468.0   30509.5
CrazyClimber    243610.0  221021.5
DemonAttack     506716.2  535951.2
DoubleDunk         -22.6     -22.8
Enduro            7069.1    6391.6
FishingDerby       36.18      50.4
Freeway             32.0      33.8
Frostbite        11688.2   10268.2
Gopher          151072.1   34115.3
Gravitar          2084.5    1426.3
Hero             33534.5   33965.5
IceHockey            4.9    -0.125
Jamesbond        36417.5   47388.5
Kangaroo         14525.0   14740.5
Krull             7843.5    8913.0
KungFuMaster     51319.0   42107.0
MsPacman          3468.2    4420.7
NameThisGame     11525.2   13574.9
Phoenix         479379.5  488284.2
Pong                20.7      20.9
PrivateEye          99.5     100.0
Qbert            26394.9   27159.0
TimePilot        22930.0   27053.0
Tutankham          170.4     150.7
""",
)

# OpenAI's PPO on 200 easy levels at 25M steps, mean±sd of 3 runs: from the logs in train-procgen.
OPENAI_PPO = parse_scores(
    "train test",
    "base",
    """
Bigfish        12.05±0.35  4.61±0.56
Bossfight        8.38±0.7   7.4±0.92
Caveflyer       7.37±0.79  5.13±0.59
Chaser          6.98±0.78  6.44±0.33
Climber         8.63±0.23   6.14±0.1
Coinrun         9.44±0.12  8.73±0.08
Dodgeball       5.04±1.02  2.04±0.35
Fruitbot       29.96±0.44 26.27±0.65
Heist            7.84±0.8  2.52±0.46
Jumper          8.57±0.08  5.63±0.09
Leaper          6.33±1.35  6.09±1.46
Maze            9.35±0.17  5.63±0.21
Miner          12.74±0.06   9.21±0.3
Ninja            7.5±0.33   5.7±0.55
Plunder         5.33±0.42   4.88±0.8
Starpilot      31.19±3.12 23.44±2.17
""",
)

# Random and human scores with no-op starts, as tabulated in DeepMind's dqn_zoo.
RANDOM_AND_HUMAN = {
    "Alien": (227.8, 7127.7),
    "Amidar": (5.8, 1719.5),
    "Assault": (222.4, 742.0),
    "Asterix": (210.0, 8503.3),
    "Asteroids": (719.1, 47388.7),
    "Atlantis": (12850.0, 29028.1),
    "BankHeist": (14.2, 753.1),
    "BattleZone": (2360.0, 37187.5),
    "BeamRider": (363.9, 16926.5),
    "Berzerk": (123.7, 2630.4),
    "Bowling": (23.1, 160.7),
    "Boxing": (0.1, 12.1),
    "Breakout": (1.7, 30.5),
    "Centipede": (2090.9, 12017.0),
    "ChopperCommand": (811.0, 7387.8),
    "CrazyClimber": (10780.5, 35829.4),
    "DemonAttack": (152.1, 1971.0),
    "DoubleDunk": (-18.6, -16.4),
    "Enduro": (0.0, 860.5),
    "FishingDerby": (-91.7, -38.7),
    "Freeway": (0.0, 29.6),
    "Frostbite": (65.2, 4334.7),
    "Gopher": (257.6, 2412.5),
    "Gravitar": (173.0, 3351.4),
    "Hero": (1027.0, 30826.4),
    "IceHockey": (-11.2, 0.9),
    "Jamesbond": (29.0, 302.8),
    "Kangaroo": (52.0, 3035.0),
    "Krull": (1598.0, 2665.5),
    "KungFuMaster": (258.5, 22736.3),
    "MsPacman": (307.3, 6951.6),
    "NameThisGame": (2292.3, 8049.0),
    "Phoenix": (761.4, 7242.6),
    "Pong": (-20.7, 14.6),
    "PrivateEye": (24.9, 69571.3),
    "Qbert": (163.9, 13455.0),
    "TimePilot": (3568.0, 5229.2),
    "Tutankham": (11.4, 167.6),
}
