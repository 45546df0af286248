"""Published Procgen returns: the CSSC paper's Tables 5 to 7, and OpenAI's PPO."""

# By game, split and method: the mean, and then the standard deviation if one was printed.
Printed = dict[tuple[str, str, str], tuple[float, ...]]


def parse_table(splits: str, methods: str, text: str) -> Printed:
    """A line for each game: every method on the first split, then on the second."""
    keys = [(split, method) for split in splits.split() for method in methods.split()]
    return {
        (game, *key): tuple(map(float, cell.split("±")))
        for game, *cells in map(str.split, text.strip().splitlines())
        for key, cell in zip(keys, cells, strict=True)
    }


# Table 5: Rainbow in easy mode, 1 seed.
EASY = parse_table(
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
HARD = parse_table(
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
PPO = parse_table(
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

# OpenAI's PPO on 200 easy levels at 25M steps, mean±sd of 3 runs: from the logs in train-procgen.
OPENAI_PPO = parse_table(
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
