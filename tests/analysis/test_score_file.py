"""Reading a file of scores."""

import re

import numpy as np
import pytest
from envpool.registration import registry

from algos.rainbow_cssc import resolve_env_id
from analysis.scoring.games import ATARI_RANGES, OTHER_ATARI, game_id, game_of, title_of
from analysis.scoring.score_file import read_scores
from analysis.scoring.tidy import final_scores

CLEAN = "game,seed,score\nbigfish,1,10.75\nbigfish,2,20.5\ncoinrun,1,8.75\ncoinrun,2,10\n"


@pytest.fixture
def file(tmp_path):
    def file(text, encoding="utf-8", **flags):
        (tmp_path / "my.csv").write_bytes(text.encode(encoding))
        return read_scores(tmp_path / "my.csv", **flags)

    return file


@pytest.fixture
def read(file):
    return lambda text, **flags: final_scores(file(text, **flags).table)


def test_a_flag_a_column_or_a_name_says_hard(read):
    files = [
        read("game,seed,score\nbigfish,1,10\nmaze,1,7", mode="hard", split="train"),
        read("game,seed,score,mode,split\nbigfish,1,10,Hard,train\nmaze,1,7,hard,Train"),
        read("env_id,seed,score\nBigfishHard-v0,1,10\nmaze hard,1,7", split="train"),
    ]
    for scores in files:
        assert scores["task"].tolist() == ["BigfishHard-v0", "MazeHard-v0"]
        assert scores["split"].tolist() == ["train", "train"]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        re.sub(r"(\d+)\.(\d+)", r'"\1,\2"', CLEAN),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.upper().replace(",", " , "),
        CLEAN.replace("\n", "\n,,\n\n"),
        "Scores, by game; 2026\n\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("coinrun,1,", "game,seed,score\nCoinRun,1.0,"),
        "".join(f"{i},{line},\n" for i, line in enumerate(CLEAN.splitlines())),
    ],
)
def test_a_spreadsheets_file_reads_as_the_clean_one(text, read):
    assert read(text).equals(read(CLEAN))


def cells(scores, label):
    return {(row[label], title_of(row["task"])): row["score"] for row in scores.to_dict("records")}


@pytest.mark.parametrize(
    "text",
    [
        "game,A,B\nmaze,1,2\nninja,3,4",
        "game;seed;A;B\nmaze;1;1,0;2\nninja;1;3;4",
        ",A,B\nmaze,1.00 ± 0.3,2 ± 1\nninja,3 +/- 1,4 (0.5)",
        "Environment,A,B\nMaze (easy),1,2\nNinja (easy),3,4\nMean,2,3",
        "method,maze,ninja,mean\nA,1,3,2\nB,2,4,3",
        ",game,A,B,Average,Remarks\n1,maze,1,2,1.5,checked\n2,ninja,3,4,3.5,",
        ",Maze,Ninja\nA,1,3\nB,2,4",
        "method,game,score\nA,maze,1\nA,ninja,3\nB,maze,2\nB,ninja,4\nTotal,,10",
        "algo,env_name,n_seeds,mean_reward,std_reward\nA,maze,3,1,9\nA,ninja,3,3,9\n"
        "B,maze,3,2,9\nB,ninja,3,4,9",
        "env,method,steps,mean_eprewmean\nmaze,A,9,7\nmaze,A,1e1,1\nninja,A,10,3\n"
        "maze,B,10,2\nninja,B,5,7\nninja,B,10,4",
    ],
)
def test_the_layouts_of_published_tables_are_read(text, read):
    expected = {("A", "Maze"): 1, ("B", "Maze"): 2, ("A", "Ninja"): 3, ("B", "Ninja"): 4}
    assert cells(read(text), "method") == expected


def test_headings_may_name_splits_or_seeds(read):
    scores = read("game,seed,train_return,test_return\nmaze,1,9,5")
    assert cells(scores, "split") == {("train", "Maze"): 9, ("test", "Maze"): 5}
    assert set(scores["method"]) == {"yours"}
    scores = read("game,A (train),A (test),B (train),B (test)\nmaze,9,5,8,4")
    assert cells(scores[scores["split"] == "test"], "method") == {
        ("A", "Maze"): 5,
        ("B", "Maze"): 4,
    }
    assert cells(read("game,seed_1,Seed 2\nmaze,9,5"), "seed") == {
        ("1", "Maze"): 9,
        ("2", "Maze"): 5,
    }


def test_any_column_can_be_named_as_the_score(read):
    assert read(CLEAN.replace("score", "outcome"), score=["Outcome"]).equals(read(CLEAN))


def test_only_a_file_in_another_encoding_is_told_so(read):
    with pytest.raises(ValueError, match="save it as CSV UTF-8"):
        read(CLEAN, encoding="utf-16")


@pytest.mark.parametrize(
    ("text", "scores"),
    [
        ("game;seed;score\nQbert;1;12.450,5\nQbert;2;1.840", [12450.5, 1840]),
        ('game,seed,score\nQbert,1,"12,450.5"\nQbert,2,"1,840"', [12450.5, 1840]),
        ("game;seed;score\nQbert;1;12\u202f450,5\nQbert;2;−0,125", [12450.5, -0.125]),
        ("game,seed,score\nQbert,1,1.840", [1.84]),
        ("task;seed;step;score\nReach;1;500;10,5\nReach;1;1.000;20,5", [20.5]),
        ("task,seed,score\nReach,1,3\nReach,Mean ± SD,3 ± 0", [3]),
        ("task,A,B\nReach,3,failed", [3, np.nan]),
        ("task,difficulty,score\nReach,sparse,3", [3]),
        ("method,maze,ninja,notes\nA,1,2,checked", [1, 2]),
        ("task,steps,score\nReach,25M,3", [3]),
        ("task,run,score\nReach,max-pool-1,10\nReach,avg-pool-2,30\nReach,Mean,20", [10, 30]),
        ("task,score\nTotal-Recall,10\nTOTAL:,10", [10]),
        ("task,seed,score\nReach,1,NaN\nReach,2,failed\nReach,3,inf", [np.nan] * 3),
        ("game,seed,score\nPong,1,20\nKingKong,1,300", [20, 300]),
    ],
)
def test_a_file_gives_these_scores(text, scores, read):
    assert read(text)["score"].tolist() == pytest.approx(scores, nan_ok=True)


