"""What a release stored must open in every later one.

Commit 4236387 wrote the folders in fixtures/. Each archive is named after the commit that wrote it
(see write_release.py and write_9acde12.py).
"""

import hashlib
import json
import os
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch
import tyro

from algos import c51_pendulum_madelon as c51
from algos import ppo_cssc
from algos.ppo_cssc import PPONetwork
from algos.rainbow_cssc import RainbowNetwork
from algos.rainbow_expert import ExpertNetwork
from analysis.agents import load_agent, load_pendulum_agents
from analysis.files import InputError
from analysis.robustness import pendulum_returns
from analysis.runs.episodes import read_episodes
from analysis.states import load_states
from reproduce.cli import main
from reproduce.measures.runs import damage
from tests.support import (
    ALL_SCRIPTS,
    ROOT,
    episode_rows,
    result,
    resumed_at,
    same_weights,
    watch_updates,
)

FIXTURES = ROOT / "tests" / "fixtures"


RELEASES = ["a54cebb", "9acde12"]
C51 = "c51_pendulum_madelon"


@pytest.fixture(scope="module")
def release(request, tmp_path_factory):
    """Its archive, unpacked. Only the tests that copy a run may change one."""
    folder = tmp_path_factory.mktemp(request.param)
    with tarfile.open(FIXTURES / f"{request.param}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


def stored(release, name):
    """The `words` that trained this script's runs, and the `outputs` of the finished one."""
    return json.loads((release / "scripts.json").read_text())[name]


def train(name, release, folder, *flags):
    words = stored(release, name)["words"].replace("finished/", f"{release}/finished/").split()
    words += [*map(str, flags), "--no-cuda", "--run-dir", str(folder)]
    return ALL_SCRIPTS[name].train(tyro.cli(ALL_SCRIPTS[name].Args, args=words))


def contents(run):
    return {file.name: file.read_bytes() for file in run.glob("[!.]*") if file.is_file()}


def migrate(original, tmp_path):
    """A converted copy, which must still hold all that the original does."""
    run = shutil.copytree(original, tmp_path / "old")
    main(["migrate", str(run)])
    assert set(contents(original).values()) - set(contents(run).values()) <= {
        (original / "config.json").read_bytes()  # It gains an id, if it had none.
    }
    return run


@pytest.mark.parametrize("name", ALL_SCRIPTS)
@pytest.mark.parametrize("release", RELEASES, indirect=True)
def test_a_finished_run_of_each_script_opens_and_stays_as_it_is(release, name):
    before = contents(run := release / "finished" / name)
    if "pendulum" in name:
        outputs = load_pendulum_agents(run)[0](torch.ones(1, 30))
    else:
        state = torch.ones(1, 4) if "gym" in name else torch.full((1, 3, 64, 64), 200)
        outputs = load_agent(run, None, False, None, ())(state)
    torch.testing.assert_close(outputs, torch.tensor(stored(release, name)["outputs"]))
    if "rainbow" in name:
        assert len(load_states(run)[0]) == 4
    assert damage(run) is None
    with pytest.raises(SystemExit, match="the code has been edited"):
        train(name, release, run)
    assert contents(run) == before


@pytest.mark.parametrize("release", ["9acde12"], indirect=True)
def test_the_shorter_run_inside_one_that_was_trained_further_opens(release):
    run = release / "kept" / C51 / "at-200"
    (agent,) = load_pendulum_agents(run)
    assert abs(pendulum_returns(agent, [1])[0] - result(run)["scores"]["eval"]) < 20
    assert read_episodes(run)["split"].value_counts().to_dict() == {"eval": 50, "train": 1}
    assert damage(run) is None


PAUSED = [f"paused/{name}" for name in ALL_SCRIPTS]
PAUSED += ["evaluating/rainbow_expert", "evaluating/ppo_cssc"]


@pytest.mark.parametrize(
    ("release", "folder"),
    [
        *(("a54cebb", x) for x in [*PAUSED, "plain/ppo_cssc", "bfloat16/ppo_cssc"]),
        *(("9acde12", x) for x in [*PAUSED, "updating/ppo_cssc", f"writing/{C51}"]),
    ],
    indirect=["release"],
)
def test_a_migrated_run_goes_on_from_its_step_and_is_scored_once(release, folder, tmp_path):
    name, step = Path(folder).name, torch.load(release / folder / "checkpoint.pt")["step"]
    old, unbroken = migrate(release / folder, tmp_path), release / "finished" / name
    run = train(name, release, tmp_path / "new", "--resume-from", old)
    assert resumed_at(run) == [step]
    assert result(run)["steps"] == result(unbroken)["steps"]
    assert result(run)["sha256"].keys() >= result(unbroken).get("sha256", {}).keys()
    assert result(run)["scores"].keys() == result(unbroken)["scores"].keys()
    splits = [read_episodes(each).query("split != 'train'")["split"] for each in (run, unbroken)]
    assert splits[0].tolist() == splits[1].tolist()


@pytest.mark.parametrize(
    ("folder", "steps"),
    [
        (f"paused/{C51}", 400),
        ("paused/distill_pendulum_madelon", 400),
        (f"writing/{C51}", 400),
        (f"kept/{C51}", 800),
    ],
)
@pytest.mark.parametrize("release", ["9acde12"], indirect=True)
def test_a_migrated_pendulum_run_goes_on_bit_for_bit(release, folder, steps, tmp_path):
    name, total = Path(folder).name, ["--total-timesteps", steps]
    if not same_weights(train(name, release, tmp_path / "here"), release / "finished" / name):
        pytest.skip("this processor rounds otherwise than the one that wrote the archive")
    old = migrate(release / folder, tmp_path)
    run = train(name, release, tmp_path / "new", *total, "--resume-from", old)
    whole = train(name, release, tmp_path / "whole", *total)
    assert episode_rows(run) == episode_rows(whole)
    assert same_weights(run, whole)


@pytest.mark.parametrize("release", ["9acde12"], indirect=True)
def test_a_kept_expert_is_trained_further_with_its_replay(release, tmp_path):
    old = migrate(release / "kept" / "rainbow_expert", tmp_path)
    flags = ["--total-timesteps", 32, "--keep-checkpoint", "--resume-from", old]
    run = train("rainbow_expert", release, tmp_path / "new", *flags)
    assert (resumed_at(run), result(run)["steps"]) == ([24], 32)
    replay = torch.load(run / "checkpoint.pt")["states"]["replay"]
    (frames,), *_ = torch.load(old / "kept.pt")["parts"]["replay"]["arrays"]
    assert torch.equal(replay["columns"][0][0][:24], frames[:24])
    assert (replay["priorities"] > 0).sum() == 32
    assert damage(old) is None


@pytest.mark.parametrize("release", ["9acde12"], indirect=True)
def test_an_annealed_ppo_goes_on_from_the_next_rollout_on_its_schedule(
    release, tmp_path, monkeypatch
):
    old, rates = migrate(release / "annealed" / "ppo_cssc", tmp_path), []
    watch_updates(
        ppo_cssc, monkeypatch, lambda x, _: rates.append(x.optimizer.param_groups[0]["lr"])
    )
    flags = ["--anneal-lr", "--total-timesteps", 48, "--resume-from", old]
    train("ppo_cssc", release, tmp_path / "new", *flags)
    assert rates == pytest.approx([5e-4 / 3] * 6)  # The last of three rollouts.


@pytest.mark.parametrize("release", ["9acde12"], indirect=True)
def test_a_checkpoint_must_be_migrated_and_only_once(release, tmp_path, capsys):
    with pytest.raises(SystemExit, match="run `reproduce migrate` on it"):
        train(C51, release, tmp_path / "new", "--resume-from", release / "paused" / C51)
    before = contents(old := migrate(release / "paused" / C51, tmp_path))
    main(["migrate", str(old)])
    assert capsys.readouterr().out.endswith("needs no converting\n")
    assert contents(old) == before
    with pytest.raises(SystemExit, match="has no checkpoint"):
        main(["migrate", str(release / "finished" / C51)])


def test_a_finished_run_opens_and_scores_as_it_did():
    run = FIXTURES / "finished-v1"
    (agent,) = load_pendulum_agents(run)
    assert abs(pendulum_returns(agent, [1])[0] - result(run)["scores"]["eval"]) < 20
    assert read_episodes(run)["split"].value_counts().to_dict() == {"eval": 50, "train": 2}


def test_the_first_releases_checkpoint_goes_on(tmp_path):
    settings = {"total_timesteps": 400, "learning_starts": 100, "run_dir": tmp_path / "new"}
    old = migrate(FIXTURES / "paused-v1", tmp_path)
    run = c51.train(c51.Args((1,), **settings, resume_from=old))
    assert (result(run)["steps"], resumed_at(run)) == (400, [200])
    assert len(read_episodes(run)) == 52


@pytest.mark.parametrize(
    ("network", "encoder", "digest"),
    [
        (ExpertNetwork, "nature", "419b6d0e0c"),
        (RainbowNetwork, "nature", "e2642fe9de"),
        (RainbowNetwork, "impala", "c7a44e2e0f"),
        (PPONetwork, "impala", "0d1c0e4326"),
    ],
)
def test_pixel_weights_keep_their_names_order_and_shapes(network, encoder, digest):
    """The papers' encoders, whose files are too large to keep here."""
    weights = network((3, 64, 64), 15, encoder).state_dict()
    layout = str([(name, *tensor.shape) for name, tensor in weights.items()])
    assert hashlib.sha256(layout.encode()).hexdigest()[:10] == digest


def test_a_newer_run_is_refused_by_the_analysis(tmp_path):
    run = shutil.copytree(FIXTURES / "finished-v1", tmp_path / "run")
    (run / "config.json").write_text('{"format_version": 2}')
    for read in (load_pendulum_agents, read_episodes):
        with pytest.raises(InputError, match="has format version 2; this release reads version 1"):
            read(run)


def test_saved_states_cannot_run_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    np.savez(tmp_path / "states.npz", observations=[Trap()], actions=[0])
    with pytest.raises(InputError, match=r"cannot read .*states\.npz"):
        load_states(tmp_path)
    assert not (tmp_path / "sprung").exists()
