"""Real games through make and Snakemake; then every target, its jobs run in this process."""

import os
import shutil
import sys

import envpool
import numpy as np
import pandas as pd
import pytest

from analysis.states import pendulum_states
from reproduce.cli import command
from reproduce.measures import pendulum
from reproduce.model.jobs import Run, in_order
from reproduce.model.request import Request
from reproduce.output.outcome import Outcome
from reproduce.output.recorded import recorded_request
from reproduce.output.report import write_report
from reproduce.output.tables import as_cells
from reproduce.papers.catalogue import TARGETS, select
from reproduce.runner import qt
from reproduce.runner.cost import load_speeds
from reproduce.runner.wanted import in_turn
from tests.reproduce.support import as_released, run_here
from tests.support import make

SMOKE = Request("smoke")


def stamps(results):
    return {file.relative_to(results): file.stat().st_mtime_ns for file in results.glob("runs/*/*")}


def test_table_2_trains_once_and_a_failed_job_spares_the_others(tmp_path):
    results = tmp_path / "my résults $(x) 'q' {y}"
    words = ["reproduce-table2", "SCALE=smoke", "GAMES=Pong, star pilot easy"]
    request = Request.parse("smoke", "pong,starpilot easy")
    *_, blocked = (
        job for job in in_order(in_turn(select("table2", ""), request)) if isinstance(job, Run)
    )
    blocked.folder(results).mkdir(parents=True)
    (blocked.folder(results) / "notes.txt").touch()
    failed = make(*words, f"RESULTS={results}")
    assert (
        failed.returncode
        and f"{blocked.name} failed" in failed.stderr
        and f"logs/{blocked.name}.log" in failed.stderr
    )
    assert "Incomplete: 1 of 2 measurements" in failed.stdout

    (blocked.folder(results) / "notes.txt").unlink()
    second = make(*words, f"RESULTS={results}")
    assert second.returncode == 0 and "To do: 1 runs" in second.stderr
    assert second.stdout.count("tests no claim") == 2 and "**supported**" not in second.stdout
    table = pd.read_csv(results / request.folder() / "distill" / "table2.csv", index_col="game")
    assert (
        table.loc["Pong", "expert, paper"] == 148 and float(table.loc["Pong", "student, ours"]) > 0
    )
    assert table.index.tolist() == ["Pong"]
    assert "Not run (the paper's expert → student): Breakout" in second.stdout

    moved = shutil.copytree(results, tmp_path / "moved", copy_function=shutil.copy)
    before, third = stamps(moved), make(*words, f"RESULTS={moved}")
    assert third.returncode == 0 and "To do" not in third.stderr and stamps(moved) == before


def test_a_round_in_which_no_job_succeeds_names_the_job_and_its_cause(tmp_path):
    expert, *_ = in_order(in_turn(select("table1", "distill"), SMOKE))
    expert.folder(tmp_path).mkdir(parents=True)
    (expert.folder(tmp_path) / "notes.txt").touch()
    with pytest.raises(
        SystemExit, match=f"{expert.name} failed: .* neither empty nor a run folder"
    ):
        command(("table1",), "smoke", "distill", results=tmp_path)
    assert "Not run." in (tmp_path / "smoke" / "distill" / "table1.md").read_text()


def test_a_wrong_scale_is_one_message(tmp_path):
    answer = make("reproduce-table2", "SCALE=huge; echo hello", f"RESULTS={tmp_path}")
    assert (
        answer.returncode
        and answer.stderr.startswith("error: SCALE must be one of")
        and not answer.stdout
    )


def test_missing_qt_stops_before_any_job(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "envpool.procgen", None)
    with pytest.raises(SystemExit, match="libqt5gui5"):
        command(("table2",), results=tmp_path)
    assert not list(tmp_path.iterdir())
    monkeypatch.setattr(os, "geteuid", lambda: 1_000)
    with pytest.raises(SystemExit, match="libqt5gui5"):
        qt.ensure(install=True)


