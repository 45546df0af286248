"""Figures as the CSSC paper printed them, and the outside figures that its tables need."""

from analysis.scoring import procgen_tables
from reproduce.model.table import Published

Scores = dict[tuple[str, str, str], Published]  # By game, split and method.


def as_published(table: procgen_tables.Printed) -> Scores:
    return {key: Published(*figures) for key, figures in table.items()}


def games(scores: Scores) -> list[str]:
    """Those on which the paper's agent has a score."""
    return list(dict.fromkeys(game for game, _, method in scores if method == "base"))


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

EASY = as_published(procgen_tables.EASY)  # Table 5.
HARD = as_published(procgen_tables.HARD)  # Table 6.
PPO = as_published(procgen_tables.PPO)  # Table 7.
OPENAI_PPO = as_published(procgen_tables.OPENAI_PPO)

# Table 8: Rainbow's training episodes on Atari, 1 seed. Beside it are random and human scores with
# no-op starts, as tabulated in DeepMind's dqn_zoo.
TABLE8 = procgen_tables.parse_table(
    "train",
    "base bigram random human",
    """
Alien             3738.3     4659.5    227.8   7127.7
Amidar            1951.2     1579.2      5.8   1719.5
Assault          18292.2    19690.2    222.4    742.0
Asterix         480431.1   647559.0    210.0   8503.3
Asteroids         2041.0   296158.1    719.1  47388.7
Atlantis       2419949.7  3090829.1  12850.0  29028.1
BankHeist         1292.9     1595.3     14.2    753.1
BattleZone       77924.6    62216.0   2360.0  37187.5
BeamRider        35120.4    27937.9    363.9  16926.5
Berzerk           2974.7     3130.8    123.7   2630.4
Bowling             55.5       74.0     23.1    160.7
Boxing              94.8       99.6      0.1     12.1
Breakout           417.9      413.5      1.7     30.5
Centipede        18103.3    19926.0   2090.9  12017.0
ChopperCommand   28468.0    30509.5    811.0   7387.8
CrazyClimber    243610.0   221021.5  10780.5  35829.4
DemonAttack     506716.2   535951.2    152.1   1971.0
DoubleDunk         -22.6      -22.8    -18.6    -16.4
Enduro            7069.1     6391.6      0.0    860.5
FishingDerby       36.18       50.4    -91.7    -38.7
Freeway             32.0       33.8      0.0     29.6
Frostbite        11688.2    10268.2     65.2   4334.7
Gopher          151072.1    34115.3    257.6   2412.5
Gravitar          2084.5     1426.3    173.0   3351.4
Hero             33534.5    33965.5   1027.0  30826.4
IceHockey            4.9     -0.125    -11.2      0.9
Jamesbond        36417.5    47388.5     29.0    302.8
Kangaroo         14525.0    14740.5     52.0   3035.0
Krull             7843.5     8913.0   1598.0   2665.5
KungFuMaster     51319.0    42107.0    258.5  22736.3
MsPacman          3468.2     4420.7    307.3   6951.6
NameThisGame     11525.2    13574.9   2292.3   8049.0
Phoenix         479379.5   488284.2    761.4   7242.6
Pong                20.7       20.9    -20.7     14.6
PrivateEye          99.5      100.0     24.9  69571.3
Qbert            26394.9    27159.0    163.9  13455.0
TimePilot        22930.0    27053.0   3568.0   5229.2
Tutankham          170.4      150.7     11.4    167.6
""",
)
# Our small study also plays SpaceInvaders, which that table lacks.
BESIDES = procgen_tables.parse_table("train", "random human", "SpaceInvaders 148.0 1668.7")
ATARI = as_published(TABLE8 | BESIDES)
