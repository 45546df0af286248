"""`reproduce sweep`. One test goes through Snakemake; the others train in this process."""

import json
import os
import re
import signal
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import pandas as pd
import pytest

from algos import ppo_cssc_gym
from analysis.files import digest_of
from analysis.runs.episodes import read_episodes
from reproduce.cli import main
from reproduce.model.scripts import SCRIPTS
from reproduce.runner import complete
from reproduce.runner.copies import load_script
from reproduce.runner.methods import cells_of, read_entries
from tests.support import ROOT, result

SHORT = ["--total-timesteps", "64", "--num-steps", "16", "--final-episodes", "2"]
SOURCE = (ROOT / "algos" / "ppo_cssc_gym.py").read_text()
FLIPPED = SOURCE.replace("- args.ent_coef", "+ args.ent_coef")
# Five steps, each of which pays the same.
TASK = """
import gymnasium as gym
class Task(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)
    def __init__(self, pay=1, note=""):
        self.pay = pay
    def reset(self, seed=None, options=None):
        return self.observation_space.low, {}
    def step(self, action):
        return self.observation_space.low, 1.0 * self.pay, False, False, {}
gym.register("Paid-v0", Task, max_episode_steps=5)
"""
# Its episodes last 10 or 300 steps, whatever the agent does.
UNEVEN_TASK = """
import gymnasium as gym
class Task(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)
    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.left = int(self.np_random.choice([10, 300]))
        return self.observation_space.low, {}
    def step(self, action):
        self.left -= 1
        return self.observation_space.low, 1.0, self.left == 0, False, {}
gym.register("Paid-v0", Task)
"""
OWN_TASK = ["--env-id", "paid_task:Paid-v0"]

pytestmark = pytest.mark.filterwarnings("ignore:.*Overriding environment")


@pytest.fixture
def trained(trained, tmp_path, monkeypatch):
    """The folder also has a task."""
    monkeypatch.syspath_prepend(tmp_path)
    Path("paid_task.py").write_text(TASK)
    execute = complete.execute

    def import_afresh(*arguments):
        sys.modules.pop("paid_task", None)
        return execute(*arguments)

    monkeypatch.setattr(complete, "execute", import_afresh)
    yield trained
    sys.modules.pop("paid_task", None)


def sweep(*words, script="ppo_cssc_gym", short=SHORT, seeds=1):
    """Returns each run's scores."""
    main(["sweep", script, *short, "--seeds", str(seeds), *words])
    name = words[words.index("--name") + 1] if "--name" in words else Path(script).stem
    return pd.read_csv(f"results/sweeps/{name}.csv")


def edit(file, old, new):
    assert old in Path(file).read_text()
    Path(file).write_text(Path(file).read_text().replace(old, new))


def edit_during_training(monkeypatch, *change):
    execute = complete.execute

    def edit_and_execute(*arguments):
        monkeypatch.setattr(complete, "execute", execute)
        edit(*change)
        return execute(*arguments)

    monkeypatch.setattr(complete, "execute", edit_and_execute)


def names(script, *flags):
    cells = cells_of(read_entries([script]), flags, [1], None)
    return [run.name for runs in cells.values() for run in runs]


