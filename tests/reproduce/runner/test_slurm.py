"""What the real executor submits, to a stand-in for sbatch. tests/checks/slurm.py tries Slurm."""

import shlex
import signal
import time

import pytest

from reproduce.runner import execute, slurm
from reproduce.runner.machine import Machine
from tests.reproduce.support import plan_of

NO_ACCOUNTING = "slurm-no-account: true\nslurm-status-command: squeue\n"


def cluster(folder, profile=""):
    (folder / "config.yaml").write_text(NO_ACCOUNTING + profile)
    return Machine.parse(device="cuda", executor="slurm", profile=str(folder), minutes="600")


def submitted(machine, folder, programs):
    """The options of sbatch for an expert, and for blind play."""
    calls = folder / "calls"
    calls.touch()
    sbatch = f'line="$*"; echo "${{line%%--wrap*}}" >> {shlex.quote(str(calls))}; echo $$'
    programs(sbatch=sbatch, sinfo="echo 'main*'", squeue="", scancel="", scontrol="", sacct="")
    request = {"scale": "core", "games": "pong", "seeds": "1"}
    _, plan = plan_of("table2", "distill", machine, folder, **request)
    plan = {name: job for name, job in plan.items() if not job["after"]}
    (work := folder / "work").mkdir()
    execute.prepare(work, plan)
    snakemake = execute.start_snakemake(work, folder / "snakemake.log", machine)
    for _ in range(1_200):
        if len(calls.read_text().splitlines()) == len(plan) or snakemake.poll():
            break
        time.sleep(0.1)
    snakemake.send_signal(signal.SIGKILL)
    snakemake.wait()
    lines = calls.read_text().splitlines()
    assert len(lines) == len(plan), (folder / "snakemake.log").read_text()
    return [(line.partition("--comment rule_")[2][:3], line.split()) for line in lines]


def after(flag, words):
    return words[words.index(flag) + 1]


OWN_PARTITIONS = """
default-resources: {slurm_partition: cores}
set-resources:
  gpu: {slurm_partition: cards, gpu_model: a100}
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("profile", "partitions", "gpu"),
    [
        (OWN_PARTITIONS, ("cores", "cards"), "--gpus=a100:1"),
        ("default-resources: {gpu_model: a100}", ("main", "main"), "--gpus=a100:1"),
        ("set-resources: {gpu: {gpu: 0, gres: 'shard:1'}}", ("main", "main"), "--gres=shard:1"),
    ],
    ids=["own partitions", "model", "shard"],
)
def test_only_the_jobs_that_use_a_gpu_ask_for_one(profile, partitions, gpu, tmp_path, programs):
    calls = submitted(cluster(tmp_path, profile), tmp_path, programs)
    asked = set()
    for rule, words in calls:
        cards = [word for word in words if word.startswith(("--gpus", "--gres"))]
        asked.add((rule, after("-p", words), *cards))
    assert asked == {("cpu", partitions[0]), ("gpu", partitions[1], gpu)}
    assert {after("-t", words) for rule, words in calls if rule == "gpu"} == {"600"}


def test_a_path_that_a_slurm_jobs_shell_would_read_is_refused(tmp_path):
    with pytest.raises(SystemExit, match=r"with '\$' in the path"):
        slurm.require_slurm(tmp_path / "my $(résults)")