@pytest.fixture
def short_episodes(monkeypatch):
    """EnvPool's real games, timed out after 25 steps. Untrained agents often dawdle for 1,000."""
    make_pool = envpool.make_gymnasium

    class Short:
        def __init__(self, env_id, **options):
            self.pool, self.t = make_pool(env_id, **options), np.zeros(options["num_envs"], int)
            self.action_space, self.reset = self.pool.action_space, self.pool.reset

        def step(self, actions, ids):
            if (self.t[ids] < 0).all():  # The step after an episode's end only resets.
                self.t[ids] = 0
                return self.pool.reset(ids)
            frames, rewards, terminated, truncated, info = self.pool.step(actions, ids)
            truncated = truncated | (self.t[ids] == 24)
            self.t[ids] = np.where(terminated | truncated, -1, self.t[ids] + 1)
            return frames, rewards, terminated, truncated, info

    monkeypatch.setattr(envpool, "make_gymnasium", Short)


def measure_here(targets, request, results, **at_most):
    run_here(targets, request, results, **at_most)
    shutil.rmtree(results / "runs")  # Drawing needs the measurements alone.


@pytest.mark.usefixtures("short_episodes")
def test_the_small_studies_are_made_from_real_runs_and_shown_beside_the_recorded(tmp_path):
    request = Request("quick", budget=0.002)
    targets = [target for target in TARGETS if target.study_for(request)]
    measure_here(targets, request, tmp_path, states=24, stride=16, episodes=2, steps=64)
    assert len(targets) == 4
    for target in targets:
        outcome = Outcome(target, request, tmp_path)
        assert all(file.stat().st_size for file in outcome.write(tmp_path))
        rows = as_cells(outcome.tables[0])
        sources = {row[0].partition(":")[0] for row in rows} - {"paper"}
        assert sources == ({"this run", "recorded"} if recorded_request(target) else {"this run"})
        # No training episode ends in so few steps, so the area under the curve is left out.
        assert "not run" not in {cell for row in rows for cell in row[:5]}
        assert any(row[1].startswith("blind play") for row in rows)
        assert {verdict.word for verdict in outcome.verdicts} == {"not tested"}


@pytest.mark.usefixtures("short_episodes")
def test_every_target_is_made_from_real_runs(tmp_path, monkeypatch):
    # On all 4,900 states, the SVMs alone would take minutes.
    monkeypatch.setattr(pendulum, "pendulum_states", lambda level: pendulum_states(level)[::9])
    measure_here(TARGETS, SMOKE, tmp_path)
    for target in TARGETS:
        outcome = Outcome(target, SMOKE, tmp_path)
        endings = {file.suffix for file in outcome.write(tmp_path) if file.stat().st_size}
        assert endings >= ({".md", ".png", ".pdf"} if target.figure else {".md", ".csv", ".tex"}), (
            target.heading
        )
        assert outcome.found == outcome.needs and {v.word for v in outcome.verdicts} <= {
            "not tested"
        }
        # Short runs excuse the claims, but each must still find its numbers in what was measured.
        parts = [part for claim in target.claims for part in claim.test(outcome.data)]
        needs_more_levels = target.paper == "distill" and target.name in ("table1", "figure3")
        if target.claims and not needs_more_levels:
            assert any(part.interval() for part in parts), target.heading

    # Released measurements of saliency have neither a scaled sum nor an untrained network.
    for file in tmp_path.glob("measurements/salient_pixels-*.csv"):
        old = pd.read_csv(file).drop(columns="scaled_sum").query("network != 'untrained'")
        old.to_csv(file, index=False)
        as_released(file.with_suffix(".json"))
    counts, sums, _ = Outcome(select("table2", "distill")[0], SMOKE, tmp_path).tables
    assert "not run" not in {cell for row in as_cells(counts) for cell in row}
    assert {row[-1] for row in as_cells(sums)} == {"not run"}

    # With every other measurement lost, all still draws, and says so.
    for mark in sorted(tmp_path.glob("measurements/*.json"))[::2]:
        mark.unlink()
    page = write_report(SMOKE, tmp_path, load_speeds(tmp_path, cuda=False)).read_text()
    assert "Incomplete: " in page and "<h4>Yours</h4>" in page
