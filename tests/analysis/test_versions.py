import hashlib
import json
import subprocess

import pytest

from analysis import versions
from analysis.versions import has_our_network, learns_the_same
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


@pytest.mark.parametrize("algorithm", versions.scripts())
def test_todays_scripts_are_listed(algorithm):
    today = sha256((ROOT / "algos" / f"{algorithm}.py").read_text())
    assert today in [version.sha256 for version in versions.listed(algorithm)], (
        "run `python -m analysis.versions`, with --new-learning or --new-network (see its --help) "
        "if the edit changes results, and commit analysis/versions.csv"
    )


def test_the_scripts_behind_the_recorded_results_are_listed():
    for mark in (ROOT / "reproduce" / "recorded" / "measurements").glob("*.json"):
        runs = json.loads(mark.read_text())["runs"].values()
        for algorithm, script in {(run["algorithm"], run["script_sha256"]) for run in runs}:
            assert versions.then_and_now(algorithm, script), mark.name


def test_an_unknown_script_is_like_none_of_ours():
    assert not learns_the_same("ppo_cssc", "0" * 64)
    assert not has_our_network("ppo_cssc", "0" * 64)
    assert not learns_the_same("../analysis/files", "0" * 64)


def test_the_digests_are_the_same_in_every_python():
    assert versions.describe("mine", SCRIPT.encode())[2:4] == ("f74e80a5e51e", "c854aa2c469e")


def commit(file):
    git = ["git", "-C", file.parent, "-c", "user.name=A", "-c", "user.email=a@example.org"]
    for words in (["init"], ["add", file.name], ["commit", "-m", "Edit"]):
        subprocess.run([*git, *words], check=True, capture_output=True)


@pytest.fixture
def script(tmp_path, monkeypatch):
    """A project whose one script is committed and listed."""
    monkeypatch.setattr(versions, "ALGOS", tmp_path)
    monkeypatch.setattr(versions, "LIST", tmp_path / "versions.csv")
    versions.LIST.touch()
    file = tmp_path / "mine.py"
    file.write_text(SCRIPT)
    commit(file)
    versions.main()
    return file


def likeness(text):
    return learns_the_same("mine", sha256(text)), has_our_network("mine", sha256(text))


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
def test_an_edit_that_is_not_listed_counts_unless_it_is_prose(old, new, expected, script):
    script.write_text(SCRIPT.replace(old, new))
    assert likeness(SCRIPT) == expected
    assert likeness(script.read_text()) == (True, True)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({}, (True, True)),
        ({"new_learning": ("mine",)}, (False, True)),
        ({"new_network": ("mine",)}, (False, False)),
    ],
)
def test_one_command_lists_every_version_since_the_last(flags, expected, script):
    between = SCRIPT.replace("ReLU()", "ReLU(True)")
    script.write_text(between)
    commit(script)
    script.write_text(SCRIPT.replace("ReLU()", "ReLU(inplace=True)"))
    versions.main(**flags)
    assert likeness(SCRIPT) == likeness(between) == expected
    assert len(versions.listed("mine")) == 3
