"""The results folders, sweeps and exports of earlier releases open whole, and retrain nothing.

fixtures/write_results.py wrote 9acde12's archive, and fixtures/write_release.py a54cebb's.
"""

import gzip
import json
import shutil
import tarfile
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

from analysis.files import read_json
from reproduce.cli import main
from reproduce.measures.runs import describe_run
from reproduce.model.request import Request
from reproduce.output.outcome import Outcome
from reproduce.papers.catalogue import select
from reproduce.sweeps.grid import make_grid, read_entry
from tests.reproduce.commands.conftest import own_folder, trained  # noqa: F401
from tests.support import ROOT

pytestmark = [
    pytest.mark.usefixtures("own_folder"),
    pytest.mark.filterwarnings("ignore:.*Overriding environment"),
]


def extract(name):
    with tarfile.open(ROOT / "tests" / "fixtures" / f"{name}.tar.xz") as archive:
        archive.extractall(filter="data")


def sweep(words, seeds):
    main(["sweep", *words.split(), "--seeds", str(seeds), "--device", "cpu"])


def table(name):
    return pd.read_csv(f"results/sweeps/{name}.csv")[["method", "task", "seed", "score"]]


def contents(pattern):
    return {file: file.read_bytes() for file in Path("results").glob(pattern)}


@pytest.mark.parametrize("imported", [False, True])
def test_9acde12s_sweeps_give_their_scores_again_without_training(imported, trained):  # noqa: F811
    extract("9acde12-results")
    sweeps, measured = read_json(Path("sweeps.json")), contents("measurements/*.csv")
    stored = {name: table(name) for name in sweeps}
    if imported:
        shutil.rmtree("results")
        main(["import", "export.json.gz"])
        exported = json.loads(gzip.decompress(Path("export.json.gz").read_bytes()))
        assert {file.stem for file in measured} == exported["measurements"].keys()
    runs = contents("runs/*/*")
    for name, words in sweeps.items():
        sweep(words, seeds=1)
        pd.testing.assert_frame_equal(table(name), stored[name])
    assert trained == []
    assert contents("runs/*/*") == runs
    assert contents("measurements/*.csv") == measured


def test_a_sweeps_runs_have_the_names_that_9acde12_gave_them():
    extract("9acde12-results")
    for words, names in read_json(Path("names.json")).items():
        script, *flags = words.split()
        runs = [cell.runs[0] for cell in make_grid([read_entry(script)], flags, [1], None)]
        if runs[0].role == "student":
            runs = [replace(x, args=replace(x.args, experts=(Path("expert"),))) for x in runs]
        assert [run.name for run in runs] == names


@pytest.mark.slow
def test_9acde12s_paused_runs_of_our_script_and_of_a_copy_go_on_under_their_names():
    extract("9acde12-results")
    folders = sorted(Path("results/runs").iterdir())
    paused = [folder for folder in folders if (folder / "checkpoint.pt").exists()]
    finished = contents("runs/*/result.json")
    sweep(read_json(Path("sweeps.json"))["paused"], seeds=2)
    assert sorted(Path("results/runs").iterdir()) == folders
    assert finished.items() <= contents("runs/*/result.json").items()
    assert [read_json(run / "result.json")["resumes"][0]["step"] for run in paused] == [64, 64]
    assert table("paused")["score"].count() == 4


def a54cebb_sweep(seeds):
    sweep(f"ppo_cssc_gym {read_json(Path('scripts.json'))['ppo_cssc_gym']['words']}", seeds)
    return table("ppo_cssc_gym")


def test_a54cebbs_sweep_keeps_its_finished_run_and_resumes_the_paused_one(trained):  # noqa: F811
    extract("a54cebb")
    first, second = sorted(Path("results/runs").iterdir())
    before = describe_run(first)
    assert a54cebb_sweep(seeds=2)["seed"].tolist() == [1, 2]
    assert trained == [second.name]
    assert describe_run(first) == before
    assert read_json(second / "result.json")["resumes"][0]["step"] == 64


@pytest.mark.parametrize("imported", [False, True])
def test_a54cebbs_measurements_and_their_export_open_without_their_runs(imported):
    extract("a54cebb")
    shutil.rmtree("results" if imported else "results/runs")
    if imported:
        main(["import", "export.json.gz"])
    outcome = Outcome(*select("table1", "distill"), Request("smoke"), Path("results"))
    assert len(outcome.found) == 2
    assert not outcome.faults
    assert a54cebb_sweep(seeds=1)["score"].tolist() == [35]
    assert not Path("results/runs").exists()
