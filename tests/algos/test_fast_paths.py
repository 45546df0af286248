"""Each fast path against --plain, and what a GPU would refuse, mostly without one."""

import contextlib
import gc
from functools import partial
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from tests.support import SCRIPTS, tiny_settings, watch_updates

PIXELS = ["rainbow_expert", "distill_amn", "rainbow_cssc", "ppo_cssc"]
every_script = pytest.mark.parametrize("name", PIXELS)


@pytest.fixture(autouse=True)
def no_earlier_graphs():
    """Freeing a CUDA graph while another is recorded would spoil that one."""
    if torch.cuda.is_available():
        gc.collect()


class Caught(Exception):
    pass


@pytest.fixture
def first_update(name, experts, tmp_path_factory):
    """A real run's first update, not yet made, and its inputs. The batch spans several chunks."""
    torch.compiler.reset()  # Past 8 compilations of one function, PyTorch runs it uncompiled.
    script, caught = SCRIPTS[name], []
    settings = tiny_settings(name, experts) | {
        "rainbow_cssc": {"encoder": "impala", "batch_size": 40, "eval_frequency": 0},
        "ppo_cssc": {
            "encoder": "impala",
            "num_steps": 20,
            "num_minibatches": 1,
            "eval_frequency": 0,
        },
    }.get(name, {"batch_size": 130})

    def catch(update, inputs):
        caught[:] = update, inputs
        raise Caught

    def run(cuda=False, **flags):
        with pytest.MonkeyPatch.context() as patch, pytest.raises(Caught):
            watch_updates(script, patch, catch)
            script.train(
                script.Args(**settings, **flags, cuda=cuda, run_dir=tmp_path_factory.mktemp("run"))
            )
        return tuple(caught)

    return run


def with_data(inputs, data, device):
    """`inputs`, which may name a run's own modules, with the batch of `data` on `device`."""
    return *inputs[:-1], tree_map_only(torch.Tensor, lambda tensor: tensor.to(device), data[-1])


def outcome(first, data):
    """An update's losses on the batch of `data`, its gradient, and how it moves the weights."""
    update, inputs = first
    weights = update.optimizer.param_groups[0]["params"]
    before = [weight.detach().clone() for weight in weights]
    logs = update.call(*with_data(inputs, data, weights[0].device))._asdict()
    logs |= logs.pop("auxiliary", {})
    for count in ("cssc_ranked_share", "clipfrac"):  # Rounding can tip these.
        logs.pop(count, None)
    moves = [weight.detach() - old for weight, old in zip(weights, before, strict=True)]
    gradients = [weight.grad for weight in weights if weight.grad is not None]
    return [
        torch.cat([t.flatten().cpu() for t in part]) for part in (logs.values(), gradients, moves)
    ]


def errors(fast, plain):
    return np.array([(a - b).norm() / b.norm() for a, b in zip(fast, plain, strict=True)])


@every_script
def test_each_fast_path_gives_the_plain_losses_gradients_and_step(first_update, monkeypatch):
    _, inputs = first = first_update(plain=True)
    plain = outcome(first, inputs)
    assert (errors(outcome(first_update(), inputs), plain) < [1e-5, 2e-3, 1e-2]).all()
    lower = errors(outcome(first_update(bfloat16=True), inputs), plain)
    assert (lower < [1e-2, 0.2, 0.5]).all() and lower[1] > 1e-4
    # Where the processor lacks it, only this test emulates it.
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    lowest = errors(outcome(first_update(full_bfloat16=True), inputs), plain)
    assert (lowest < [1e-2, 0.2, 0.5]).all()
    assert lowest[1] > 1e-4
    # The losses are one graph. Generating its kernels takes minutes, so only the GPU test does.
    graphs = []

    def backend(graph, examples):
        graphs.append(graph.code)
        return torch._dynamo.lookup_backend("aot_eager")(graph, examples)

    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))
    assert (errors(outcome(first_update(compile=True), inputs), plain) < [1e-5, 2e-3, 1e-2]).all()
    assert "conv2d" in graphs[0]
    assert all("grad" in later for later in graphs[1:])  # PPO's clipping.