@pytest.mark.slow
def test_a_sweep_survives_a_kill_and_a_new_value_trains_only_its_runs(tmp_path, capsys):
    words = ["sweep", "ppo_cssc_gym", "--total-timesteps", "1024", "--final-episodes", "2"]
    words += ["--seeds", "2", "--results", str(tmp_path), "--cssc-coef", "0"]
    process = subprocess.Popen([sys.executable, "-m", "reproduce", *words], process_group=0)
    while process.poll() is None and not list(tmp_path.glob("runs/*/config.json")):
        time.sleep(0.05)
    os.killpg(process.pid, signal.SIGKILL)
    assert process.wait() == -signal.SIGKILL
    main(words)
    before = {file: file.stat().st_mtime_ns for file in tmp_path.glob("runs/*/*")}
    capsys.readouterr()
    main([*words, "0.1"])
    assert "To do: 2 runs" in capsys.readouterr().err
    assert {file: file.stat().st_mtime_ns for file in before} == before
    shown = pd.read_csv(tmp_path / "sweeps" / "ppo_cssc_gym.csv")
    assert shown["method"].value_counts().to_dict() == {"cssc_coef=0.0": 2, "cssc_coef=0.1": 2}
    assert len(list(tmp_path.glob("sweeps/*.png"))) == 1


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("ppo_cssc_gym --cssc-cof 0 0.1", "no flag --cssc-cof. Did you mean --cssc-coef"),
        ("ppo_cssc_gym --cssc-coef 0 O.1", "O.1"),
        ("ppo_cssc_gym --cssc-coef 0 -1", "--cssc-coef must be"),
        ("ppo_cssc_gym --cssc-coef 0,1", "ambiguous"),
        ("ppo_cssc_gym --learning-rate 2,5e-4", "ambiguous"),
        ("ppo_cssc_gym --learning-rate 1e-3,2,5E-4", "ambiguous"),
        ("ppo_cssc_gym --total-timesteps 1,000,000", "ambiguous"),
        ("ppo_cssc_gym --env-id FrozenLake-v1 --env-kwargs is_slippery=true,false", "ambiguous"),
        ("ppo_cssc_gym --env-kwargs goal=(1,2),(3,4)", "ambiguous"),
        ("ppo_cssc_gym --env-id CartPole-v1 CartPol-v1", "CartPol"),
        ("ppo_cssc_gym --env-id Pendulum-v1", "continuous actions"),
        ("ppo_cssc_gym --seed 1 2", "use --seeds"),
        ("ppo_cssc_gym --seeds 1000 --cssc-coef 1 2 3 4 5 6", "the limit is 5,000"),
        ("rainbow_cssc --total-timesteps 1e5 1e4", "--learning-starts"),
        ("ppo_cssc ppo_cssc", "two methods are called ppo_cssc"),
        ("ppo_cssc mnie.py", "mnie.py is neither a file"),
        ("ppo_cssc rainbow_cssc --n-stp 3", "no flag --n-stp"),
        ("ppo_cssc --scale mnii", "Did you mean mini?"),
        ("ppo_cssc --budget 0.1", "give --scale"),
        ("ppo_cssc_gym --scale quick", "--scale is for ppo_cssc, rainbow_cssc and their copies"),
    ],
)
def test_a_slip_is_refused_before_any_training(words, message, tmp_path, capsys):
    with pytest.raises(SystemExit) as refusal:
        main(["sweep", *words.split(), "--results", str(tmp_path / "results")])
    assert message in str(refusal.value) + capsys.readouterr().err
    assert not (tmp_path / "results").exists()


def test_a_pixel_student_that_would_never_update_is_refused(tmp_path):
    with tarfile.open(ROOT / "tests" / "fixtures" / "a54cebb.tar.xz") as archive:
        members = [member for member in archive if "finished/rainbow_expert" in member.name]
        archive.extractall(tmp_path, members, filter="data")
    flags = ["--experts", str(tmp_path / "finished" / "rainbow_expert"), "--total-timesteps"]
    assert len(names("distill_amn", *flags, "5000")) == 1
    with pytest.raises(SystemExit, match="--learning-starts"):
        names("distill_amn", *flags, "100")


def test_commas_that_are_no_part_of_a_number_separate_values():
    spaced = names("ppo_cssc_gym", "--cssc-coef", "0", "0.01", "1e-3")
    assert names("ppo_cssc_gym", "--cssc-coef", "0,0.01,1e-3") == spaced
    assert names("ppo_cssc_gym", "--cssc-coef", "0,", "0.01,", "1e-3") == spaced


def test_differences_are_within_a_task(trained):
    tasks = [*OWN_TASK, "--env-kwargs", "pay=1", "--env-kwargs", "pay=100"]
    shown = sweep(*tasks, "--gamma", "0.9", "0.5")
    assert shown["task"].tolist() == ["env_kwargs=pay=1"] * 2 + ["env_kwargs=pay=100"] * 2
    assert shown["method"].tolist() == ["gamma=0.9", "gamma=0.5"] * 2
    assert shown["score"].tolist() == [5, 5, 500, 500]
    tables = pd.read_csv("results/sweeps/ppo_cssc_gym.tables.csv")
    assert tables.query("table == 'differences'")["value"].tolist() == [0, 0]


def test_the_pendulums_levels_are_one_task(trained):
    short = ["--total-timesteps", "200", "--learning-starts", "100", "--levels", "1", "2"]
    shown = sweep(script="c51_pendulum_madelon", short=short)
    scores = result(Path("results/runs", trained[0]))["scores"]
    assert shown["task"].tolist() == ["pendulum, levels 1-2"]
    assert shown["score"][0] == pytest.approx(scores["eval"], abs=0.01)


def test_the_score_is_the_final_evaluations_alone(trained):
    shown = sweep()
    episodes = pd.read_csv(f"results/runs/{trained[0]}/episodes.csv")
    assert shown["split"].tolist() == ["train"]
    assert shown["score"][0] == episodes["return"][episodes["split"] == "eval"].mean()


