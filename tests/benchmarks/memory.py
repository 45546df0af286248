"""Rainbow's peak memory with a full replay."""

import resource
import shutil
import signal
from unittest import mock

import numpy as np
from tabulate import tabulate

from algos import rainbow_cssc as script
from reproduce.runner.hardware import memory_mb
from tests.benchmarks.timing import in_new_process, quietly


def _fill(replay):
    """Write every slot, as hours of play would."""
    replay.frames[:] = 1
    replay.played[:], replay.filled = True, replay.size
    for slots in np.array_split(np.arange(replay.size), 100):
        replay.tree.set(slots, 1 + np.random.default_rng(0).random(len(slots)))


def _peak(args, fill):
    """Begin or resume, update a few times, save, and give the peak resident bytes."""
    start, end_iteration, last = script.Run.start, script.Run.end_iteration, []

    def start_and_fill(run, **objects):
        start(run, **objects)
        last.append(run.step + 8 * args.train_frequency)
        if fill:
            _fill(objects["replay"])

    def end_or_stop(run):
        run.stop_signal = signal.SIGTERM * (run.step >= last[0])
        end_iteration(run)

    with (
        mock.patch.multiple(script.Run, start=start_and_fill, end_iteration=end_or_stop),
        quietly(),
    ):
        try:
            script.train(args)
        except SystemExit as ending:
            if ending.code != 128 + signal.SIGTERM:
                raise
    return 1_024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def measure(folder, cuda):
    if min(memory_mb() * 2**20, shutil.disk_usage(folder).free / 1.5) < 10e9:
        print("Memory is not measured: that takes 10 GB of memory and 15 GB of disk.\n")
        return
    rows = []
    for game in ("Pong-v5", "BigfishEasy-v0"):
        args = script.Args(
            game, learning_starts=0, eval_frequency=0, run_dir=folder / "full", cuda=cuda
        )
        peaks = [in_new_process(_peak, args, fill) / 1e9 for fill in (True, False)]
        rows.append([game, f"{args.buffer_size:,}", *peaks])
        shutil.rmtree(args.run_dir)
    header = ["peak GB", "full replay", "train and save", "load, train and save"]
    print(tabulate(rows, header, floatfmt=".2f"))
