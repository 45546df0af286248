"""The device, threads, and machines unlike this one, through stand-ins."""

import socket

import pytest
import torch

from algos import distill_amn, rainbow_expert
from tests.support import ALL_SCRIPTS, short_expert, tiny_settings


@pytest.fixture
def threads_in_updates(monkeypatch):
    """On what looks like a machine with two cores, and no limit from the user."""
    seen, step = set(), torch.optim.Adam.step

    def watched(optimizer):
        seen.add(torch.get_num_threads())
        step(optimizer)

    monkeypatch.setattr(torch.optim.Adam, "step", watched)
    monkeypatch.delenv("OMP_NUM_THREADS")
    torch.set_num_threads(2)
    yield seen
    assert torch.get_num_threads() == 2
    torch.set_num_threads(1)


@pytest.mark.parametrize("name", sorted(ALL_SCRIPTS.keys() - {"rainbow_expert", "distill_amn"}))
def test_a_small_network_takes_one_thread(name, experts, tmp_path, threads_in_updates):
    script = ALL_SCRIPTS[name]
    script.train(script.Args(**tiny_settings(name, experts), run_dir=tmp_path))
    assert threads_in_updates == {1}


@pytest.mark.parametrize(
    ("encoder", "limit", "threads"), [("small", None, 1), ("small", "2", 2), ("nature", None, 2)]
)
def test_the_papers_network_and_the_users_limit_take_more(
    encoder, limit, threads, tmp_path, monkeypatch, threads_in_updates
):
    if limit:
        monkeypatch.setenv("OMP_NUM_THREADS", limit)
    expert = rainbow_expert.train(short_expert("maze", encoder=encoder, run_dir=tmp_path / "e"))
    short = {"total_timesteps": 8, "learning_starts": 4, "batch_size": 2, "final_episodes": 0}
    distill_amn.train(distill_amn.Args((expert,), **short, run_dir=tmp_path / "s"))
    assert threads_in_updates == {threads}


@pytest.mark.parametrize("name", ALL_SCRIPTS)
def test_a_run_prints_its_device_and_names_no_host_or_path(
    name, experts, tmp_path, monkeypatch, capsys
):
    script, settings = ALL_SCRIPTS[name], tiny_settings(name, experts)
    monkeypatch.setattr(socket, "gethostname", lambda: "private-host")
    run = script.train(script.Args(**settings, run_dir=tmp_path))
    assert capsys.readouterr().out.startswith("training on cpu in")
    for file in run.iterdir():
        assert "private-host" not in file.name
        assert b"private-host" not in file.read_bytes()
        assert tmp_path.parent.name.encode() not in file.read_bytes()


def test_only_the_pixel_scripts_use_a_gpu_unasked():
    unasked = {name for name, script in ALL_SCRIPTS.items() if script.Args.cuda}
    assert unasked == {"rainbow_expert", "distill_amn", "rainbow_cssc", "ppo_cssc"}
