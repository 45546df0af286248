"""Users' own tasks in ppo_cssc_gym.py and distill_gym.py."""

import itertools
import json
import random
import signal
import sys
from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
import safetensors
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from algos import distill_gym as distill
from algos import ppo_cssc_gym as ppo
from tests.algos.test_gym import TINY, open_envs, rows, train_ppo, train_student, weights
from tests.support import result, stop_in_iteration


class Cue(gym.Env):
    """Five steps. The observation shows the action that pays."""

    action_space = gym.spaces.Discrete(3)
    observation_space = gym.spaces.Box(0, 1, (3,))

    def __init__(self, **options):
        self.options = options

    def draw(self):
        return int(self.np_random.integers(3))

    def show(self):
        self.cue = self.draw()
        return np.eye(3, dtype=np.float32)[self.cue]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.show(), {}

    def step(self, action):
        self.t += 1
        reward = float(action == self.cue)
        return self.show(), reward, self.t == 5, False, {}


@pytest.fixture
def register(monkeypatch):
    """Registers `Cue` with some of its attributes replaced, and returns the id."""

    def register(limit=None, **attributes):
        task = type("Task", (Cue,), attributes)
        spec = gym.envs.registration.EnvSpec("Cue-v0", task, max_episode_steps=limit)
        monkeypatch.setitem(gym.registry, spec.id, spec)
        return spec.id

    return register


def changed_step(change):
    return lambda self, action: change(*Cue.step(self, action))


def stored_tasks(run):
    with safetensors.safe_open(run / "model.safetensors", "pt") as file:
        return json.loads(file.metadata()["about"])["tasks"]


# What a task is given


@pytest.mark.parametrize(
    "draw",
    [lambda _: np.random.randint(3), lambda _: random.randrange(3), lambda _: torch.randint(3, ())],
)
def test_a_seed_gives_one_result_whatever_the_task_draws_from(draw, register, tmp_path):
    task = register(draw=lambda self: int(draw(self)))
    experts = [train_ppo(tmp_path / name, env_id=task, final_episodes=9) for name in "ab"]
    students = [train_student(tmp_path / name, experts[0], final_episodes=9) for name in "cd"]
    for first, second in (experts, students):
        assert weights(first) == weights(second)
        assert rows(first, "eval") == rows(second, "eval")


@pytest.mark.parametrize("space", ["action_space", "observation_space"])
def test_a_seed_gives_one_result_if_the_task_samples_a_space(space, register, tmp_path):
    def declare(self):
        self.action_space = gym.spaces.Discrete(3)
        self.observation_space = gym.spaces.Box(0, 1, (3,))

    task = register(__init__=declare, draw=lambda self: int(getattr(self, space).sample().sum()))
    first, second = (train_ppo(tmp_path / name, env_id=task) for name in "ab")
    assert weights(first) == weights(second)


def test_keywords_arrive_as_typed_after_resuming_in_the_student_and_from_the_weights(
    register, tmp_path
):
    words = ("goal=(1,2)", "bonus={0:100}", "keys={'a','b'}", "far=[1e999, b'x', (None,)]")
    typed = {"goal": (1, 2), "bonus": {0: 100}, "keys": {"a", "b"}, "far": [np.inf, b"x", (None,)]}
    given = []
    task = register(__init__=lambda _, **options: given.append(options))
    args = ppo.Args(task, words, **TINY, run_dir=tmp_path / "expert")
    assert not stop_in_iteration(ppo, args, 1)
    expert = ppo.train(args)
    (stored,) = stored_tasks(train_student(tmp_path / "student", expert))
    ppo.FlatEnvs(stored, 1, [0]).close()
    assert len(result(expert)["resumes"]) == 1
    assert given == [typed] * 9
    assert given[0]["bonus"] is not given[1]["bonus"]  # A copy may change its own.
    assert (
        stored["name"] == "Cue-v0 bonus={0:100} far=[inf, b'x', (None,)] goal=(1, 2) keys={'a','b'}"
    )


def test_options_stored_as_json_still_open_and_override_keywords(register):
    task = {"name": "", "env_id": register(), "options": {"goal": [1, 2]}, "envpool": False}
    with closing(ppo.FlatEnvs(task, 1, [0])) as envs:
        assert envs.pool.envs[0].unwrapped.options == {"goal": [1, 2]}
    assert ppo.task_options(task | {"keywords": ["goal=0", "a=1"]}) == {"a": 1, "goal": [1, 2]}