@pytest.mark.slow
def test_a_run_that_was_stopped_five_times_gets_the_unbroken_runs_score(trained, monkeypatch):
    """A stop cuts the episodes under way, which are mostly the long ones."""
    Path("paid_task.py").write_text(UNEVEN_TASK)
    short = ["--total-timesteps", "1536", "--num-envs", "2", "--num-steps", "128"]
    words = [*short, "--update-epochs", "1", "--final-episodes", "20"]
    unbroken = sweep(*OWN_TASK, short=words)
    Path("results").rename("unbroken")
    tick, stops = ppo_cssc_gym.Run.tick, [256, 512, 768, 1_024, 1_280]

    def stop_at_each(run, *doing):
        if stops and run.step >= stops[0]:
            stops.pop(0)
            signal.raise_signal(signal.SIGTERM)
        tick(run, *doing)

    monkeypatch.setattr(ppo_cssc_gym.Run, "tick", stop_at_each)
    for _ in range(5):
        with pytest.raises(SystemExit, match=str(128 + signal.SIGTERM)):
            sweep(*OWN_TASK, short=words)
    stopped = sweep(*OWN_TASK, short=words)
    assert len(result(Path("results/runs", trained[0]))["resumes"]) == 5
    logs = [read_episodes(Path(each, "runs", trained[0])) for each in ("results", "unbroken")]
    cut, whole = (log["return"][log["split"] == "train"].mean() for log in logs)
    assert cut < whole
    assert 10 < stopped["score"][0] == unbroken["score"][0] < 300


def test_a_users_text_stays_text(trained):
    notes = ["--env-kwargs", "note=a|b", "--env-kwargs", "note=<b>"]
    sweep(*OWN_TASK, *notes)
    rows = re.findall(r"^\|.*", Path("results/sweeps/ppo_cssc_gym.md").read_text(), re.MULTILINE)
    assert {len(re.findall(r"(?<!\\)\|", row)) for row in rows} == {3}
    assert "<b>" not in "".join(rows)


def test_every_sweeps_table_and_list_of_runs_is_kept(trained):
    sweep("--gamma", "0.5", "--name", "lr")
    sweep("--gamma", "0.6", "--name", "lr-2")
    sweep("--gamma", "0.7", "--name", "lr")
    sweep("--gamma", "0.7", "0.8", "--name", "lr")  # It extends the last, and takes its place.
    lists = [pd.read_csv(file)["run"].tolist() for file in Path().glob("results/sweeps/*.runs.csv")]
    assert sorted(lists) == sorted([trained[:1], trained[1:2], trained[2:]])
    assert len(list(Path().glob("results/sweeps/*.md"))) == 3


def test_a_sweep_announces_what_its_plan_did(trained, capsys):
    def cost(text):
        return re.search(r"To do: .* wall time is about \S+ \w+", " ".join(text.split()))[0]

    main(["plan", "sweep", "ppo_cssc_gym", *SHORT, "--seeds", "1"])
    planned = cost(capsys.readouterr().out)
    sweep()
    assert cost(capsys.readouterr().err) == planned


def test_an_export_holds_a_sweep_only_when_it_is_named(trained):
    sweep(*OWN_TASK, "--env-kwargs", "note=secret", "--name", "private")
    shown = sweep("--name", "public")
    with pytest.raises(SystemExit, match="no measurements of the papers"):
        main(["export", "lab.json.gz"])
    main(["export", "lab.json.gz", "--sweeps", "public"])
    main(["import", "lab.json.gz", "--results", "other"])
    assert not any("secret" in file.read_text() for file in Path().glob("other/measurements/*"))
    main(["sweep", "ppo_cssc_gym", *SHORT, "--seeds", "1", "--results", "other"])
    assert pd.read_csv("other/sweeps/ppo_cssc_gym.csv").equals(shown)
    assert len(trained) == 2


# Whether a finished run is this code's


def test_an_edited_copy_has_its_own_flags_and_runs_but_a_plain_copy_shares_ours(tmp_path):
    (tmp_path / "copy.py").write_text(f"{SOURCE}\n# A comment.\n")
    (tmp_path / "mine.py").write_text(
        SOURCE.replace("    seed: int", "    mine: int = 0\n    seed: int", 1)
    )
    ours = names("ppo_cssc_gym")
    assert names(str(tmp_path / "copy.py")) == ours
    assert len({*ours, *names(str(tmp_path / "mine.py"), "--mine", "0", "1")}) == 3


