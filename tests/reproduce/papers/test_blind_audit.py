"""The papers' Procgen scores beside blind play."""

import shutil

import envpool
import numpy as np
import pytest

from analysis.intervals import Interval
from reproduce.measures import store
from reproduce.measures.blind import blind_by_game, blind_by_level
from reproduce.model.request import Request
from reproduce.model.table import Published
from reproduce.output.tables import as_cells
from reproduce.papers import blind_audit
from reproduce.papers.blind_audit import Blind, Count, Row
from reproduce.papers.distill import pixel_robustness, pixel_runs
from tests.support import FakePool

CHEAPEST = blind_audit.measurement("FruitbotHard-v0")


def test_a_score_is_above_only_beyond_both_intervals():
    blind = Blind(random=Interval(2, 1, 3, 160), held=Interval(5, 4, 6, 160), key="up")
    scores = {str(score): Published(score) for score in (2, 3.5, 4, 6, 6.5)}
    row = Row("Table 5", "Maze", "test", scores, blind)
    assert list(row.positions().values()) == ["below", "below", "level", "level", "above"]
    assert blind_audit.count([row]) == Count(5, above=1, level=2, below=2, above_random=4)


def test_the_coinrun_levels_are_those_that_the_paper_scale_plays():
    paper = Request("paper")
    own, first = pixel_runs.settings(paper, "CoinrunEasy-v0"), pixel_robustness.FIRST_LEVEL
    assert blind_audit.COINRUN.options["training"] == list(own.levels(1))
    assert blind_audit.COINRUN.options["unseen"] == list(range(first, first + own.unseen_levels))


@pytest.fixture
def two_keys(monkeypatch):
    """One step an episode. Action 3 pays 1 before level 100, and 2 after, where action 7 pays 9."""

    def make(env_id, env_seed, start_level=0, **_):
        prizes = {3: 1} if start_level < 100 else {3: 2, 7: 9}

        class Pool(FakePool):
            actions = 15

            def frame(self, i):
                return np.zeros((3, 8, 8), np.uint8)

            def play(self, i, action):
                return prizes.get(action, 0), True, False

        return Pool(env_id, env_seed)

    monkeypatch.setattr(envpool, "make_gymnasium", make)


@pytest.mark.usefixtures("two_keys")
def test_the_key_is_not_chosen_on_the_levels_that_score_it():
    def held(table):
        return table.query("policy == 'constant'")[["levels", "action", "mean", "n"]].to_numpy()

    by_level = blind_by_level(False, "CoinrunEasy-v0", [1, 2], [100, 101, 102, 103])
    assert held(by_level).tolist() == [["unseen", 3, 2, 4]]
    assert held(blind_by_game(False, "CoinrunEasy-v0", 11, 2, 8)).tolist() == [["all", 3, 1, 8]]


def test_every_printed_score_is_set_beside_blind_play():
    assert blind_audit.faults() == []
    summary = as_cells(blind_audit.summary_table())
    # Games × methods, for each split: 12 × 3, 8 × 2 and 16 × 3.
    assert [row[2] for row in summary[:-2]] == ["36", "36", "16", "16", "48", "48", "200"]
    assert [row[2:4] for row in summary[-2:]] == [["32", "17"], ["32", "30"]]  # Both plain PPOs.
    ppo = {(row[0], row[1]): row for row in as_cells(blind_audit.scores_table("Table 7"))}
    assert ppo["Bigfish", "test"][-1] == "all"
    assert ppo["Starpilot", "test"][-1] == ""
    assert as_cells(blind_audit.coinrun_table())[-1] == ["holding right+up", "69 [60, 78]"]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "measurements").mkdir()
    for file in store.RECORDED.glob("measurements/blind_by_*"):
        shutil.copy(file, tmp_path / "measurements")
    return tmp_path


@pytest.mark.slow
def test_an_edited_recording_is_named_and_measured_again(folder):
    file = CHEAPEST.done_file(folder).with_suffix(".csv")
    recorded = file.read_text()
    file.write_text(recorded.replace("1", "2", 1))
    assert blind_audit.faults(folder) == [f"{file.name} is damaged, or was edited"]
    blind_audit.record(folder)
    assert file.read_text() == recorded
