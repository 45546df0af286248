"""`python -m analysis.compare`."""

import json
import shutil
import subprocess
import sys

import pandas as pd
import pytest

from algos import c51_pendulum_madelon as c51
from analysis.compare import compare
from analysis.scoring.figures import draw_curves
from tests.analysis.support import run
from tests.support import ROOT


@pytest.fixture
def scored(tmp_path_factory):
    """Makes a run that scores `score` every 100 steps, and `final` or that at its end."""

    def scored(seed, score, steps=400, task="g", length=5, final=None, code="0", **settings):
        folder = tmp_path_factory.mktemp("run")
        settings |= {"seed": seed, "total_timesteps": steps}
        config = {"format_version": 1, "algorithm": "ppo_cssc", "script_sha256": code}
        config |= {"settings": settings, "args": settings}
        (folder / "config.json").write_text(json.dumps(config))
        (folder / "result.json").write_text("{}")
        rows = [(step, "train", score) for step in range(100, steps + 1, 100)]
        rows += [(steps, "final_test", each) for each in final or [score]]
        lines = [f"{step},{seed},{task},{split},{got},{length}\n" for step, split, got in rows]
        (folder / "episodes.csv").write_text(
            "step,agent,task,split,return,length\n" + "".join(lines)
        )
        return folder

    return scored


@pytest.fixture(autouse=True)
def working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def values(table):
    return [estimate.value for estimate in table.estimates]


def test_the_table_has_welchs_interval_and_each_arm_a_curve(scored):
    runs = [scored(score, score) for score in (1, 2, 3, 6, 7, 8)]
    write_up = compare(runs[:3], runs[3:])
    means, differences = map(values, write_up.tables)
    assert [(mean.mean, mean.n) for mean in means] == [(2, 3), (7, 3)]
    assert differences[0] == pytest.approx((5, 2.733, 7.267, 3), abs=1e-3)
    figure = draw_curves(write_up.table)
    assert [set(line.get_ydata()) for line in figure.axes[0].lines] == [{2}, {7}]


def test_training_episodes_are_in_no_score(scored):
    write_up = compare([scored(1, 100, final=[1, 3])], [scored(2, -100, final=[7])])
    assert write_up.scores["score"].tolist() == [2, 7]


@pytest.mark.parametrize("bad", ["nan", "inf"])
def test_returns_that_are_not_numbers_are_named_and_give_no_score(bad, scored, tmp_path, capsys):
    spoilt, healthy = scored(7, 1, final=[1, bad, 1]), scored(8, 2)
    with pytest.raises(SystemExit, match="no score"):
        run("scores", spoilt, healthy)
    first, second, *table = capsys.readouterr().out.splitlines()
    assert first.endswith("no score: 1 of 3 returns are NaN or infinite")
    assert second.endswith("final_test: 2.00")
    assert any("| 1 of 2 seeds failed" in line for line in table)
    arms = "--baseline", scored(1, 1), "--candidate", spoilt, healthy
    with pytest.raises(SystemExit, match="no score"):
        run("compare", *arms, "--output", tmp_path / "out.png")
    printed = " ".join(capsys.readouterr().out.split())
    assert "| g | unseen | 1.00 | 1 of 2 seeds failed |" in printed
    assert "| g | unseen | none |" in printed


def test_a_short_run_is_not_carried_forward(scored):
    baseline = [scored(1, 1), scored(2, 2), scored(3, 6, steps=2_000)]
    curve = draw_curves(compare(baseline, [scored(4, 0)]).table).axes[0].lines[0]
    assert max(curve.get_xdata()) == 400
    assert set(curve.get_ydata()) == {3}


def test_overlapping_repetitions_count_each_agent_once(tmp_path, capsys):
    def train(seed, **settings):
        folder = tmp_path / f"{seed}{len(settings)}"
        short = {
            "total_timesteps": 200,
            "learning_starts": 100,
            "repetitions": 3,
            "run_dir": folder,
        }
        return c51.train(c51.Args((1,), seed=seed, **short, **settings))

    write_up = compare(
        *([train(seed, **own) for seed in (1, 2, 3)] for own in ({}, {"gamma": 0.5}))
    )
    assert {mean.n for mean in values(write_up.tables[0])} == {5}
    assert "seed 3 is in" in capsys.readouterr().err
    assert write_up.notes == f"The sets differ in: gamma ({c51.Args.gamma}, 0.5)."


