"""A run of an edited script is measured as itself, or refused. Its folder alone runs no code."""

import shutil
import sys

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from algos.methods import decorrelation
from analysis.agents import load_gym_agent, load_pendulum_agents, load_pixel_agent
from analysis.files import InputError, read_weights
from analysis.networks.rebuild import run_script
from analysis.saliency import saliency_maps
from analysis.states import load_states
from tests.analysis.support import replaced, run
from tests.support import ROOT

EXPERT = {"env_id": "bigfish", "total_timesteps": 16, "learning_starts": 8, "final_episodes": 1}
GYM = {"total_timesteps": 8, "num_steps": 2, "final_episodes": 1, "envpool": False}
CARTPOLE = {"env_id": "algos.confounders:CartPoleMadelon-v0", **GYM}


def train_copy(folder, name, edits, **settings):
    """Returns the copy as a module. Its file is mine.py, and its run is beside that."""
    file = folder / "mine.py"
    file.write_text(replaced((ROOT / "algos" / f"{name}.py").read_text(), *edits))
    script = run_script(file)
    script.train(script.Args(run_dir=folder / "run", **settings))
    return script


@pytest.fixture(scope="module")
def copies(tmp_path_factory):
    """By kind: a run whose activations were changed, the script's file, and the script."""
    recipes = {
        "pixels": (
            "rainbow_expert",
            ("ReLU(inplace=True)", "Tanh()"),
            EXPERT | {"encoder": "small"},
        ),
        "pendulum": (
            "c51_pendulum_madelon",
            ("relu_", "tanh"),
            {"total_timesteps": 200, "learning_starts": 100, "levels": (1,)},
        ),
        "gym": ("ppo_cssc_gym", ("nn.Tanh", "nn.ReLU"), CARTPOLE),
    }
    copies = {}
    for kind, (name, edit, settings) in recipes.items():
        folder = tmp_path_factory.mktemp(kind)
        script = train_copy(folder, name, [edit], **settings)
        copies[kind] = folder / "run", folder / "mine.py", script
    return copies


@pytest.mark.parametrize(
    ("kind", "module", "words", "output"),
    [
        ("pixels", "saliency", "--count 1 --stride 32", "over 1 states"),
        ("pixels", "separability", "--count 8", "8 states"),
        ("pixels", "video", "--steps 2", "2 steps"),
        ("pendulum", "importance", "", "seed,level,original"),
        ("pendulum", "robustness", "--count 1", "seed 1, levels [1]: -"),
        ("gym", "importance", "--count 8", "run,task,original"),
        ("gym", "separability", "--count 20", "20 states"),
        ("gym", "embeddings", "--count 8", "x,y,action"),
        ("gym", "robustness", "--count 2", "agent: "),
        ("gym", "triplets", "--steps 64", "0."),
        ("gym", "states", "states.npz --count 8", "8 distinct states"),
    ],
)
def test_a_command_needs_the_script(
    kind, module, words, output, copies, tmp_path, monkeypatch, capsys
):
    folder, file, _ = copies[kind]
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match="pass --script"):
        run(module, folder, *words.split())
    run(module, folder, *words.split(), "--script", file)
    assert output in capsys.readouterr().out


def test_a_pixel_copy_is_measured_with_its_own_layers(copies):
    folder, file, script = copies["pixels"]
    agent, states = load_pixel_agent(folder, cuda=False, script=file), load_states(folder, 8)[0]
    own = script.ExpertNetwork(**read_weights(folder).about["network"])
    own.load_state_dict(load_file(folder / "model.safetensors"))
    assert agent.features(torch.tensor(states)).min() < 0  # No ReLU gives that.
    # Eight states at this stride would take the stock expert's windows, which assume ReLUs.
    maps = saliency_maps(agent, states, 4)
    torch.testing.assert_close(maps[:1], saliency_maps(own, states[:1], 4), atol=1e-6, rtol=0.01)


