"""The tables, aggregates and figures that sweeps and `analysis.scores` write."""

import numpy as np
import pandas as pd
import pytest

from analysis.intervals import above_blind_play, performance_profile
from analysis.scoring.estimates import suites
from analysis.scoring.figures import draw_aggregate, draw_curves
from analysis.scoring.games import game_of
from analysis.scoring.score_file import read_scores
from analysis.scoring.tables import as_numbers, as_text
from analysis.scoring.tidy import BLIND_COLUMNS, RUN, tidy
from analysis.scoring.write_up import WriteUp, as_latex

GAMES = ["BigfishEasy-v0", "CoinrunEasy-v0", "MinerEasy-v0", "StarpilotEasy-v0"]
# Normalised, as runs × games, with ties.
MATRICES = {
    "base": [
        [0.12, 0.35, 0.31, 0.8],
        [0.08, 0.47, 0.2, 0.55],
        [0.25, 0.3, 0.11, 1.0],
        [0.15, 0.58, -0.02, 0.65],
        [0.02, 0.41, 0.27, 0.7],
    ],
    "mine": [
        [0.1, 0.52, 0.31, 0.9],
        [0.25, 0.4, 0.05, 1.1],
        [0.18, 0.61, 0.31, 0.7],
        [0.33, 0.47, -0.08, 0.95],
        [0.21, 0.75, 0.44, 0.6],
    ],
}


def scores(*cells, blind=np.nan):
    """Two seeds for each (method, task, training mean, unseen mean), 1 above and below the mean."""
    rows = [
        [method, task, split, seed, mean + (-1) ** seed, blind, blind + 1]
        for method, task, *means in cells
        for split, mean in zip(["train", "test"], means, strict=False)
        for seed in (1, 2)
    ]
    return tidy(pd.DataFrame(rows, columns=[*RUN, "score", *BLIND_COLUMNS]))


def table(scores):
    cells = as_numbers(WriteUp(scores).tables)
    return cells.set_index(["of", "measure", "method"]).sort_index()


def test_the_aggregates_are_rliables():
    """The values are rliable 1.2.0's on `MATRICES`. Its bounds come from other random resamples."""
    rows = []
    for method, matrix in MATRICES.items():
        for (seed, column), value in np.ndenumerate(matrix):
            _, _, low, high = game_of(GAMES[column])
            rows.append([method, GAMES[column], "test", seed, low + value * (high - low)])
    raw = tidy(pd.DataFrame(rows, columns=[*RUN, "score"]))
    shown = table(raw).loc["Procgen easy, unseen"]
    means = {("mean", "base"): 0.365, ("mean", "mine"): 0.455}
    others = {("IQM", "base"): 0.326, ("IQM", "mine"): 0.424, ("P(beats base)", "mine"): 0.705}
    assert shown["value"].to_dict() == pytest.approx(means | others)
    bounds = shown.loc[list(others), ["low", "high"]].to_numpy()
    theirs = np.array([[0.269, 0.377], [0.368, 0.489], [0.53, 0.86]])
    assert bounds == pytest.approx(theirs, abs=0.015)
    (suite,) = suites(raw)
    profile = performance_profile(suite.matrices["mine"], [0, 0.26, 0.5, 1])
    assert [point.mean for point in profile] == pytest.approx([0.95, 0.7, 0.4, 0.05])


def test_a_table_has_both_splits_the_gap_blind_play_and_differences():
    shown = table(scores(("a", GAMES[0], 10, 6), ("b", GAMES[0], 14, 9), blind=2)).loc[GAMES[0]]
    assert shown["value"].to_dict() == {
        ("training", "blind play"): 2,
        ("training", "a"): 10,
        ("training", "b"): 14,
        ("training", "b − a"): 4,
        ("unseen", "blind play"): 2,
        ("unseen", "a"): 6,
        ("unseen", "b"): 9,
        ("unseen", "b − a"): 3,
        ("gap", "a"): 4,
        ("gap", "b"): 5,
    }
    # The standard error is 1, and t is 12.706 with one degree of freedom.
    assert shown["high"]["training", "a"] == pytest.approx(22.706, abs=1e-3)


def test_a_method_that_is_not_above_blind_play_on_one_game_changes_no_other_games_rows():
    others = [("a", GAMES[0], 10, 6), ("b", GAMES[0], 14, 9), ("a", GAMES[1], 9, 8)]
    learnt, failed = (scores(*others, ("b", GAMES[1], mean, mean), blind=2) for mean in (7, 3))
    assert table(failed).loc[GAMES[0]].equals(table(learnt).loc[GAMES[0]])
    assert table(learnt)["value"][GAMES[1], "unseen", "b − a"] == -1
    notes = table(failed).loc[GAMES[1], "note"]
    assert notes["training", "a"] == ""
    assert notes["training", "b"] == "not above blind play"
    assert notes["gap", "b"] == notes["unseen", "b − a"] == "none"


def test_no_difference_is_taken_across_tasks():
    tables = WriteUp(scores(("a", "CartPole-v1", 500), ("b", "Acrobot-v1", -112))).tables
    assert [each.name for each in tables] == ["scores"]


@pytest.mark.parametrize(
    ("spoil", "note"),
    [
        (lambda rows: rows[:-1], "incomplete"),
        (lambda rows: rows.replace(8, np.nan), "1 of 2 seeds failed"),
    ],
)
def test_a_method_that_lacks_a_score_gets_no_aggregate(spoil, note):
    both = scores(("a", GAMES[0], 3), ("a", GAMES[1], 5), ("b", GAMES[0], 4), ("b", GAMES[1], 7))
    shown = table(spoil(both)).loc["Procgen easy, training"]
    assert shown["note"].to_dict() == {
        ("IQM", "a"): "",
        ("mean", "a"): "",
        ("mean", "b"): note,
    }