def test_the_flag_settles_a_decimal_mark(read):
    text = "game;score\nQbert;1.840"
    assert [read(text, decimal=mark)["score"][0] for mark in ("point", "comma")] == [1.84, 1840]


def test_runs_that_end_at_different_steps_are_named(file):
    text = "task,seed,step,score\nReach,1,1000,10\nReach,1,2000,50\nReach,2,1000,12"
    assert file(text).notes == "Runs were scored at different steps: Reach, from 1000 to 2000."
    assert file(f"{text}\nReach,2,2000,40").notes == ""


@pytest.mark.parametrize(
    "name", ["Self-training", "PPO + pre-training", "Reward shaping", "avg-pool-2", "Dry run 2"]
)
def test_a_word_inside_a_heading_means_nothing(name, read):
    scores = read(f"game,PPO,{name}\nbigfish,10,20")
    rows = scores[["method", "split", "score"]].values.tolist()
    assert rows == [["PPO", "test", 10], [name, "test", 20]]


def test_tasks_of_ones_own_keep_their_names_and_get_no_range(read):
    names = ["Skiing-v0", "maze", "Pong-v4", "Pong-v5"]
    scores = read("task,score\n" + "".join(f"{name},1\n" for name in names))
    assert scores["task"].tolist() == names
    assert [name for name in names if game_of(name)] == ["Pong-v5"]


def test_the_threshold_of_blind_play_may_be_headed_bar_and_is_else_its_score(read):
    for heading in ("bar", "blind_threshold"):
        scores = read(f"game,score,blind,{heading}\nmaze,5,1,2\nninja,5,3,")
        assert scores["blind_threshold"].tolist() == [2, 3]


def test_what_was_not_read_is_listed(file):
    assert file("game,score,notes\nmaze,1,\nMean,1,").unread == ["column 'notes'", "line 3"]


def test_games_are_named_as_the_scripts_name_them():
    names = ["CoinRun", "maze hard", "procgen:procgen-ninja-v0", "ALE/Pong-v5", "chopper command"]
    names += ["BreakoutNoFrameskip-v4", "BigfishHard-v0", "Q*bert", "air_raid"]
    assert list(map(game_id, names)) == list(map(resolve_env_id, names))
    atari = {name for name, spec in registry.specs.items() if spec[0] == "envpool.atari"}
    assert {f"{name}-v5" for name in [*ATARI_RANGES, *OTHER_ATARI]} == atari


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("10.75", "10,75"), "line 2: more cells than the header"),
        (CLEAN.replace("10.75", "ten"), "line 2: 'ten' is not a number"),
        (CLEAN.replace("10.75", "1075"), "line 2: .* decimal mark"),
        (CLEAN.replace(",10.75", ""), "line 2: the score is empty"),
        (CLEAN.replace("coinrun", "conrun"), "line 4: unknown game 'conrun'.*Coinrun"),
        ('game,score\npong,"1,234"', "line 2: .* thousands or of decimals: pass `decimal`"),
        ("game;score\npong;1.234", "pass `decimal`"),
        ("game;seed;score\npong;1;1,5\npong;2;2.5", "line 2: '1,5' is not .* line 3: '2.5' is not"),
        (CLEAN + "Bigfish,01,3", "line 6: .* earlier row on BigfishEasy-v0"),
        ("task,step,score\nR,1000,10\nR,3000,30\nR,500,40\nR,1500,50", "line 4: .* sort each"),
        (CLEAN.replace("game,", "title,"), "no column named game"),
        (CLEAN.replace("score", "outcome"), "`score`, out of: 'outcome'"),
        ("game,seed\nmaze,1", "`score`, out of: none"),
        ("game,seed,GameScore,GameScoreNormalized\npong,1,14.6,1.0", "`score`, out of: 'GameS"),
        ("game,A,A std,B,B std\nmaze,1,9,2,9", "`score`, out of: 'A', 'A std'"),
        ("game,algo,early,late\nmaze,a,1,2", "`score`, out of: 'early', 'late'"),
        ("game,seed,score,Score\nmaze,1,2,3", "`score`, out of: 'score', 'Score'"),
        ("game,seed,score,Seed\nmaze,1,2,3", "two columns are named 'seed'"),
        ("game,seed,score\nPong-v4,1,20\nPong-v5,2,-10", "Pong-v4 and Pong-v5 are both Pong"),
        ("game,A,B\nmaze,1,2\nninja,3,", "line 3: the score is empty"),
        ("game,seed,score\n", "no scores below its header"),
        ("game,seed,score,mode\nmaze,1,2,extreme", "the mode 'extreme' is neither easy nor hard"),
        ("game,seed,score,mode\nMazeHard-v0,1,2,easy", "is in hard mode, but .* says easy"),
        ("game,seed,score\n" + "".join(f"maze,{n},1\n" for n in range(101)), "limit is 100"),
        ("task,score\n" + "".join(f"T{n},1\n" for n in range(501)), "limit is 500"),
    ],
    ids=lambda text: text[:60],
)
def test_an_ambiguous_file_gets_a_message_that_names_the_cause(text, message, read):
    with pytest.raises(ValueError, match=message):
        read(text)