@pytest.mark.parametrize("word", ["goal=(1,2", "doors=[true,false]", "bonus={a:1}", "a={[1]:2}"])
def test_a_mistyped_literal_does_not_pass_as_text(word):
    with pytest.raises(SystemExit, match="is no Python literal"):
        ppo.Args(env_kwargs=(word,))


@pytest.mark.parametrize("settings", [{"env_kwargs": ("size=5",)}, {"envpool": False}])
def test_a_task_that_only_envpool_has_takes_no_keywords(settings):
    with pytest.raises(SystemExit, match=r"only EnvPool has .* so drop"):
        ppo.gym_task(ppo.Args(env_id="MiniGrid-Empty-5x5-v0", **settings))


def test_minigrids_mission_is_scaled_except_for_agents_that_saw_its_bytes():
    with open_envs("MiniGrid-Empty-5x5-v0") as envs:
        scaled, task = envs.observations[0], dict(envs.task)
    del task["scale_mission"]
    with closing(ppo.FlatEnvs(task, 1, [1])) as envs:
        raw = envs.observations[0]
    assert bytes(raw[-96:].astype(np.uint8)).startswith(b"get to the green goal")
    assert scaled == pytest.approx(np.concatenate([raw[:-96], raw[-96:] / 255]))


# What a task returns


class Mission(gym.Space):
    pass


OLD_STEP = changed_step(lambda seen, reward, ended, _, info: (seen, reward, ended, info))


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"show": lambda _: np.array([0, np.nan, 0])}, "gave an observation with nan"),
        ({"step": lambda *_: (np.full(3, np.inf), 0, False, False, {})}, "observation with inf"),
        ({"step": lambda *_: (np.zeros(3), np.nan, False, False, {})}, "gave a reward with nan"),
        (
            {"step": lambda *_: (np.zeros(3), [1, 2], False, False, {})},
            "step must return observation, one reward",
        ),
        ({"show": lambda _: np.zeros(2)}, "2 values, where the space has 3"),
        ({"show": lambda _: {"cue": 1}}, "does not fit its space"),
        ({"show": lambda _: 3, "observation_space": gym.spaces.Discrete(3)}, "does not fit"),
        ({"step": OLD_STEP}, r"terminated, truncated, info .*expected 5, got 4"),
        ({"step": OLD_STEP, "limit": 9}, r"step must return .*expected 5, got 4"),
        ({"reset": lambda *_, **__: np.zeros(3)}, "reset must .* return observation, info"),
        ({"reset": lambda *_, **__: np.zeros(2)}, "reset must .* return observation, info"),
        ({"reset": lambda _: (np.zeros(3), {})}, "reset must take a seed"),
        ({"observation_space": gym.spaces.Dict(mission=Mission())}, "cannot be flattened"),
    ],
)
def test_what_a_task_gets_wrong_is_named_in_one_line(attributes, message, register, tmp_path):
    with pytest.raises(SystemExit, match=message) as stop:
        train_ppo(tmp_path, env_id=register(**attributes))
    assert "\n" not in str(stop.value)


def test_a_reward_and_flags_may_be_arrays_of_one(register, tmp_path):
    plain = train_ppo(tmp_path / "plain", env_id=register())
    boxed = changed_step(lambda seen, *rest: (seen, *(np.array([x]) for x in rest[:3]), {}))
    assert weights(train_ppo(tmp_path / "boxed", env_id=register(step=boxed))) == weights(plain)


@pytest.mark.parametrize("method", ["__init__", "reset", "step"])
@pytest.mark.parametrize("error", [FileNotFoundError, TypeError, ValueError, ImportError])
def test_a_tasks_own_error_keeps_its_traceback(method, error, register, tmp_path):
    def fail(*_, **__):
        raise error("maze.txt")

    with pytest.raises(error, match=r"maze\.txt") as raised:
        train_ppo(tmp_path, env_id=register(**{method: fail}))
    assert "in fail" in str(raised.getrepr(style="native"))


@pytest.mark.parametrize("nested", [False, True])
def test_experts_whose_keys_are_in_another_order_are_refused(nested, register, tmp_path):
    def declare(self, order):
        space = gym.spaces.Dict([(key, gym.spaces.Discrete(3)) for key in order])
        self.observation_space = gym.spaces.Tuple([space]) if nested else space

    def show(self):
        self.cue, seen = 0, {"a": 0, "b": 1}
        return (seen,) if nested else seen

    task = register(__init__=declare, show=show)
    experts = [
        train_ppo(tmp_path / o, env_id=task, env_kwargs=(f"order={o}",)) for o in ("ab", "ba")
    ]
    with pytest.raises(SystemExit, match=r"spaces differ: .*{'a': 3, 'b': 3}.*{'b': 3, 'a': 3}"):
        train_student(tmp_path / "student", *experts)
    register(__init__=lambda self, order: declare(self, order[::-1]), show=show)
    with pytest.raises(SystemExit, match=r"now has .*{'b': 3, 'a': 3}.*; its agent had"):
        train_student(tmp_path / "student", experts[0])