def test_a_copy_needs_neither_our_parser_nor_our_digest_of_a_task(tmp_path):
    source = SOURCE.replace("parse_args", "parse").replace("task_digest", "digest")
    (tmp_path / "mine.py").write_text(source)
    tasks = ["--env-id", "CartPole-v1", "algos.confounders:CartPoleMadelon-v0"]
    assert len(set(names(str(tmp_path / "mine.py"), *tasks, "--gamma", "0.9", "0.99"))) == 4


def test_a_sweep_takes_a_whole_number_in_scientific_notation():
    written_out = names("ppo_cssc_gym", "--total-timesteps", "100000", "250000")
    assert names("ppo_cssc_gym", "--total-timesteps", "1e5", "2.5e5") == written_out


@pytest.mark.parametrize("task", [[], OWN_TASK])
def test_an_edit_to_our_own_script_gives_new_runs(task, trained, monkeypatch):
    sweep(*task)
    Path("edited.py").write_text(FLIPPED)
    monkeypatch.setitem(SCRIPTS, "ppo_cssc_gym", load_script("edited.py"))
    sweep(*task, "--name", "edited")
    assert len(set(trained)) == 2


def test_a_run_outlasts_edits_to_its_scripts_comments(trained):
    for comment in ("# One.", "# Two."):
        Path("mine.py").write_text(f"{SOURCE}{comment}\n")
        sweep(script="mine.py")
    sweep()
    assert len(trained) == 1


@pytest.mark.parametrize("file", ["config.json", "result.json"])
def test_a_run_of_an_unknown_script_is_kept_and_not_trained_again_unasked(file, trained, capsys):
    sweep()
    path = Path("results/runs", trained[0], file)
    unknown = {"script_sha256": "0" * 64}
    change = unknown if file == "config.json" else {"resumes": [unknown]}
    path.write_text(text := json.dumps(json.loads(path.read_text()) | change))
    main(["plan", "sweep", "ppo_cssc_gym", *SHORT, "--seeds", "1"])
    plan = " ".join(capsys.readouterr().out.split())
    assert "To do: 1 run" in plan
    assert "was trained by an edited ppo_cssc_gym.py" in plan
    with pytest.raises(SystemExit, match=r"(?s)an edited ppo_cssc_gym\.py.*Nothing was trained"):
        sweep()
    assert len(trained) == 1
    sweep()
    assert trained == [trained[0]] * 2
    assert Path("results/replaced", trained[0], file).read_text() == text


def test_an_edited_task_gives_new_runs_and_new_students(trained):
    assert sweep(*OWN_TASK)["score"][0] == 5
    student = ["--experts", f"results/runs/{trained[0]}", "--modules", "paid_task"]
    short = ["--total-timesteps", "24", "--learning-starts", "8", "--final-episodes", "1"]
    assert sweep(*student, script="distill_gym", short=short)["score"][0] == 5
    edit("paid_task.py", "1.0 *", "100.0 *")
    assert sweep(*OWN_TASK)["score"][0] == 500
    assert sweep(*student, script="distill_gym", short=short)["score"][0] == 500


def test_a_run_whose_task_was_edited_under_way_is_refused(trained, monkeypatch):
    edit_during_training(monkeypatch, "paid_task.py", "1.0 *", "100.0 *")
    with pytest.raises(SystemExit, match="was edited while its sweep ran"):
        sweep(*OWN_TASK)
    edit("paid_task.py", "100.0 *", "1.0 *")
    assert sweep(*OWN_TASK)["score"][0] == 5


def test_a_run_that_was_resumed_on_an_edited_task_is_not_used(trained):
    sweep(*OWN_TASK)
    file = Path("results/runs", trained[0], "result.json")
    resume = {"script_sha256": digest_of(SCRIPTS["ppo_cssc_gym"].file), "task_code": "0" * 64}
    file.write_text(json.dumps(json.loads(file.read_text()) | {"resumes": [resume]}))
    with pytest.raises(SystemExit, match="was edited while its sweep ran"):
        sweep(*OWN_TASK)
    sweep(*OWN_TASK)
    assert trained == [trained[0]] * 2


def test_the_files_that_a_copy_imports_count_as_its_code(trained, monkeypatch):
    Path("losses").mkdir()
    Path("losses/weights.py").write_text("WEIGHT = 1\n")
    Path("losses/own.py").write_text("from .weights import WEIGHT\n")
    Path("mine.py").write_text(f"{SOURCE}\nfrom losses import own\n")
    sweep(script="mine.py")
    edit("losses/weights.py", "1", "2")
    edit_during_training(monkeypatch, "losses/weights.py", "2", "3")
    with pytest.raises(SystemExit, match="imports was edited while the sweep ran"):
        sweep(script="mine.py")
    assert len(set(trained)) == 2
    assert [folder.name for folder in Path("results/runs").iterdir()] == trained[:1]
