"""Programs written against commit 4236387 still work, and the folders that it wrote still open.

The fixture is `git archive 4236387 algos analysis | xz`: pixel checkpoints are too large to keep.
"""

import ast
import importlib
import importlib.util
import inspect
import shutil
import tarfile
from dataclasses import asdict, fields

import pytest
import torch
from safetensors.torch import load_file

from analysis.agents import load_pendulum_agents, load_pixel_agent
from analysis.episodes import read_episodes
from tests.support import ROOT, SCRIPTS, result, tiny_settings


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(ROOT / "tests" / "fixtures" / "released-4236387.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


def released_script(released, name):
    spec = importlib.util.spec_from_file_location(name, released / "algos" / f"{name}.py")
    script = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(script)
    return script


def offered(body):
    for node in body:
        is_definition = isinstance(node, ast.FunctionDef | ast.ClassDef)
        if is_definition and (node.name == "__init__" or not node.name.startswith("_")):
            yield node


def assert_takes_the_same_arguments(old, function):
    now = list(inspect.signature(function).parameters.values())
    names = [argument.arg for argument in old.args.posonlyargs + old.args.args]
    assert [parameter.name for parameter in now[: len(names)]] == names, old.name
    for parameter, default in zip(now[len(names) - len(old.args.defaults) :], old.args.defaults):  # noqa: B905
        assert parameter.default == eval(ast.unparse(default)), old.name
    for added in now[len(names) :]:
        assert added.default is not added.empty or added.kind == added.VAR_KEYWORD, old.name


def test_every_released_name_is_offered_with_its_parameters(released):
    count = 0
    for file in released.glob("*/[!_]*.py"):
        module = importlib.import_module(f"{file.parent.name}.{file.stem}")
        for node in offered(ast.parse(file.read_text()).body):
            count += 1
            assert node.name in module.__all__
            now = getattr(module, node.name)
            if isinstance(node, ast.FunctionDef):
                assert_takes_the_same_arguments(node, now)
                continue
            for method in offered(node.body):
                assert_takes_the_same_arguments(method, getattr(now, method.name))
            if hasattr(now, "_fields"):
                old = [line.target.id for line in node.body if isinstance(line, ast.AnnAssign)]
                assert list(now._fields) == old
    assert count == 70


@pytest.mark.parametrize("name", SCRIPTS)
def test_released_flags_keep_their_order_and_defaults(name, released):
    old, new = released_script(released, name).Args, SCRIPTS[name].Args
    positional = [(flag.name, flag.default) for flag in fields(new) if not flag.kw_only]
    assert positional == [(flag.name, flag.default) for flag in fields(old)]
    for game in ("bigfish", "bigfish hard", "pong") if name.startswith("rainbow") else ():
        assert asdict(old(game)).items() <= asdict(new(game)).items()


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_released_checkpoint_resumes_to_the_same_weights_and_a_finished_run_opens(
    name, released, experts, tmp_path, monkeypatch, capsys
):
    old, new = released_script(released, name), SCRIPTS[name]
    settings, tick = tiny_settings(name, experts) | {"cuda": False}, old._Run.tick
    pause_at = 1_200 if "pendulum" in name else 48

    def interrupted(run):
        run.signal = 15 * (run.step >= pause_at)
        tick(run)

    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="143"):
        patch.setattr(old._Run, "tick", interrupted)
        old.train(old.Args(**settings, run_dir=tmp_path / "old"))
    shutil.copytree(tmp_path / "old", tmp_path / "new")
    finished = old.train(old.Args(**settings, run_dir=tmp_path / "old"))
    resumed = new.train(new.Args(**settings, run_dir=tmp_path / "new", allow_edited_script=True))
    assert len(result(resumed)["resumes"]) == 1
    weights = [load_file(run / "model.safetensors") for run in (finished, resumed)]
    torch.testing.assert_close(*weights, atol=0, rtol=0)
    assert read_episodes(resumed).equals(read_episodes(finished))

    new.train(new.Args(**settings, run_dir=finished))
    assert capsys.readouterr().out.endswith("is finished\n")
    agent = load_pendulum_agents(finished)[0] if "pendulum" in name else load_pixel_agent(finished)
    assert agent.network.state_dict().keys() == weights[0].keys()