def test_experts_whose_actions_start_elsewhere_are_refused(register, tmp_path):
    def declare(self, start):
        self.action_space = gym.spaces.Discrete(3, start=start)

    task = register(__init__=declare)
    experts = [train_ppo(tmp_path / n, env_id=task, env_kwargs=(f"start={n}",)) for n in "01"]
    with pytest.raises(SystemExit, match=r"spaces differ: .*actions from 0.*actions from 1"):
        train_student(tmp_path / "student", *experts)


@pytest.mark.parametrize("wrapper", ["NormalizeObservation", "NormalizeReward"])
def test_a_wrapper_with_running_statistics_is_refused(wrapper, tmp_path, monkeypatch):
    spec = gym.envs.registration.EnvSpec("Norm-v0", lambda: getattr(gym.wrappers, wrapper)(Cue()))
    monkeypatch.setitem(gym.registry, spec.id, spec)
    with pytest.raises(SystemExit, match=f"{wrapper}, whose running statistics no agent saves"):
        train_ppo(tmp_path, env_id="Norm-v0")
    assert not (tmp_path / "config.json").exists()


# The final score


def test_a_task_that_allows_one_open_copy_is_trained_and_distilled(register, tmp_path):
    opened = []

    def open_one(self):
        assert not opened, "the simulator is in use"
        opened.append(self)

    task = register(__init__=open_one, close=lambda self: opened.remove(self))
    expert = train_ppo(tmp_path / "expert", env_id=task, num_envs=1, final_episodes=7)
    student = train_student(tmp_path / "student", expert, final_episodes=7)
    assert (len(rows(expert, "eval")), len(rows(student, "eval")), opened) == (7, 7, [])


def test_a_nan_in_the_final_episodes_gives_no_score_and_loses_no_training(register, tmp_path):
    unbroken = train_ppo(tmp_path / "unbroken", env_id=register(), final_episodes=9)
    steps = itertools.count()
    spoilt = changed_step(lambda seen, r, *rest: (seen, np.nan if next(steps) > 90 else r, *rest))
    with pytest.raises(SystemExit, match="gave a reward with nan"):
        train_ppo(run := tmp_path / "run", env_id=register(step=spoilt), final_episodes=9)
    assert not (run / "result.json").exists()
    train_ppo(run, env_id=register(), final_episodes=9)
    assert weights(run) == weights(unbroken)
    assert [resume["step"] for resume in result(run)["resumes"]] == [64]
    assert result(run)["scores"] == result(unbroken)["scores"]


@pytest.mark.parametrize(("limit", "keywords"), [(None, ("max_episode_steps=12",)), (12, ())])
def test_a_tasks_own_time_limit_is_kept(limit, keywords, register, tmp_path, monkeypatch):
    monkeypatch.setattr(ppo, "LONGEST_EPISODE", 7)
    task = register(limit, step=lambda self, _: (self.show(), 1, False, False, {}))
    assert result(train_ppo(tmp_path, env_id=task, env_kwargs=keywords))["scores"] == {"eval": 12}


def test_short_episodes_do_not_crowd_out_long_ones(register, tmp_path):
    copies = itertools.count()

    def step(self, _):
        self.t += 1
        return self.show(), 1, self.t == self.length, False, {}

    def choose_length(self):
        self.length = (1, 9)[next(copies) % 2]

    task = register(__init__=choose_length, step=step)
    assert result(train_ppo(tmp_path, env_id=task, final_episodes=6))["scores"] == {"eval": 5}


@pytest.mark.parametrize("script", [ppo, distill])
def test_a_stop_in_the_final_episodes_changes_no_score(script, register, tmp_path, monkeypatch):
    task = {"env_id": register(draw=lambda _: np.random.randint(3)), "final_episodes": 4}
    experts = [train_ppo(tmp_path / n, env_kwargs=(f"room={n}",), **task) for n in "01"]

    def train(folder):
        if script is ppo:
            return train_ppo(folder, **task)
        return train_student(folder, *experts, final_episodes=4)

    unbroken = train(tmp_path / "unbroken")
    log_episodes = script.log_episodes

    def log_and_stop(run, name, split, episodes):
        log_episodes(run, name, split, episodes)
        if split == "eval":
            signal.raise_signal(signal.SIGTERM)

    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="143"):
        patch.setattr(script, "log_episodes", log_and_stop)
        train(tmp_path / "run")
    run = train(tmp_path / "run")
    assert len(result(run)["resumes"]) == 1
    assert result(run)["scores"] == result(unbroken)["scores"]
    assert rows(run, "eval") == rows(unbroken, "eval")


