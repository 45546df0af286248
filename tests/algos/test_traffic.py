"""What the host would send to a GPU and wait for in 16 agent steps, counted on the meta device."""

import pytest

from algos import rainbow_cssc, rainbow_expert
from tests.benchmarks.traffic import count


def test_rainbow_uploads_one_step_of_frames_and_one_batch():
    counts = count(rainbow_cssc.Args("bigfish", encoder="small", eval_frequency=0))
    assert (counts["uploads"], counts["waits"]) == (2, 1)


@pytest.mark.parametrize(("envs", "waits"), [(1, 16), (2, 8), (4, 4)])
def test_the_expert_waits_for_its_actions_alone(envs, waits):
    args = rainbow_expert.Args("bigfish", encoder="small", num_envs=envs, start_e=0, end_e=0)
    assert count(args)["waits"] == waits
