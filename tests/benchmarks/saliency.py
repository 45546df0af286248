"""Saliency maps against one batched forward pass for each pixel, on real frames."""

import numpy as np
import torch
from tabulate import tabulate

from algos.rainbow_expert import Args, PixelEnvs, build_network, expert_task, to_device
from analysis.agents import PixelAgent
from analysis.saliency import MASK_RADIUS, blur, gaussian, saliency_maps
from tests.benchmarks.timing import in_new_process, seconds

_STATES = 8


@torch.no_grad()
def _pass_for_each_pixel(network, state, batch_size):
    newest, pixels = 3 if len(state) == 3 else 1, torch.arange(state.shape[1], device=state.device)
    change = blur(state[None, -newest:]) - state[-newest:]
    profiles, before = gaussian(pixels - pixels[:, None], MASK_RADIUS), network(state[None])
    scores = []
    for centres in torch.cartesian_prod(pixels, pixels).split(batch_size):
        batch, (down, across) = state.repeat(len(centres), 1, 1, 1), profiles[centres.T]
        batch[:, -newest:] += down[:, None, :, None] * across[:, None, None, :] * change
        scores.append((network(batch).softmax(1) - before.softmax(1)).abs().sum(1))
    return torch.cat(scores).view(state.shape[1:]).cpu()


def _compare(game, cuda):
    """An untrained expert, with half its units on. Both ways are timed in turn, three times."""
    args = Args(game, cuda=cuda)
    rng = np.random.default_rng(0)
    device = torch.device("cuda" if cuda else "cpu")
    games, states = PixelEnvs(expert_task(args), 1, [0]), []
    for _ in range(30 * _STATES):
        games.step(rng.integers(games.num_actions, size=1))
        states.append(games.observations[0].copy())
    states = torch.from_numpy(np.stack(states[29::30])).to(device, torch.float32)
    torch.manual_seed(0)
    network, maps = build_network(args, states.shape[1:], games.num_actions), {}
    torch.set_flush_denormal(True)
    agent = PixelAgent(to_device(network, device), {"env_id": game, "actions": games.num_actions})

    def plain():
        maps["plain"] = _pass_for_each_pixel(network, states[0], 1_024 if cuda else 128)

    def ours():
        maps["ours"] = saliency_maps(agent, states)[0]

    slow, fast = np.median([[seconds(plain), seconds(ours) / _STATES] for _ in range(3)], 0)
    return slow, fast, (maps["ours"] - maps["plain"]).abs().max().item()


def measure(cuda):
    rows = []
    for game in ("Pong-v5", "Breakout-v5", "BigfishEasy-v0", "CoinrunEasy-v0"):
        slow, fast, error = in_new_process(_compare, game, cuda)
        rows.append([game, f"{slow:.3g}", f"{fast:.3g}", f"{slow / fast:.1f}", f"{error:.0e}"])
    header = ["saliency", "s a map, a pass a pixel", "s a map, ours", "×", "largest difference"]
    print(tabulate(rows, header, disable_numparse=True), end="\n\n")