def test_a_student_logs_each_tasks_score_under_its_own_tag(register, tmp_path):
    experts = [train_ppo(tmp_path / n, env_id=register(), env_kwargs=(f"room={n}",)) for n in "01"]
    student = train_student(tmp_path / "student", *experts)
    events = EventAccumulator(str(student)).Reload()
    for name, score in result(student)["scores"].items():
        assert [event.value for event in events.Scalars(f"charts/eval_return/{name}")] == [score]


# The task's code

MAZE = {
    "maze/__init__.py": "import gymnasium\ngymnasium.register('Maze-v0', 'maze.domain.env:Maze')\n",
    "maze/domain/env.py": """
import gymnasium as gym
import numpy as np
from .. import rules

class Maze(gym.Env):
    action_space = observation_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        from .prizes import GOLD
        return 0, GOLD * rules.FACTOR, True, False, {}
""",
    "maze/rules.py": "FACTOR = 1\n",
    "maze/domain/prizes.py": "GOLD = 1\n",
    "maze/unused.py": "UNUSED = 1\n",
}


def forget_maze():
    """As a new process would."""
    gym.registry.pop("Maze-v0", None)
    for name in [name for name in sys.modules if name.partition(".")[0] == "maze"]:
        del sys.modules[name]


@pytest.fixture
def maze(tmp_path, monkeypatch):
    """A task in four files of the working folder."""
    for name, text in MAZE.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield ppo.gym_task(ppo.Args(env_id="maze:Maze-v0"))
    forget_maze()


def test_a_runs_code_has_the_files_of_its_task_and_no_others(maze):
    config = json.loads((train_ppo(None, env_id="maze:Maze-v0") / "config.json").read_text())
    checksums = config["code"].values()
    tracked = [name for name, text in MAZE.items() if ppo.sha256(text.encode()) in checksums]
    assert tracked == list(MAZE)[:4]


def test_an_edited_reward_gives_new_runs(maze, tmp_path):
    def train():
        forget_maze()
        expert = train_ppo(None, env_id="maze:Maze-v0")
        return expert, train_student(None, first[0] if first else expert, modules=("maze",))

    first = ()
    first = train()
    assert train() == first
    (tmp_path / "maze/domain/prizes.py").write_text("GOLD = 100\n")
    scores = [list(result(run)["scores"].values()) for run in (*first, *train())]
    assert scores == [[1], [1], [100], [100]]
    with pytest.raises(SystemExit, match="has been edited"):
        train_ppo(first[0], env_id="maze:Maze-v0")


@pytest.mark.parametrize(
    ("stored", "message"),
    [
        ({"env_id": "maze:Maze-v0"}, "pass --modules maze"),
        (
            {"env_id": "maze:CartPole-v1", "name": "CartPole-v1"},
            "'maze:CartPole-v1'.*--modules maze",
        ),
        ({"env_id": "maze.rules:Maze-v0"}, "pass --modules maze.rules"),
        ({"env_id": "maze:gymnasium.envs:Maze-v0"}, "needs the module"),
        ({"env_id": "maze:Maze-v0", "envpool": True}, "cannot make the task"),
        (
            {"env_id": "Ant-v5", "options": {"xml_file": "theirs.xml"}},
            "xml_file.*--modules gymnasium",
        ),
        (
            {"env_id": "gymnasium.envs:Ant", "keywords": ["xml_file=theirs.xml"]},
            "--modules gymnasium",
        ),
        ({"env_id": "Adapter-v0", "options": {"env_id": "maze:Maze-v0"}}, "--modules shimmy"),
        ({"options": {"id": "maze:Maze-v0"}}, "cannot make the task"),
        ({"options": {"entry_point": "maze.domain.env:Maze"}}, "cannot make the task"),
    ],
)
def test_a_stored_task_imports_only_what_the_caller_names(stored, message, maze, monkeypatch):
    adapter = gym.envs.registration.EnvSpec("Adapter-v0", "shimmy.openai_gym_compatibility:Gym")
    monkeypatch.setitem(gym.registry, adapter.id, adapter)
    sys.path.insert(0, ".")
    with pytest.raises(SystemExit, match=message):
        ppo.FlatEnvs(maze | {"env_id": "CartPole-v1"} | stored, 1, [0], ["gymnasium.envs"])
    assert "maze" not in sys.modules