def test_a_pendulum_copy_is_measured_with_its_own_layers(copies):
    folder, file, _ = copies["pendulum"]
    (agent,) = load_pendulum_agents(folder, file)
    features = agent.features(100 * torch.ones(1, 30))
    assert -1 <= features.min() < 0 < features.max() <= 1


def test_a_new_encoders_name_is_refused_and_then_measured(tmp_path):
    edits = [('"small"', '"tiny"')]
    train_copy(tmp_path, "rainbow_expert", edits, **EXPERT, encoder="tiny")
    with pytest.raises(InputError, match="pass `script` with the file"):
        load_pixel_agent(tmp_path / "run")
    with pytest.raises(InputError, match=r"has another network than .*rainbow_expert\.py"):
        load_pixel_agent(tmp_path / "run", script=ROOT / "algos" / "rainbow_expert.py")
    agent = load_pixel_agent(tmp_path / "run", cuda=False, script=tmp_path / "mine.py")
    assert agent(torch.zeros(1, 3, 64, 64)).shape == (1, 15)


def test_a_stock_run_keeps_its_network_whatever_script_is_named(copies, experts, capsys):
    agent = load_pendulum_agents(experts["pendulum"], copies["pendulum"][1])[0]
    assert agent.features(100 * torch.ones(1, 30)).min() == 0
    assert "mine.py is not used" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("kind", "load", "edit"),
    [
        ("pendulum", load_pendulum_agents, (".tanh()", ".sigmoid()")),
        ("pixels", load_pixel_agent, ("nn.Tanh()", "nn.ELU()")),
    ],
)
def test_a_later_version_of_a_copy_must_have_its_network(
    kind, load, edit, copies, tmp_path, capsys
):
    folder, file, _ = copies[kind]
    later = tmp_path / "later.py"
    later.write_text(replaced(file.read_text(), ("optimizer.step()", "pass"), ("# Loss", "# Mine")))
    load(folder, script=later)
    assert capsys.readouterr().err == ""
    later.write_text(replaced(file.read_text(), edit))
    with pytest.raises(InputError, match=r"later\.py: .*same weights give other outputs"):
        load(folder, script=later)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("import absent_module", "fails to load: ModuleNotFoundError"),
        ("", "has no attribute 'Args'"),
        ("from algos.ppo_cssc_gym import Args", "same weights give other outputs"),
    ],
)
def test_a_wrong_script_gets_one_message(text, message, copies, tmp_path):
    (tmp_path / "wrong.py").write_text(text)
    with pytest.raises(InputError, match=message):
        load_gym_agent(copies["gym"][0], script=tmp_path / "wrong.py")


def test_a_gymnasium_copy_with_our_network_needs_no_script(tmp_path):
    script = train_copy(tmp_path, "ppo_cssc_gym", [("eps=1e-5", "eps=1e-6")], **CARTPOLE)
    own, states = script.MLPNetwork(31, 2), torch.randn(3, 31)
    own.load_state_dict(load_file(tmp_path / "run" / "model.safetensors"))
    assert torch.equal(load_gym_agent(tmp_path / "run")(states), own(states))


PPO = {"env_id": "starpilot", "encoder": "small", "num_envs": 2, "num_steps": 8}
PPO |= {"total_timesteps": 16, "num_minibatches": 1, "eval_frequency": 0, "final_episodes": 0}
TANH_FLAG = [
    ("    seed: Non", "    tanh: bool = False\n    seed: Non"),
    ('encoder: str = "impala") -> None:', 'encoder: str = "impala", tanh=False) -> None:'),
    ("        self.actor = nn", "        self.tanh = tanh\n        self.actor = nn"),
    (
        "return self.hidden(self.encoder.encode(observations)).relu()",
        "x = self.hidden(self.encoder.encode(observations))\n"
        "        return x.tanh() if self.tanh else x.relu()",
    ),
    ("actions, args.encoder)", "actions, args.encoder, args.tanh)"),
]


