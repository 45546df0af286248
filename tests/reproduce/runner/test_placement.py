"""The order in which jobs are offered to the scheduler."""

from reproduce.model.jobs import Run, in_order
from reproduce.model.request import Request
from reproduce.papers.catalogue import select
from reproduce.runner import execute
from reproduce.runner.cost import load_speeds
from reproduce.runner.machine import Machine
from reproduce.runner.wanted import in_turn


def test_a_measurement_waits_for_as_many_runs_as_there_are_slots_and_no_more(tmp_path):
    machine = Machine.parse(jobs="2", device="cpu")
    declared = in_order(in_turn(select("table2", "cssc"), Request.parse(scale="mini")))
    speeds = load_speeds(tmp_path, False, machine.tuning)
    packs = execute.make_plan(declared, tmp_path, machine, speeds, edited=False)["packs"]
    offered = sorted(declared, key=lambda job: -packs[job.name]["priority"])

    def runs(jobs):
        return [job for job in jobs if isinstance(job, Run)]

    assert runs(offered) == runs(declared) and len(runs(declared)) == 15
    for job in declared:
        if not isinstance(job, Run):
            before = len(runs(declared[: declared.index(job)]))
            assert len(runs(offered[: offered.index(job)])) == min(before + 2, 15)
