"""Which variables of a vector observation an agent depends on.

python -m analysis.importance RUN [RUN ...] --output importance.png
"""

import csv
import sys
from functools import reduce
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor, nn

from algos import confounders
from analysis import cli
from analysis.agents import GymAgent, PendulumAgent
from analysis.files import read_weights, stop
from analysis.modules import as_inputs, measuring
from analysis.networks import PIXELS, kind_of
from analysis.play import task_attribute
from analysis.policy import Outputs, checked, outputs_of, probabilities
from analysis.states import Subject, subjects

__all__ = ["gradient_importance"]

GROUPS = confounders.variable_groups(3)  # The pendulum's.


def gradient_importance(
    network: nn.Module, states: np.ndarray | Tensor, outputs: Outputs | None = None
) -> np.ndarray:
    """The mean over states of |∂ Σₐ Q(s, a) / ∂sⁱ|, or for a policy of Σₐ |∂π(a|s) / ∂sⁱ|.

    [N, variables] -> [variables]. `outputs` says what the network gives. A plain module's raw
    logits look like values, so they need it.
    """
    with torch.inference_mode(False), measuring(network), torch.enable_grad():
        inputs = as_inputs(network, states).clone().requires_grad_()
        scores = network(inputs)
        outputs = checked(outputs) if outputs else outputs_of(network, scores)
        # A policy's probabilities always sum to 1, so each action is differentiated apart.
        totals = [scores.sum()] if outputs == "values" else probabilities(scores, outputs).sum(0)
        gradients = [torch.autograd.grad(each, inputs, retain_graph=True)[0] for each in totals]
    return reduce(torch.add, map(torch.abs, gradients)).mean(0).float().cpu().numpy()


class Row(NamedTuple):
    names: dict[str, object]  # What tells the agent and its task from the others.
    shares: np.ndarray  # Of each variable.
    groups: dict[str, slice]


def measure(run: Path, subject: Subject) -> Row:
    agent, task, observations = subject
    importance = gradient_importance(agent, observations)
    shares = importance / (importance.sum() or np.nan)
    if isinstance(agent, PendulumAgent):
        return Row({"seed": agent.seed, "level": task}, shares, GROUPS)
    assert isinstance(agent, GymAgent)
    groups = task_attribute(agent.task, "groups")
    each_alone = {f"v{index + 1}": slice(index, index + 1) for index in range(len(shares))}
    return Row({"run": run, "task": task}, shares, groups or each_alone)


def draw(rows: list[Row], labels: list[str]) -> Figure:
    """A line for each row and a column for each variable, on one colour scale."""
    figure = Figure((10, min(12, 1.6 + 0.22 * len(rows))), layout="constrained")
    axes, shares = figure.add_subplot(), 100 * np.stack([row.shares for row in rows])
    image = axes.imshow(shares, aspect="auto", cmap="viridis", vmin=0, interpolation="nearest")
    figure.colorbar(image, label="importance (%)")
    every = -(-len(rows) // 50)
    axes.set_yticks(range(0, len(rows), every), labels[::every], fontsize=8)
    axes.set_xlabel("variable")
    if len(groups := rows[0].groups) <= 20:
        middles = [(group.start + group.stop - 1) / 2 for group in groups.values()]
        axes.set_xticks(middles, list(groups), fontsize=8)
        for group in list(groups.values())[1:]:
            axes.axvline(group.start - 0.5, color="white")
    return figure


def main(
    runs: tuple[Path, ...],
    /,
    output: Path | None = None,
    states: cli.StatesFile = None,
    task: cli.Task = None,
    count: cli.Count = 2_000,
    script: cli.Script = None,
    modules: cli.Modules = (),
) -> None:
    """Print, as CSV, each group's share of the importance, for every agent and task.

    Args:
        runs: finished pendulum runs, or Gymnasium runs with the same variables
        output: where to draw the map of each variable's share, as PNG, PDF or SVG
    """
    if not runs:
        stop("give at least one run folder")
    if output:
        cli.check_figure_name(output)
    rows, labels = list[Row](), []
    for run in runs:
        if kind_of(read_weights(run).about) is PIXELS:
            stop(f"{run} sees pixels: use python -m analysis.saliency")
        for subject in subjects(run, states, task, count, False, script, modules):
            rows.append(row := measure(run, subject))
            if row.groups != rows[0].groups or row.names.keys() != rows[0].names.keys():
                stop(f"{runs[0]} and {run} are unlike in their variables or their kind of run")
            own = "seed {seed}, level {level}" if "seed" in row.names else "{task}"
            labels.append(f"{run.name}: {own.format(**row.names)}")
    table = csv.writer(sys.stdout, lineterminator="\n")
    table.writerow([*rows[0].names, *rows[0].groups])
    for names, shares, groups in rows:
        table.writerow([*names.values(), *(f"{shares[g].sum():.3f}" for g in groups.values())])
    if output:
        cli.write_figure(output, draw(rows, labels))


if __name__ == "__main__":
    cli.run_command(main)
