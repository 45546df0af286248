"""What each job reserves, and what it finds in its environment."""

from dataclasses import replace

import pytest

from algos import ppo_cssc_gym
from reproduce.model.jobs import Run
from reproduce.runner.hardware import memory_mb
from reproduce.runner.machine import Machine
from reproduce.runner.placement import environment, resources
from reproduce.runner.workflow import snakemake_command
from tests.reproduce.support import plan_of, runs


@pytest.mark.parametrize(
    ("limit", "large", "small"), [("", 8, 1), ("2,1", 2, 2), ("64", 8, 8), ("lots", 8, 1)]
)
def test_only_a_large_network_takes_its_share_of_the_cores_unasked(
    limit, large, small, large_machine, monkeypatch
):
    monkeypatch.setenv("OMP_NUM_THREADS", limit)
    machine = Machine.parse(jobs="2", device="cpu")
    assert resources(runs("table2", "cssc", scale="core")[0], machine).threads == large
    for run in (runs("table2", "cssc", scale="quick")[0], Run(ppo_cssc_gym.Args())):
        assert resources(run, machine).threads == small


def test_a_job_gets_the_allocator_and_spinning_settings_unless_the_user_has_others(monkeypatch):
    monkeypatch.setenv("GOMP_SPINCOUNT", "5")
    variables = environment(threads=3)
    assert variables["GOMP_SPINCOUNT"] == "5"
    assert variables["OMP_NUM_THREADS"] == "3"
    assert variables["MALLOC_TRIM_THRESHOLD_"] == "2147483647"
    assert variables["MALLOC_MMAP_THRESHOLD_"] == "33554432"


@pytest.mark.parametrize("compile", [True, False])
def test_compile_reaches_the_runs_on_pixels_alone(compile, tmp_path):
    machine = Machine.parse(device="cpu", compile=compile)
    for name in ("table1", "table2"):
        jobs, plan = plan_of(name, "distill", machine, tmp_path, scale="smoke")
        compiled = {job for job in jobs if "--compile" in plan[job.name]["command"]}
        on_pixels = {job for job in jobs if isinstance(job, Run) and name == "table2"}
        assert compiled == (on_pixels if compile else set())


def test_snakemake_gets_the_memory_there_is_and_a_job_too_large_is_refused(tmp_path):
    machine = replace(Machine.parse(device="cpu"), memory_mb=4_000)
    assert "mem_mb=4000" in snakemake_command(machine)
    with pytest.raises(SystemExit, match=r"needs about 7,\d+ MB of memory, of 4,000"):
        plan_of("table2", "cssc", machine, tmp_path, scale="core")


@pytest.mark.parametrize(
    ("listing", "limited", "variables", "expected"),
    [
        ("0::/job/step", "job/memory.max", {}, 300),
        ("4:memory:/job\n3:cpu:/job", "memory/job/memory.limit_in_bytes", {}, 300),
        ("0::/job/step", "memory.max", {"SLURM_MEM_PER_NODE": "200"}, 200),
        ("0::/", "memory.max", {"SLURM_MEM_PER_CPU": "50", "SLURM_CPUS_ON_NODE": "2"}, 100),
    ],
)
def test_every_limit_on_memory_is_respected(
    listing, limited, variables, expected, tmp_path, monkeypatch
):
    files = {"proc/self/cgroup": listing, "sys/fs/cgroup/job/step/memory.max": "max"}
    for name, text in (files | {f"sys/fs/cgroup/{limited}": str(300 * 2**20)}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert memory_mb(tmp_path) == expected
