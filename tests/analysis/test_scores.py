"""`python -m analysis.scores my.csv`."""

import subprocess
import sys
from pathlib import Path

import pytest

from analysis.scoring.games import normalised_score
from analysis.scoring.procgen_tables import OPENAI_PPO
from tests.analysis.support import run
from tests.support import ROOT

# Normalised: 0.25 and 0.5 on Bigfish, 0.75 and 1 on Coinrun.
CLEAN = "game,seed,score\nbigfish,1,10.75\nbigfish,2,20.5\ncoinrun,1,8.75\ncoinrun,2,10\n"


@pytest.fixture(autouse=True)
def working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def score(text, *flags):
    Path("my.csv").write_text(text)
    run("scores", "my.csv", *flags)


def contents(pattern):
    return {file.read_bytes() for file in Path().glob(pattern)}


def test_the_tables_have_hand_worked_values(capsys):
    score(CLEAN)
    printed = " ".join(capsys.readouterr().out.split())
    # The seeds' means are 0.5 and 0.75, and t is 12.706 with one degree of freedom.
    assert "| mean | 0.625 [-0.963, 2.213] | | | IQM | 0.625 [0.500, 0.750] |" in printed
    # Table 7's PPO has 1.45 and 6.35 on the test levels: (1.45 − 1) / 39 and (6.35 − 5) / 5.
    assert "| PPO, published | 0.012 |" in printed
    assert "| PPO, published | 0.270 |" in printed
    assert "| PPO, published | 0.141 | 0.141 | 1.000 (no spread) |" in printed
    assert "Table 5, unseen: 1 of your games" in printed


def test_the_order_of_rows_changes_no_number():
    header, *rows = CLEAN.splitlines()
    score(CLEAN)
    score("\n".join([header, *rows[1:], rows[0]]))
    assert len(contents("*.tables.csv")) == 1


def test_another_files_report_is_kept_and_the_same_one_is_not_kept_twice(capsys):
    score("game,score\nbigfish,10")
    first = contents("scores*")
    score("game,score\ncoinrun,8")
    assert "are kept as scores-" in capsys.readouterr().out
    assert first < contents("scores*")
    assert "Coinrun" in Path("scores-report.md").read_text()
    score("game,score\ncoinrun,8")
    assert len(list(Path().glob("scores*"))) == 2 * len(first)


def test_a_file_is_scored_without_the_libraries_of_training():
    Path("my.csv").write_text("game,score\nKingKong,1")
    code = (
        f"import sys; sys.path.insert(0, {str(ROOT)!r}); from analysis import scores;"
        "print({'pandas', 'matplotlib', 'scipy'} & set(sys.modules)); scores.main(('my.csv',));"
        "print({'torch', 'envpool', 'algos'} & set(sys.modules))"
    )
    lines = subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()
    assert lines[0] == lines[-1] == "set()"


def test_a_message_names_the_flag_that_settles_a_file():
    with pytest.raises(SystemExit, match="pass --decimal point or --decimal comma"):
        score("game;score\nQbert;1.840")


def test_scores_are_normalised_by_game_and_mode_and_not_clipped():
    assert [normalised_score(score, "CoinRun") for score in (0, 7.5, 10)] == [-1, 0.5, 1]
    assert (normalised_score(1, "bigfish"), normalised_score(1, "BigfishHard-v0")) == (0, 1 / 40)


def test_the_docs_say_what_openais_ranges_would_change():
    """Theirs start easy Jumper at 1, and easy Leaper at 1.5."""
    scores = {game: mean for (game, split, _), (mean, _) in OPENAI_PPO.items() if split == "test"}
    ours = {game: normalised_score(score, game) for game, score in scores.items()}
    theirs = ours | {"Jumper": (scores["Jumper"] - 1) / 9, "Leaper": (scores["Leaper"] - 1.5) / 8.5}
    sentence = f"from {sum(ours.values()) / 16:.3f} to {sum(theirs.values()) / 16:.3f}"
    assert sentence in " ".join((ROOT / "docs" / "scores.md").read_text().split())


def test_the_command_draws_methods_names_as_they_are_written(tmp_path, capsys):
    file, figure = tmp_path / "my.csv", tmp_path / "new" / "profile.svg"
    file.write_text("method,game,seed,score,notes\n_a $x^$,ninja,1,5,\n<b>,ninja,1,4,\n")
    run("scores", file, "--output", figure)
    printed = capsys.readouterr().out
    assert "| &lt;b> | 0.077 | 0.077 |" in " ".join(printed.split())
    assert "Not read: column 'notes'" in printed
    assert "<!-- _a $x^$ -->" in figure.read_text()
    assert "<!-- &lt;b&gt; -->" in figure.read_text()


def test_the_table_is_printed_though_the_figure_cannot_be_written(tmp_path, capsys):
    (tmp_path / "my.csv").write_text("game,seed,score\nninja,1,5")
    with pytest.raises(SystemExit, match="cannot write"):
        run("scores", tmp_path / "my.csv", "--output", tmp_path / "my.csv" / "profile.png")
    assert "Ninja" in capsys.readouterr().out


def test_nothing_to_score_gets_a_message(tmp_path):
    with pytest.raises(SystemExit, match="give run folders, or a CSV file"):
        run("scores")
    with pytest.raises(SystemExit, match=r"cannot read .*absent\.csv"):
        run("scores", tmp_path / "absent.csv")
