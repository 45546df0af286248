"""Real games through make and Snakemake; then every target, its jobs run in this process."""

import json
import os
import platform
import shutil
import sys

import envpool
import numpy as np
import pandas as pd
import pytest

from analysis.states import pendulum_states
from reproduce.cli import main
from reproduce.commands.run import show
from reproduce.measures import pendulum
from reproduce.measures.runs import ATTEMPTS
from reproduce.measures.versions import code_digest
from reproduce.model.request import Request
from reproduce.output.outcome import Outcome
from reproduce.papers.catalogue import TARGETS, select
from reproduce.runner import attempts, hardware, qt
from tests.reproduce.support import run_here, runs_of
from tests.support import make

SMOKE = Request("smoke")


def stamps(results):
    return {file.relative_to(results): file.stat().st_mtime_ns for file in results.glob("runs/*/*")}


def block(run, results):
    """A script refuses a folder that holds this."""
    run.folder(results).mkdir(parents=True)
    (notes := run.folder(results) / "notes.txt").touch()
    return notes


@pytest.mark.slow
def test_table_2_trains_once_and_a_failed_job_spares_the_others(tmp_path, capsys):
    results, games = tmp_path / "my résults $(x) 'q' {y}", "Pong, star pilot easy"
    request = Request.parse("smoke", games)
    blocked = runs_of(select("table2", ""), request)[-1]
    notes = block(blocked, results)
    failed = make("reproduce-table2", "SCALE=smoke", f"GAMES={games}", f"RESULTS={results}")
    assert failed.returncode
    assert f"{blocked.name} failed" in failed.stderr
    assert f"logs/{blocked.name}.log" in failed.stderr
    assert "Incomplete: 1 of 2 measurements" in failed.stdout

    notes.unlink()
    words = ["table2", "--scale", "smoke", "--games", games, "--results"]
    main([*words, str(results)])
    output, errors = capsys.readouterr()
    assert "To do: 1 runs" in errors
    assert "is too short to test a claim" in " ".join(output.split())
    written = (results / request.folder() / "distill" / "table2.md").read_text()
    assert f"| {hardware.cpu_name()} |" in " ".join(written.split())
    table = pd.read_csv(results / request.folder() / "distill" / "table2.csv", index_col="game")
    assert table.loc["Pong", "expert, paper"] == 148
    assert float(table.loc["Pong", "student, ours"]) > 0
    assert table.index.tolist() == ["Pong"]

    # The attempt that was refused is not among those that the run rests on.
    (attempt,) = json.loads((blocked.folder(results) / ATTEMPTS).read_text())["attempts"]
    assert attempt["git_commit"] == attempts.git_commit()
    for file in [*results.glob("runs/*/*.json"), *results.glob("measurements/*.json")]:
        assert str(tmp_path) not in file.read_text()
        assert f'"{platform.node()}"' not in file.read_text()

    moved = shutil.copytree(results, tmp_path / "moved", copy_function=shutil.copy)
    before = stamps(moved)
    main([*words, str(moved)])
    assert "To do" not in capsys.readouterr().err
    assert stamps(moved) == before


@pytest.mark.slow
def test_a_round_in_which_no_job_succeeds_names_the_job_and_its_cause(tmp_path):
    expert = runs_of(select("table1", "distill"), SMOKE)[0]
    block(expert, tmp_path)
    with pytest.raises(SystemExit, match=f"{expert.name} failed: .* is not a run folder"):
        main(["table1", "--scale", "smoke", "--paper", "distill", "--results", str(tmp_path)])
    assert "Not run." in (tmp_path / "smoke" / "distill" / "table1.md").read_text()


@pytest.mark.slow
def test_a_wrong_scale_is_one_message(tmp_path):
    answer = make("reproduce-table2", "SCALE=huge; echo hello", f"RESULTS={tmp_path}")
    assert answer.returncode
    assert answer.stderr.startswith("error: SCALE must be one of")
    assert not answer.stdout


def test_missing_qt_stops_before_any_job(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "envpool.procgen", None)
    with pytest.raises(SystemExit, match="libqt5gui5"):
        main(["table2", "--results", str(tmp_path)])
    assert not list(tmp_path.glob("[!.]*"))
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


@pytest.mark.slow
@pytest.mark.usefixtures("short_episodes")
def test_the_default_table_2s_are_made_by_small_agents_and_shown_beside_the_recorded(
    tmp_path, capsys
):
    request, targets = Request("quick", budget=0.002), select("table2", "")
    measure_here(targets, request, tmp_path, states=24, stride=16, episodes=2)
    capsys.readouterr()
    assert not show(targets, request, tmp_path)
    assert len(capsys.readouterr().out.splitlines()) <= 68  # Long paths wrap.
    for target in targets:
        outcome = Outcome(target, request, tmp_path)
        assert all(file.stat().st_size for file in outcome.write(tmp_path))
        assert outcome.found == outcome.needs
        assert {verdict.word for verdict in outcome.verdicts} == {"not tested"}
        own, _, recorded = outcome.markdown().partition("Recorded, not from this run")
        assert "blind play" in own
        assert recorded


@pytest.mark.slow
@pytest.mark.usefixtures("short_episodes")
def test_every_target_is_made_from_real_runs(tmp_path, monkeypatch, request):
    # On all 4,900 states, the SVMs alone would take minutes.
    monkeypatch.setattr(pendulum, "pendulum_states", lambda level: pendulum_states(level)[::9])
    request.addfinalizer(code_digest.cache_clear)  # It would keep the digests of the patched code.
    measure_here(TARGETS, SMOKE, tmp_path)
    for target in TARGETS:
        outcome = Outcome(target, SMOKE, tmp_path)
        endings = {file.suffix for file in outcome.write(tmp_path) if file.stat().st_size}
        expected = {".md", ".png", ".pdf"} if target.figure else {".md", ".csv", ".tex"}
        assert endings >= expected, target.heading
        assert outcome.found == outcome.needs
        assert {verdict.word for verdict in outcome.verdicts} <= {"not tested"}
        # Short runs test no claim, but each must still find its numbers in what was measured.
        parts = [part for claim in target.claims for part in claim.test(outcome.data)]
        needs_more_levels = target.paper == "distill" and target.name in ("table1", "figure3")
        # An untrained Rainbow takes one action, so it has no triplets. PPO's control has its code.
        if target.claims and not needs_more_levels and target.name != "controls-loss-rainbow":
            assert any(part.interval() for part in parts), target.heading

    # With every other measurement lost, all still draws, and says so.
    for mark in sorted(tmp_path.glob("measurements/*.json"))[::2]:
        mark.unlink()
    main(["report", "--scale", "smoke", "--device", "cpu", "--results", str(tmp_path)])
    page = (tmp_path / "smoke" / "report.html").read_text()
    assert "Incomplete: " in page
    assert "<h4>Yours</h4>" in page
