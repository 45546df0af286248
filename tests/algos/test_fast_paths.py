"""Each fast path against a plain reference, and what a GPU would refuse, mostly without one."""

import gc
import json
from functools import partial

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from tests.support import SCRIPTS, take_no_fast_path, tiny_settings, watch_updates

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

    def run(cuda=False, plain=False, **flags):
        with pytest.MonkeyPatch.context() as patch, pytest.raises(Caught):
            watch_updates(script, patch, catch)
            if plain:
                take_no_fast_path(script, patch)
            script.train(
                script.Args(**settings, **flags, cuda=cuda, run_dir=tmp_path_factory.mktemp("run"))
            )
        return tuple(caught)

    return run


def with_batch(inputs, batch, device):
    moved = tree_map_only(torch.Tensor, lambda tensor: tensor.to(device), batch)
    return [moved if isinstance(each, tuple) else each for each in inputs]


def learn(update, inputs):
    loss, metrics = update.call(*inputs)
    update.optimizer.zero_grad()
    loss.backward()
    update.optimizer.step()
    return metrics | {"loss": loss}


def outcome(first, batch):
    """An update's losses on `batch`, its gradient, and how it moves the weights."""
    update, inputs = first
    weights = update.optimizer.param_groups[0]["params"]
    before = [weight.detach().clone() for weight in weights]
    logs = learn(update, with_batch(inputs, batch, weights[0].device))
    for count in ("cssc_ranked_share", "clipfrac"):  # Rounding can tip these.
        logs.pop(count, None)
    moves = [weight.detach() - old for weight, old in zip(weights, before, strict=True)]
    gradients = [weight.grad for weight in weights if weight.grad is not None]
    parts = logs.values(), gradients, moves
    return [torch.cat([tensor.detach().flatten().cpu() for tensor in part]) for part in parts]


def errors(fast, plain):
    return np.array([(a - b).norm() / b.norm() for a, b in zip(fast, plain, strict=True)])


@pytest.mark.slow
@every_script
def test_each_fast_path_gives_the_plain_losses_gradients_and_step(first_update, monkeypatch):
    batch = (first := first_update(plain=True))[0].batch
    plain = outcome(first, batch)
    assert (errors(outcome(first_update(), batch), plain) < [1e-5, 2e-3, 1e-2]).all()
    # Where the processor lacks it, only this test emulates it.
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    lowest = errors(outcome(first_update(full_bfloat16=True), batch), plain)
    assert (lowest < [1e-2, 0.2, 0.5]).all()
    assert lowest[1] > 1e-4
    # The losses are one graph. Generating its kernels takes minutes, so only the GPU test does.
    graphs = []

    def backend(graph, examples):
        graphs.append(graph.code)
        return torch._dynamo.lookup_backend("aot_eager")(graph, examples)

    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))
    compiled = first_update(compile=True)
    graphs.clear()  # Of acting.
    assert (errors(outcome(compiled, batch), plain) < [1e-5, 2e-3, 1e-2]).all()
    (graph,) = graphs
    assert "conv2d" in graph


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
    modules = torch.nn.ModuleList(m for m in inputs if isinstance(m, torch.nn.Module)).to("meta")
    update.optimizer.step = extra  # Fused Adam refuses the meta device.
    inputs = with_batch(inputs, update.batch, "meta")
    with OneDevice():
        learn(update, inputs)
    return [weight.grad for weight in modules.parameters() if weight.grad is not None]


@every_script
def test_an_update_has_no_cpu_tensor_no_read_and_no_shape_from_the_data(first_update):
    update, inputs = first_update()
    assert update.batch.observations.dtype == torch.uint8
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


def longer(name, experts):
    """Several updates, and actions that the network chooses."""
    more = {"rainbow_cssc": {"train_frequency": 4}, "distill_amn": {"train_frequency": 2}}
    more["distill_amn"]["start_e"] = 0
    more["rainbow_expert"] = {"start_e": 0}
    quick = {"final_episodes": 0} | ({"eval_frequency": 0} if "cssc" in name else {"batch_size": 4})
    return tiny_settings(name, experts) | more.get(name, {}) | quick


@pytest.mark.slow
@every_script
def test_compile_traces_each_function_once_and_trains_the_same_weights(
    name, experts, tmp_path, monkeypatch
):
    script, settings = SCRIPTS[name], longer(name, experts) | {"cuda": False}
    eager = script.train(script.Args(**settings, run_dir=tmp_path / "eager"))
    torch.compiler.reset()
    counts = torch._dynamo.utils.counters
    counts.clear()
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager"))
    traced = script.train(script.Args(**settings, compile=True, run_dir=tmp_path / "traced"))
    assert not counts["graph_break"]
    # One for acting and one for the losses, which a student has for each number of actions.
    assert counts["stats"]["unique_graphs"] == (3 if name == "distill_amn" else 2)
    weights = [load_file(run / "model.safetensors") for run in (eager, traced)]
    torch.testing.assert_close(*weights, atol=1e-4, rtol=0)


@pytest.mark.cuda
@every_script
@pytest.mark.parametrize("flags", ["", "compile", "full_bfloat16", "full_bfloat16 compile"])
def test_on_a_gpu_updates_match_the_plain_path_and_never_wait(first_update, flags, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    batch = (plain := first_update(plain=True))[0].batch
    fast = first_update(cuda=True, **dict.fromkeys(flags.split(), True))
    limits = [1e-2, 0.2, 0.5] if "bfloat16" in flags else [1e-3, 2e-2, 5e-2]
    trained = [update.optimizer.param_groups[0]["params"] for update, _ in (fast, plain)]
    for _ in range(6):  # Past a graph's warm-up, each time from the same weights.
        for ours, theirs in zip(*trained, strict=True):
            theirs.data.copy_(ours.data)
        assert (errors(outcome(fast, batch), outcome(plain, batch)) < limits).all()
    inputs = with_batch(fast[1], batch, "cuda")
    torch.cuda.set_sync_debug_mode("error")
    try:
        learn(fast[0], inputs)
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("name", "flags"), [(n, {}) for n in SCRIPTS] + [(n, {"compile": True}) for n in PIXELS]
)
def test_on_a_gpu_every_script_finishes(name, flags, experts, tmp_path):
    settings = (longer if flags else tiny_settings)(name, experts) | flags
    run = SCRIPTS[name].train(SCRIPTS[name].Args(**settings, cuda=True, run_dir=tmp_path))
    assert json.loads((run / "config.json").read_text())["device"] == "cuda"
    assert all(layer.isfinite().all() for layer in load_file(run / "model.safetensors").values())
