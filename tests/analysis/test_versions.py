import hashlib
import json

import pytest

from analysis.runs import versions
from analysis.runs.versions import code_label, describe, has_our_network, is_listed
from tests.support import ROOT

SCRIPT = '''"""A script."""
from torch import nn
WIDTH = 4
class Args:
    rate = 0.1
    """the step size"""
def activation():
    return nn.ReLU()
class Network(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Linear(2, WIDTH), activation())
def train():
    return f"{Args.rate:.{WIDTH}f}"  # A comment.
'''


def sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()


def learns_the_same(algorithm, digest, **args):
    config = {"algorithm": algorithm, "script_sha256": digest, "args": args}
    return code_label(config) == f"{algorithm}.py"


def test_todays_scripts_are_in_the_table():
    scripts = [file for file in ROOT.glob("algos/*.py") if b"\nclass Args" in file.read_bytes()]
    assert {file.stem for file in scripts} == set(versions.table())
    for file in scripts:
        today, entry = describe(file.read_bytes()), versions.table()[file.stem]
        assert (today.code, today.sha256 in entry["sha256"]) == (entry["code"], True), (
            f"{file.name} has been edited, so its runs get new names. Run `reproduce record "
            "scripts`, which checks that it learns what it did, and commit analysis/versions.json"
        )


def test_the_scripts_behind_the_recorded_results_are_in_the_table():
    for mark in (ROOT / "reproduce" / "recorded" / "measurements").glob("*.json"):
        for run in json.loads(mark.read_text())["runs"].values():
            assert is_listed(run["algorithm"], run["script_sha256"]), mark.name


def test_an_unknown_script_is_like_none_of_ours(tmp_path):
    assert not learns_the_same("ppo_cssc", "0" * 64)
    assert not has_our_network(tmp_path, "ppo_cssc", "0" * 64)
    assert not learns_the_same("../analysis/files", "0" * 64)


def test_a_released_run_is_not_todays_where_learning_has_changed():
    released, today = versions.table()["distill_amn"]["sha256"][0], versions.today("distill_amn")
    args = {"task_order": "each-step", "train_frequency": 4}
    assert learns_the_same("distill_amn", released, **args, num_envs=16)
    assert not learns_the_same("distill_amn", released, **args, num_envs=1)
    assert learns_the_same("distill_amn", today.sha256, **args, num_envs=1)


def test_the_files_that_a_copy_imports_are_part_of_its_label():
    config = {"algorithm": "mine", "script_sha256": "a" * 64, "helpers": ["b" * 64]}
    assert code_label(config) == "mine.py aaaaaaaaaa bbbbbbbbbb"


def test_the_digests_are_the_same_in_every_python():
    assert describe(SCRIPT.encode())[1:] == ("f74e80a5e51e", "c854aa2c469e")


@pytest.fixture
def script(tmp_path, monkeypatch):
    """A project whose one script is in the table."""
    entry = describe(SCRIPT.encode())._asdict() | {"sha256": [sha256(SCRIPT)]}
    monkeypatch.setattr(versions, "ALGOS", tmp_path)
    monkeypatch.setattr(versions, "table", lambda: {"mine": entry})
    return tmp_path / "mine.py"


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("A comment", "Another", (True, True)),
        ("the step size", "Adam's step size", (True, True)),
        ("0.1", "0.2", (False, True)),
        ("ReLU", "Tanh", (False, False)),
        ("WIDTH = 4", "WIDTH = 8", (False, False)),
    ],
)
def test_an_edit_counts_unless_it_is_prose(old, new, expected, script, tmp_path):
    def likeness(text):
        digest = sha256(text)
        return learns_the_same("mine", digest), has_our_network(tmp_path, "mine", digest)

    script.write_text(SCRIPT.replace(old, new))
    assert likeness(SCRIPT) == expected
    assert likeness(script.read_text()) == (True, True)


def test_the_copy_that_reproduce_kept_shows_a_runs_network(script, tmp_path):
    then, run = SCRIPT.replace("ReLU", "Tanh"), tmp_path / "results" / "runs" / "one"
    script.write_text(then.replace("0.1", "0.2"))
    assert not has_our_network(run, "mine", sha256(then))
    kept = versions.kept_script(tmp_path / "results", "mine", sha256(then))
    kept.parent.mkdir(parents=True)
    kept.write_text(then)
    assert has_our_network(run, "mine", sha256(then))