def test_atari_is_normalised_by_random_and_human_scores_and_kept_apart(tmp_path):
    (tmp_path / "my.csv").write_text("game,score\npong,14.6\nALE/Breakout-v5,1.7\nmaze,6")
    shown = table(read_scores(tmp_path / "my.csv").table)["value"]
    assert shown["Atari", "mean", "yours"] == pytest.approx(0.5)
    assert shown["Procgen easy, unseen", "mean", "yours"] == pytest.approx(0.2)


def test_a_file_of_scores_that_was_written_gives_the_same_tables(tmp_path):
    tasks = ["MinerHard-v0:3", "Pong-v5", "CartPole-v1", "env_kwargs=pay=mean"]
    cells = [(name, task, 9 + len(name), 5) for name in ("+ a", "b=1, c=2") for task in tasks]
    rows = scores(*cells, blind=2)
    rows.loc[0, "score"] = np.nan
    (tmp_path / "mine.csv").write_text((written := WriteUp(rows)).scores_csv())
    assert WriteUp(read_scores(tmp_path / "mine.csv").table).markdown == written.markdown


def test_the_latex_has_booktabs_a_label_and_escaped_names():
    both = scores(("a_1", GAMES[0], 10, 6), ("50%", GAMES[0], 3, -2), blind=2)
    lines = as_latex(WriteUp(both).tables, "", "my_sweep").splitlines()
    assert r"task & levels & blind play & a\_1 & 50\% \\" in lines
    assert any("{[}$-$14.71, 10.71]$^\\dagger$" in line for line in lines)
    assert r"\label{tab:my-sweep-scores}" in lines
    assert lines.count(r"\toprule") == lines.count(r"\bottomrule") == 3


def test_the_aggregate_over_steps_is_of_normalised_returns():
    ends = {GAMES[0]: (1, 40), GAMES[1]: (5, 7.5)}  # From 0 to 1, and from 0 to 0.5.
    rows = [[task, 100 * i, end] for task in ends for i, end in enumerate(ends[task])]
    curves = pd.DataFrame(rows, columns=["task", "step", "score"])
    curves = curves.assign(method="a", split="train", seed=1)
    finals = scores(("a", GAMES[0], 40), ("a", GAMES[1], 7.5))
    figure = draw_aggregate(tidy(finals, curves), list(suites(finals)))
    steps, values = figure.axes[0].lines[0].get_data()
    assert values == pytest.approx(0.75 * steps / 100)
    assert steps[-1] == 100


def test_two_seeds_give_a_smooth_band_within_their_scores():
    rng = np.random.default_rng(0)
    rows = [[seed, step, 500 * rng.integers(2)] for seed in (1, 2) for step in range(100)]
    curves = pd.DataFrame(rows, columns=["seed", "step", "score"])
    figure = draw_curves(tidy(curves.assign(method="_a $x^$", task="CartPole", split="train")))
    (axes,) = figure.axes
    band = axes.collections[0].get_paths()[0].vertices[:, 1]
    assert 0 <= band.min() < band.max() <= 500
    assert np.abs(np.diff(axes.lines[0].get_ydata())).max() <= 100
    figure.draw_without_rendering()  # As mathematics, that label would raise an error.
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["_a $x^$"]


def test_a_failed_seed_leaves_no_mean_gap_or_difference_and_is_named_in_the_legend():
    rows = scores(("a", "Reach", 10, 6), ("b", "Reach", 14, 9))
    rows.loc[(rows["method"] == "b") & (rows["seed"] == 2), "score"] = np.nan
    means, differences = (as_text(each) for each in WriteUp(rows).tables)
    assert means["b"].tolist() == ["1 of 2 seeds failed", "1 of 2 seeds failed", "none"]
    assert differences["b − a"].tolist() == ["none", "none"]
    figure = draw_curves(tidy(rows, rows.assign(step=1), rows.assign(step=2)))
    labels = [text.get_text() for text in figure.legends[0].get_texts()]
    assert labels == ["a", "b (some seeds failed)"]


def test_a_mean_must_exceed_the_threshold_of_blind_play():
    assert [above_blind_play(mean, 2) for mean in (1, 2, 2.1, np.nan)] == [
        False,
        False,
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("values", "text"),
    [
        ([0.0012, 0.0014], "0.0013 [0.0000, 0.0026]"),
        ([1000.11, 1000.13], "1000.1 [1000.0, 1000.2]"),
        ([3e-9], "3.000e-09"),
        ([0, 0], "0.00 (no spread)"),
    ],
)
def test_a_number_has_the_digits_that_show_it_and_its_interval(values, text):
    rows = pd.DataFrame({"seed": range(len(values)), "score": values})
    (means,) = WriteUp(tidy(rows.assign(method="a", task="Reach", split="train"))).tables
    assert as_text(means)["a"].tolist() == [text]


def test_a_method_may_have_the_name_of_a_heading_or_of_blind_play():
    rows = scores(("task", GAMES[0], 10), ("blind play", GAMES[0], 5), blind=1)
    write_up = WriteUp(rows)
    shown = as_text(write_up.tables[0])
    assert list(shown) == ["task", "blind play", "task", "blind play (yours)"]
    assert [cell.split()[0] for cell in shown.iloc[0]] == ["Bigfish", "1.00", "10.00", "5.00"]
    assert "task & blind play & task" in as_latex(write_up.tables, "", "x")
