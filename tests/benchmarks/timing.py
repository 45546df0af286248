"""Clocks around real training runs."""

import contextlib
import io
import time
from concurrent.futures import ProcessPoolExecutor

import torch

from tests.support import FORKS


def in_new_process(function, *arguments):
    """The allocator's settings and the peak memory of a process last as long as it does."""
    with ProcessPoolExecutor(1, FORKS, torch.set_num_threads, (torch.get_num_threads(),)) as pool:
        return pool.submit(function, *arguments).result()


def wait():
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


def seconds(function, repeats=1):
    """The mean time of a call."""
    wait()
    started = time.perf_counter()
    for _ in range(repeats):
        function()
    wait()
    return (time.perf_counter() - started) / repeats


@contextlib.contextmanager
def quietly():
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        yield
