"""The pendulum scripts, with evaluation off as it is in the scripts that one would compare with."""

from tabulate import tabulate

from algos import c51_pendulum_madelon as c51
from algos import distill_pendulum_madelon as distill
from analysis.agents import features_and_actions, load_pendulum_agents
from analysis.separability import separability
from analysis.states import pendulum_states
from tests.benchmarks.timing import in_new_process, quietly, seconds, steady_state
from tests.support import SCRIPTS


def _seconds_per_step(args, first, last):
    return steady_state(SCRIPTS[args.algorithm], args, first, last).seconds


def measure(folder, cuda):
    each, common = {}, {"learning_starts": 0, "eval_frequency": 0, "cuda": cuda}
    for agents, steps in ((1, 8_000), (24, 3_000), (240, 1_400)):
        args = c51.Args(
            tuple(range(agents)), total_timesteps=steps, run_dir=folder / f"{agents}", **common
        )
        episode = 200 * min(agents, args.stack_size)
        each[agents] = in_new_process(_seconds_per_step, args, episode, agents * steps - episode)
    rows = [
        [n, f"{1 / t:,.0f}", f"{each[1] / t:.1f}", f"{50_000 * t:.1f}"] for n, t in each.items()
    ]
    print(tabulate(rows, ["pendulum experts", "agent steps/s", "× one alone", "s an expert"]))
    print(f"Ten times the population takes {10 * each[240] / each[24]:.1f} times as long.")

    with quietly():
        experts = c51.train(
            c51.Args((1, 2), repetitions=15, total_timesteps=200, run_dir=folder / "few", **common)
        )
    args = distill.Args((experts,), total_timesteps=1_200, run_dir=folder / "students", **common)
    student = in_new_process(_seconds_per_step, args, 15 * 400, 15 * 2_200)
    print(f"15 pendulum students make {1 / student:,.0f} agent steps a second.\n")
    agent = load_pendulum_agents(experts)[0]
    analysis = seconds(lambda: separability(*features_and_actions(agent, pendulum_states(0))))
    return {"pendulum alone": each[1], "pendulum stacked": each[240], "pendulum analysis": analysis}
