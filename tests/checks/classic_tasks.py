"""What the weight of CSSC does to ppo_cssc_gym.py on three classic tasks, and why.

    python -m tests.checks.classic_tasks

That takes about a quarter of an hour on one core. With `--weights 0 0.0001 --steps 500000`, it sets
the default beside plain PPO at full length.

Why the paper's weight of 0.01 stalls Acrobot:

1. The actor's head starts near zero, so little of the policy's gradient reaches the hidden layers.
   CSSC acts on them directly, and its first gradient is over a thousand times the policy's.
2. Random play seldom reaches Acrobot's goal, so the policy has little to learn from. Its actions
   then say nothing about the state, and CSSC is least when all states have the same features.
3. So the features shrink together, and the policy stays uniform.

CartPole's episodes differ in length from the start, so it learns in spite of that pull. The default
makes CSSC's first gradient about a tenth of the policy's. It was chosen on seeds 101 and 102.
"""

import itertools
import json
import sys
import tempfile
from contextlib import redirect_stdout
from pathlib import Path
from unittest.mock import patch

import pandas as pd
import torch
import tyro

from algos import ppo_cssc_gym as ppo

TASKS, STEPS = ("Acrobot-v1", "CartPole-v1", "FrozenLake-v1"), 150_000
WEIGHTS = (0, ppo.Args.cssc_coef, 0.01)  # Plain PPO, the default, and the paper's.


def gradient_norm(loss: torch.Tensor, actor: ppo.MLPNetwork) -> float:
    """Of what reaches the actor's hidden layers."""
    gradients = torch.autograd.grad(loss, list(actor.body.parameters()), retain_graph=True)
    return torch.nn.utils.get_total_norm(gradients).item()


def measure(args: ppo.Args) -> dict[str, float]:
    """Train, looking at the first minibatch of each rollout."""
    losses_of, calls, looks = ppo.actor_critic_losses, itertools.count(), []

    def watched(actor, critic, batch, *rest):
        loss, losses = losses_of(actor, critic, batch, *rest)
        if next(calls) % (args.update_epochs * args.num_minibatches) == 0:
            look = {
                name: gradient_norm(losses[name], actor) for name in ("policy_loss", "cssc_loss")
            }
            look["spread"] = actor.features(batch.observations).std(0).mean().item()
            looks.append(look | {"entropy": losses["entropy"].item()})
        return loss, losses

    with (
        patch.object(ppo, "actor_critic_losses", watched),
        patch.object(ppo.Run, "log", lambda *_, **__: None),  # It is slow on short episodes.
        redirect_stdout(sys.stderr),
    ):
        run = ppo.train(args)
    first, last = looks[0], pd.DataFrame(looks[-20:]).mean()
    return {
        "score": json.loads((run / "result.json").read_text())["scores"]["eval"],
        "first policy gradient": first["policy_loss"],
        "first CSSC gradient, unweighted": first["cssc_loss"],
        "first spread of features": first["spread"],
        "last spread of features": last["spread"],
        "last entropy": last["entropy"],
    }


def main(
    tasks: tuple[str, ...] = TASKS,
    weights: tuple[float, ...] = WEIGHTS,
    seeds: tuple[int, ...] = (1, 2, 3),
    steps: int = STEPS,
) -> None:
    rows = []
    for task, weight, seed in itertools.product(tasks, weights, seeds):
        with tempfile.TemporaryDirectory() as folder:
            settings = {"env_id": task, "cssc_coef": weight, "seed": seed}
            args = ppo.Args(**settings, total_timesteps=steps, run_dir=Path(folder))
            rows.append(settings | measure(args))
        print(rows[-1], flush=True)
    table = pd.DataFrame(rows)
    print(table.pivot(index=["env_id", "cssc_coef"], columns="seed", values="score").to_string())
    print(table.drop(columns="seed").groupby(["env_id", "cssc_coef"]).mean().to_string())


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