def test_one_run_cannot_count_twice(scored, tmp_path):
    one, other = scored(1, 1), scored(2, 2)
    with pytest.raises(ValueError, match="are the same run"):
        compare([one, one], [other])
    with pytest.raises(ValueError, match="seed 1 is the same agent in both sets"):
        compare([one], [other, shutil.copytree(one, tmp_path / "copy")])


def test_unlike_settings_are_named_within_and_between_the_arms(scored, tmp_path, capsys):
    baseline = scored(1, 1, gamma=0.9, n_step=1), scored(2, 1, gamma=0.99, n_step=1)
    candidate = scored(1, 2, gamma=0.9, n_step=3)
    run(
        "compare", "--baseline", *baseline, "--candidate", candidate, "--output", tmp_path / "a.png"
    )
    printed = capsys.readouterr()
    assert "the baseline's runs differ in gamma (0.9, 0.99)" in printed.err
    assert "The sets differ in: n_step (1, 3)." in printed.out
    assert "too few for a conclusion" in printed.out


@pytest.mark.parametrize("name", [None, "mine"])
@pytest.mark.parametrize("what", ["code", "task_code"])
def test_runs_of_different_code_are_different_methods(what, name, scored):
    old = scored(1, 5.24, exp_name=name, **{what: "a"})
    new = scored(2, 505, exp_name=name, **{what: "b"})
    run("scores", old, new)
    shown = pd.read_csv("scores-report.tables.csv").query("table == 'scores'")
    assert shown[["value", "seeds"]].values.tolist() == [[5.24, 1], [505, 1]]


def test_one_set_cannot_hold_runs_of_different_code(scored):
    with pytest.raises(ValueError, match="the baseline's runs are of different code"):
        compare([scored(1, 1), scored(2, 1, code="b")], [scored(3, 1)])


def test_sets_need_a_task_in_common(scored):
    with pytest.raises(ValueError, match="no task in common among g, h"):
        compare([scored(1, 1)], [scored(2, 1, task="h")])


def test_a_level_that_ends_at_once_is_named(scored, capsys):
    compare(*([scored(seed, 10, task="JumperEasy-v0:5", length=1)] for seed in (1, 2)))
    assert "every episode of JumperEasy-v0:5 ended on its first step" in capsys.readouterr().err


def test_a_tasks_name_is_drawn_as_it_is_written(scored, tmp_path):
    old, new = (scored(seed, 1, task="a $x^$") for seed in (1, 2))
    run("compare", "--baseline", old, "--candidate", new, "--output", tmp_path / "out.svg")
    assert "<!-- a $x^$, train -->" in (tmp_path / "out.svg").read_text()


def test_episodes_that_changed_since_the_run_finished_are_refused(experts, tmp_path):
    copy = shutil.copytree(experts["pendulum"], tmp_path / "copy")
    lines = (copy / "episodes.csv").read_text().splitlines(keepends=True)
    (copy / "episodes.csv").write_text("".join(lines[:-1]))
    with pytest.raises(ValueError, match=r"episodes\.csv is damaged"):
        compare([copy], [experts["pendulum"]])


def test_the_table_comes_before_a_figure_that_cannot_be_written(scored, unwritable, capsys):
    arms = "--baseline", scored(1, 1), "--candidate", scored(2, 3)
    with pytest.raises(SystemExit, match=r"cannot write .*out\.png"):
        run("compare", *arms, "--output", unwritable("out.png"))
    assert "| g | unseen | 1.00 | 3.00 |" in " ".join(capsys.readouterr().out.split())


@pytest.mark.slow
def test_printing_to_a_full_disk_gets_one_message(scored, tmp_path):
    command = [sys.executable, "-m", "analysis.compare", "--output", tmp_path / "out.png"]
    command += ["--baseline", scored(1, 1), "--candidate", scored(2, 3)]
    with open("/dev/full", "w") as full:
        ended = subprocess.run(command, cwd=ROOT, stdout=full, stderr=subprocess.PIPE, text=True)
    assert ended.returncode == 1
    assert ended.stderr == "error: cannot finish the output: [Errno 28] No space left on device\n"
