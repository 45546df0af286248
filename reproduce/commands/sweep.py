"""`reproduce sweep`: trains some scripts on some tasks, and writes their tables and figures."""

import sys
from dataclasses import dataclass
from functools import partial
from itertools import takewhile

import tyro

from analysis.files import stop
from reproduce.commands.options import RESULTS, Flat, Results, Where, make_writable, stop_for


@dataclass(frozen=True)
class Options:
    """Train some scripts or methods with every combination of some flags' values, and compare them.

    reproduce sweep ppo_cssc_gym --env-id Acrobot-v1 --cssc-coef 0 0.01 0.1 --seeds 5

    A script may have a name, and in quotes flags of its own:

    reproduce sweep "PPO=ppo_cssc --cssc-coef 0" CSSC=ppo_cssc mine.py --env-id starpilot bossfight
    """

    where: Flat[Where]
    seeds: str = ""
    """how many seeds, or which, such as 4-5; by default the scale's, or else 3"""
    scale: str = ""
    """take the games, seeds and settings of one of our scales; for PPO, also laptop or standard"""
    budget: str = ""
    """the fraction of the scale's steps to train for"""
    recorded: bool = True
    """use the runs that are recorded with the kit, where their code and settings are the same"""
    name: str = ""
    """of the tables and figures; by default the last script's"""
    results: Results = RESULTS


def sweep(scripts: list[str], flags: list[str], options: Options, only_plan: bool) -> None:
    # Imported here so that --help loads no PyTorch.
    from reproduce.measures import store
    from reproduce.model.request import Request, parse_seeds
    from reproduce.model.target import runs_of
    from reproduce.output.gather import gather
    from reproduce.runner.complete import complete
    from reproduce.runner.plan import describe_plan
    from reproduce.sweeps.flags import read_scale
    from reproduce.sweeps.grid import make_grid, read_entry
    from reproduce.sweeps.needs import match_precision, needs_of
    from reproduce.sweeps.private import mark_as_swept
    from reproduce.sweeps.tables import list_of_runs, write_sweep, write_up_of

    results, entries = options.results.resolve(), list(map(read_entry, scripts))
    scale = read_scale(options.scale, options.budget) if options.scale else None
    machine, recorded = options.where.machine(results), store.RECORDED if options.recorded else None
    cells = make_grid(entries, flags, parse_seeds(options.seeds), scale)
    if scale and "full-bfloat16" not in " ".join(scripts + flags).lower().replace("_", "-"):
        cells = match_precision(cells, results, recorded, machine.can_run_bfloat16)
    needs = needs_of(cells, scale or Request("quick"), results, recorded)
    wanted = [need.measurement for need in needs.own]
    if count := len(runs_of(needs.recorded)):
        print(f"Recorded with the kit, and so not trained: {count} of the runs.", file=sys.stderr)
    if only_plan:
        print(describe_plan(wanted, results, machine))
        return
    make_writable(results)
    mark_as_swept(runs_of(needs.own), results)
    failures = complete(wanted, results, machine, install_qt=False)
    with store.locked(results):
        own, theirs = gather(needs.own, results), gather(needs.recorded, store.RECORDED)
        if write_up := write_up_of(cells, scale, own, theirs):
            print(f"\n{write_up.markdown}")
            name = options.name or entries[-1].script.file.stem
            write_sweep(write_up, cells, list_of_runs(name, results))
    stop_for(failures + own.faults + theirs.faults)


def main(words: list[str], only_plan: bool = False) -> None:
    """`words` are the scripts, and then their flags and the sweep's options in any order."""
    parse = partial(tyro.cli, Options, prog="reproduce sweep SCRIPT… [their flags]")
    if not (scripts := list(takewhile(lambda word: not word.startswith("-"), words))):
        parse(args=["--help"])
    options, flags = parse(args=words[len(scripts) :], return_unknown_args=True)
    if options.budget and not options.scale:
        stop("--budget is a fraction of a scale's steps: give --scale, or --total-timesteps")
    sweep(scripts, flags, options, only_plan)