class OneDevice(TorchDispatchMode):
    """Refuses an operation that mixes in a CPU tensor. Meta tensors refuse to be read."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        answer = operation(*args, **kwargs or {})
        for leaf in tree_leaves((args, kwargs, answer)):
            assert not (isinstance(leaf, torch.Tensor) and leaf.is_cpu), (
                f"CPU tensor in {operation}"
            )
        return answer


def step_without_data(update, inputs, extra=lambda: None):
    used = [*vars(update).values(), *inputs]
    modules = torch.nn.ModuleList(m for m in used if isinstance(m, torch.nn.Module)).to("meta")
    update.optimizer.step = extra  # Fused Adam refuses the meta device.
    inputs = with_data(inputs, inputs, "meta")
    with OneDevice():
        update.call(*inputs)
    return [weight.grad for weight in modules.parameters() if weight.grad is not None]


@every_script
def test_an_update_has_no_cpu_tensor_no_read_and_no_shape_from_the_data(first_update):
    update, inputs = first_update()
    tensors = [leaf for leaf in tree_leaves(inputs) if isinstance(leaf, torch.Tensor)]
    assert {tensor.dtype for tensor in tensors if tensor.dim() == 4} == {torch.uint8}
    assert step_without_data(update, inputs)[0].is_meta


@pytest.mark.parametrize("name", ["rainbow_expert"])
@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda loss: loss[None][torch.arange(1)].sum(), "CPU tensor"),
        (lambda loss: loss * loss.item(), "meta"),
        (lambda loss: loss[loss > 0].sum(), "nonzero|meta"),
    ],
)
def test_that_check_catches_each_mistake(first_update, mistake, message):
    with pytest.raises((AssertionError, RuntimeError), match=message):
        step_without_data(*first_update(), lambda: mistake(torch.ones((), device="meta")))


class Tape(TorchDispatchMode):
    """Stands in for a CUDA graph: it repeats operations on the same tensors, and runs no Python."""

    replays = 0

    def __init__(self):
        super().__init__()
        self.operations, self.just_ran = [], True

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        answer = operation(*args, **kwargs or {})
        if operation.namespace == "aten":
            self.operations.append((operation, args, kwargs or {}, answer))
        return answer

    def replay(self):
        Tape.replays += 1
        for operation, args, kwargs, kept in [] if self.just_ran else self.operations:
            args, kwargs, kept = tree_map_only(torch.Tensor, lambda t: t.data, (args, kwargs, kept))
            for old, new in zip(
                tree_leaves(kept), tree_leaves(operation(*args, **kwargs)), strict=True
            ):
                if old is not None and old.data_ptr() != new.data_ptr():
                    old.copy_(new)
        self.just_ran = False


def longer(name, experts):
    """Enough updates for a graph to be replayed."""
    more = {"rainbow_cssc": {"train_frequency": 4}, "distill_amn": {"train_frequency": 2}}
    more["rainbow_expert"] = {"start_e": 0}
    quick = {"final_episodes": 0} | ({"eval_frequency": 0} if "cssc" in name else {"batch_size": 4})
    return tiny_settings(name, experts) | more.get(name, {}) | quick


@every_script
def test_replaying_recorded_operations_trains_the_same_weights(
    name, experts, tmp_path, monkeypatch
):
    script, settings = SCRIPTS[name], longer(name, experts) | {"cuda": False}
    eager = script.train(script.Args(**settings, run_dir=tmp_path / "eager"))
    with pytest.raises(SystemExit, match="--cuda-graphs needs a GPU"):
        script.train(script.Args(**settings, cuda_graphs=True, run_dir=tmp_path / "graphs"))
    stream, place = SimpleNamespace(wait_stream=lambda other: None), script.place
    for attribute, stand_in in {
        "Stream": lambda: stream,
        "current_stream": lambda: stream,
        "stream": contextlib.nullcontext,
        "is_current_stream_capturing": lambda: False,
        "CUDAGraph": Tape,
        "graph": lambda tape, stream: tape,
    }.items():
        monkeypatch.setattr(torch.cuda, attribute, stand_in)
    monkeypatch.setattr(Tape, "replays", 0)

    def place_without_graphs(network, run):
        with mock.patch.object(run.args, "cuda_graphs", False):
            return place(network, run)

    monkeypatch.setattr(script, "place", place_without_graphs)
    taped = script.train(script.Args(**settings, cuda_graphs=True, run_dir=tmp_path / "graphs"))
    assert Tape.replays > 8
    torch.testing.assert_close(*(load_file(run / "model.safetensors") for run in (eager, taped)))


@pytest.mark.cuda
@every_script
@pytest.mark.parametrize(
    "flags",
    ["", "bfloat16", "compile", "cuda_graphs", "bfloat16 compile cuda_graphs", "full_bfloat16"],
)
def test_on_a_gpu_updates_match_the_plain_path_and_never_wait(first_update, flags, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    _, inputs = plain = first_update(plain=True)
    fast = first_update(cuda=True, **dict.fromkeys(flags.split(), True))
    limits = [1e-2, 0.2, 0.5] if "bfloat16" in flags else [1e-3, 2e-2, 5e-2]
    trained = [update.optimizer.param_groups[0]["params"] for update, _ in (fast, plain)]
    for _ in range(6):  # Past a graph's warm-up, each time from the same weights.
        for ours, theirs in zip(*trained, strict=True):
            theirs.data.copy_(ours.data)
        assert (errors(outcome(fast, inputs), outcome(plain, inputs)) < limits).all()
    inputs = with_data(fast[1], inputs, "cuda")
    torch.cuda.set_sync_debug_mode("error")
    try:
        fast[0].call(*inputs)
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("name", "flags"), [(n, {}) for n in SCRIPTS] + [(n, {"cuda_graphs": True}) for n in PIXELS]
)
def test_on_a_gpu_every_script_finishes(name, flags, experts, tmp_path):
    settings = (longer if flags else tiny_settings)(name, experts) | flags
    run = SCRIPTS[name].train(SCRIPTS[name].Args(**settings, run_dir=tmp_path))
    assert torch.cuda.get_device_name() in (run / "config.json").read_text()
    assert all(layer.isfinite().all() for layer in load_file(run / "model.safetensors").values())
