"""What each script's runs are estimated to take, however their experts are named."""

import gzip
import json
from dataclasses import asdict, replace

import pytest

from algos import distill_amn, distill_gym, ppo_cssc_gym
from reproduce.cli import main
from reproduce.measures import logs, store
from reproduce.model.jobs import EXPERTS, Measurement, Run
from reproduce.runner.cost import estimate, load_speeds, total_steps
from reproduce.runner.machine import Machine
from reproduce.runner.plan import describe_plan
from tests.reproduce.support import runs
from tests.support import ROOT


def test_a_gymnasium_student_is_planned_with_its_experts(tmp_path):
    experts = tuple(Run(ppo_cssc_gym.Args(seed=seed, total_timesteps=4_096)) for seed in (1, 2))
    student = Run(distill_gym.Args(experts=EXPERTS, total_timesteps=3_000), experts)
    assert total_steps(student) == 6_000
    wanted = [Measurement(logs.scores, (student,))]
    plan = describe_plan(wanted, tmp_path, Machine.parse(device="cpu"))
    assert "To do: 3 runs (14,192 agent steps)" in plan
    assert "pendulum" not in plan


@pytest.mark.parametrize("target", ["table1", "table2"])
def test_a_sweeps_student_costs_what_a_declared_one_does(target, tmp_path):
    declared = [run for run in runs(target, "distill", scale="core") if run.after][-1]
    folders = tuple(expert.folder(tmp_path) for expert in declared.after)
    for expert, folder in zip(declared.after, folders, strict=True):
        folder.mkdir(parents=True)
        config = {"format_version": 1, "args": asdict(expert.args)}
        (folder / "config.json").write_text(json.dumps(config))
    swept, speeds = Run(replace(declared.args, experts=folders)), load_speeds(tmp_path, cuda=False)
    assert estimate(swept, speeds) == estimate(declared, speeds)
    if target == "table2":  # It leaves its steps to the experts' game.
        assert total_steps(Run(distill_amn.Args(experts=folders))) == total_steps(declared)


def write_rates(file, hardware, seconds):
    file.write_text(json.dumps({"hardware": hardware, "seconds": seconds}))


def test_a_run_takes_its_rate_times_its_steps_on_the_device_that_was_timed(tmp_path):
    run = runs("table2", "cssc", scale="core", games="bigfish easy")[0]
    write_rates(tmp_path / "speed-cpu.json", "a core", {"rainbow_cssc procgen": 0.1, "start": 7})
    assert estimate(run, load_speeds(tmp_path, cuda=True))[:2] == (2_500_007, "CPU")
    write_rates(tmp_path / "speed-cuda.json", "a card", {"rainbow_cssc procgen": 0.001})
    assert estimate(run, load_speeds(tmp_path, cuda=True))[:2] == (25_007, "GPU")
    assert estimate(run, load_speeds(tmp_path, cuda=False))[:2] == (2_500_007, "CPU")


def test_a_plan_for_gpus_does_not_pass_a_cpus_hours_off_as_theirs(tmp_path, capsys):
    words = ["plan", "table2", "--executor", "slurm", "--device", "cuda"]
    main([*words, "--results", str(tmp_path)])
    text = " ".join(capsys.readouterr().out.split())
    assert "min on a CPU" in text
    assert "on a GPU" not in text
    assert "No GPU has been timed" in text


def test_damaged_rates_are_named(tmp_path):
    write_rates(tmp_path / "speed-cpu.json", "a core", {"start": -1})
    with pytest.raises(SystemExit, match=r"cannot read .*speed-cpu\.json"):
        main(["plan", "table2", "--results", str(tmp_path)])


def test_a_plan_changes_no_file_of_an_earlier_release(tmp_path, capsys):
    export = ROOT / "tests/reproduce/migrations/fruitbot-a54cebb.json.gz"
    for name, entry in json.loads(gzip.decompress(export.read_bytes()))["measurements"].items():
        store.write(tmp_path / "measurements" / f"{name}.json", entry["csv"], entry["about"])

    def files():
        return {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}

    before = files()
    words = ["plan", "table2", "--paper=distill", "--scale=mini", "--games=fruitbot", "--seeds=1"]
    main([*words, "--results", str(tmp_path)])
    assert "Nothing is left to run" in capsys.readouterr().out
    assert files() == before


def test_a_small_network_on_atari_also_pays_for_the_emulator(tmp_path):
    run = runs("table8", "cssc", scale="mini")[0]
    rates = {"rainbow_cssc pooled": 0.002, "blind atari": 0.001, "start": 7}
    write_rates(tmp_path / "speed-cpu.json", "a core", rates)
    assert estimate(run, load_speeds(tmp_path, cuda=False)).seconds == pytest.approx(1_507)
