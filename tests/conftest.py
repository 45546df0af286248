import os

# Before NumPy and PyTorch load: tests run side by side, and inherit these in their subprocesses.
os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "TQDM_DISABLE": "1"}

import pytest
import torch
from hypothesis import settings

from algos import c51_pendulum_madelon, rainbow_expert

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture(scope="session")
def experts(tmp_path_factory):
    """Barely trained experts on real games, by name."""
    folder, short = (
        tmp_path_factory.mktemp("experts"),
        {"total_timesteps": 48, "learning_starts": 40},
    )
    for game in ("pong", "breakout", "bigfish"):
        limit = {} if game == "bigfish" else {"max_episode_steps": 20}
        rainbow_expert.train(
            rainbow_expert.Args(game, final_episodes=1, run_dir=folder / game, **short, **limit)
        )
    c51_pendulum_madelon.train(
        c51_pendulum_madelon.Args(
            (1, 2), repetitions=2, total_timesteps=600, run_dir=folder / "pendulum"
        )
    )
    return {run.name: run for run in folder.iterdir()}