def test_a_flag_that_changes_the_network_is_rebuilt(tmp_path):
    train_copy(tmp_path, "ppo_cssc", TANH_FLAG, **PPO, tanh=True)
    with pytest.raises(InputError, match="same weights give other outputs"):
        load_pixel_agent(tmp_path / "run", cuda=False)
    agent = load_pixel_agent(tmp_path / "run", cuda=False, script=tmp_path / "mine.py")
    assert agent.features(torch.full((1, 3, 64, 64), 200)).min() < 0


def test_a_network_that_build_network_does_not_give_is_refused(tmp_path):
    in_train = ("        optimizer = Adam", "        master.tanh = True\n        optimizer = Adam")
    train_copy(tmp_path, "ppo_cssc", [*TANH_FLAG, in_train], **PPO)
    with pytest.raises(InputError, match="same weights give other outputs"):
        load_pixel_agent(tmp_path / "run", cuda=False, script=tmp_path / "mine.py")


METHOD = """
import torch
from pydantic.dataclasses import dataclass
from algos import ppo_cssc

@dataclass
class Args(ppo_cssc.Args):
    width: int = 2

class Network(ppo_cssc.PPONetwork):
    def __init__(self, args, shape, actions):
        super().__init__(shape, actions, args.encoder)
        self.projector = torch.nn.Linear(256, args.width)

build_network = Network
"""


def test_a_method_with_weights_of_its_own_is_measured_as_a_policy(tmp_path):
    (file := tmp_path / "method.py").write_text(METHOD)
    method = run_script(file)
    args = method.Args(run_dir=tmp_path / "run", width=5, **PPO)
    method.ppo_cssc.train(args, build_network=method.build_network)
    with pytest.raises(InputError, match="pass `script`"):
        load_pixel_agent(tmp_path / "run", cuda=False)
    agent = load_pixel_agent(tmp_path / "run", cuda=False, script=file)
    assert (agent.network.projector.out_features, agent.outputs) == (5, "logits")


def test_a_method_that_changes_only_the_loss_needs_no_script(tmp_path):
    args = decorrelation.Args(run_dir=tmp_path, **PPO)
    decorrelation.ppo_cssc.train(args, auxiliary_loss=decorrelation.auxiliary_loss)
    loaded = load_pixel_agent(tmp_path, cuda=False).network.state_dict()
    torch.testing.assert_close(loaded, load_file(tmp_path / "model.safetensors"))


TASK = """
import gymnasium as gym
gym.register("Own-v0", "gymnasium.envs.classic_control:CartPoleEnv", max_episode_steps=50)
"""


@pytest.mark.filterwarnings("ignore:.*Overriding environment")
def test_a_run_folder_alone_imports_nothing(tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "own_task.py").write_text(TASK)
    train_copy(tmp_path, "ppo_cssc_gym", [], env_id="own_task:Own-v0", **GYM)
    del sys.modules["own_task"]
    folder = shutil.move(tmp_path / "run", tmp_path / "=$x^$")
    for module in ("importance", "separability", "embeddings", "robustness", "triplets"):
        with pytest.raises(SystemExit, match="if you trust it, pass --modules own_task"):
            run(module, folder)
    assert "own_task" not in sys.modules

    monkeypatch.chdir(tmp_path)
    capsys.readouterr()
    run("importance", "=$x^$", "--modules", "own_task", "--count", 8, "--output", "map.svg")
    header, row = (line.split(",") for line in capsys.readouterr().out.splitlines())
    assert header == ["run", "task", "v1", "v2", "v3", "v4"]
    assert np.array(row[2:], float).sum() == pytest.approx(1, abs=0.002)
    # A user's text is neither a spreadsheet's formula nor Matplotlib's.
    assert row[0] == "'=$x^$"
    assert "<!-- =$x^$: Own-v0 -->" in (tmp_path / "map.svg").read_text()
    with pytest.raises(SystemExit, match="Own-v0 has no levels"):
        run("robustness", folder, "--modules", "own_task")
