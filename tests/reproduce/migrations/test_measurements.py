"""Release a54cebb's measurements of a student with all its experts open as today's kinds.

The export beside this file was written by that release, from seed 1 of its FruitBot study.
"""

import gzip
import json
from pathlib import Path

import pytest

from reproduce.cli import main
from reproduce.measures import store
from reproduce.measures.integrity import has_its_runs
from reproduce.model.frames import where
from reproduce.model.request import Request
from reproduce.output.outcome import Outcome
from reproduce.papers.catalogue import select
from reproduce.runner.wanted import in_turn, left_to_do

EXPORT = Path(__file__).with_name("fruitbot-a54cebb.json.gz")
REQUEST = Request.parse("mini", "fruitbot", "1")
TARGETS = [select(name, "distill")[0] for name in ("table2", "table3", "figure8")]
LEVEL = "FruitbotEasy-v0:201"


@pytest.fixture
def released(tmp_path):
    """A results folder as the release left it."""
    for name, entry in json.loads(gzip.decompress(EXPORT.read_bytes()))["measurements"].items():
        store.write(tmp_path / "measurements" / f"{name}.json", entry["csv"], entry["about"])
    return tmp_path


def test_a_folder_opens_with_its_numbers_and_nothing_left_to_do(released):
    assert left_to_do(in_turn(TARGETS, REQUEST, released), released) == []
    saliency, separability, unseen = (Outcome(t, REQUEST, released).data for t in TARGETS)
    assert where(saliency, on=LEVEL)["pixels"].tolist() == [1324.75, 1897.97, 3732.34]
    columns = ["all_features", "from_other", "from_untrained", "from_input"]
    assert where(separability, on=LEVEL)[columns].to_numpy().tolist() == [
        [84.05, 82.75, 55.4, 74.25],
        [84.7, 84.75, 60.9, 82.65],
    ]
    assert where(unseen, network="student")["return"].tolist() == [-2.72656]
    assert where(unseen, on=LEVEL)["return"].tolist() == [-1.35938]
    assert len(list(released.glob("measurements/replaced/*"))) == 6


def test_an_export_gives_the_recorded_measurements(tmp_path):
    main(["import", str(EXPORT), "--results", str(tmp_path)])
    for job in in_turn(TARGETS, REQUEST, tmp_path):
        assert store.csv_text(job.done_file(tmp_path)) == store.csv_text(
            job.done_file(store.RECORDED)
        )


def test_a_damaged_one_is_named_and_not_converted(released, capsys):
    (file,) = released.glob("measurements/level_saliency-*.csv")
    file.write_text(file.read_text().replace("1", "2", 1))
    assert not Outcome(TARGETS[0], REQUEST, released).found
    assert f"{file.stem} is damaged" in capsys.readouterr().err
    assert (file.parent / "replaced" / file.name).exists()


def test_one_that_edited_code_made_stays_stale(released):
    (mark,) = released.glob("measurements/level_saliency-*.json")
    mark.write_text(json.dumps(json.loads(mark.read_text()) | {"code": "0123456789ab"}))
    assert "is stale" in Outcome(TARGETS[0], REQUEST, released).faults[0]


@pytest.mark.slow
def test_the_shipped_weights_play_the_returns_that_were_converted():
    jobs = [job for job in in_turn(TARGETS, REQUEST, store.RECORDED) if job.kind == "level_returns"]
    (job,) = [job for job in jobs if has_its_runs(job, store.RECORDED)]
    now = job.function(job.after[0].folder(store.RECORDED), cuda=False, **job.options)
    # Another processor's rounding may change a few episodes.
    assert now["return"].mean() == pytest.approx(-1.35938, abs=0.2)
