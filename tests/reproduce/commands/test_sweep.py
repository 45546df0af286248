"""`reproduce sweep`. The slow tests go through Snakemake; the others train in this process."""

import gzip
import os
import re
import signal
import subprocess
import sys
import tarfile
import time
from pathlib import Path
from unittest.mock import patch

import pandas as pd
import pytest

from analysis.files import digest_of, read_config
from analysis.runs.versions import code_label
from reproduce.cli import main
from reproduce.model.scripts import SCRIPTS
from reproduce.runner import complete
from reproduce.sweeps.code import load_script
from reproduce.sweeps.flags import parse
from reproduce.sweeps.grid import make_grid, read_entry
from tests.analysis.support import replaced, run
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
METHOD = """
import tyro
from pydantic.dataclasses import dataclass
from algos import ppo_cssc_gym as script
@dataclass
class Args(script.Args):
    size_coef: float = 1.0
    cssc_coef: tyro.conf.Suppress[float] = 0.0
def auxiliary_loss(network, features, batch, args):
    return args.size_coef * features.square().mean(), {}
if __name__ == "__main__":
    script.train(tyro.cli(Args), auxiliary_loss=auxiliary_loss)
"""
OWN_TASK = ["--env-id", "paid_task:Paid-v0"]

pytestmark = pytest.mark.filterwarnings("ignore:.*Overriding environment")


@pytest.fixture(autouse=True)
def paid_task(own_folder):
    Path("paid_task.py").write_text(TASK)


def sweep(*words, script="ppo_cssc_gym", short=SHORT, seeds=1):
    """Returns each run's scores."""
    main(["sweep", script, *short, "--seeds", str(seeds), *words])
    name = words[words.index("--name") + 1] if "--name" in words else Path(script).stem
    return pd.read_csv(f"results/sweeps/{name}.csv")


def edit(file, old, new):
    assert old in Path(file).read_text()
    Path(file).write_text(Path(file).read_text().replace(old, new))


def names(script, *flags):
    cells = make_grid([read_entry(script)], flags, [1], None)
    return [run.name for cell in cells for run in cell.runs]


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
        ("ppo_cssc_gym --cssc-cof 0 0.1", "has the flag --cssc-cof"),
        ("ppo_cssc_gym --cssc-coef 0 O.1", "O.1"),
        ("ppo_cssc_gym --cssc-coef 0 -1", "greater than or equal to 0"),
        ("ppo_cssc_gym --cssc-coef 0,1", "ambiguous"),
        ("ppo_cssc_gym --learning-rate 2,5e-4", "ambiguous"),
        ("ppo_cssc_gym --total-timesteps 1.25e1", "1.25e1"),
        ("ppo_cssc_gym --total-timesteps 1,000,000", "ambiguous"),
        ("ppo_cssc_gym --env-id FrozenLake-v1 --env-kwargs is_slippery=true,false", "ambiguous"),
        ("ppo_cssc_gym --resume-from run", "use the script alone"),
        ("decorrelation --cssc-coef 1", "has the flag --cssc-coef"),
        ("ppo_cssc_gym --env-id CartPole-v1 CartPol-v1", "CartPol"),
        ("ppo_cssc_gym --env-id Pendulum-v1", "continuous actions"),
        ("ppo_cssc_gym --seed 1 2", "use --seeds"),
        ("ppo_cssc_gym --seeds 1000 --cssc-coef 1 2 3 4 5 6", "the limit is 5,000"),
        ("rainbow_cssc --total-timesteps 1e5 1e4", "--learning-starts"),
        ("a=ppo_cssc a=decorrelation", "two methods are called a"),
        ("ppo_cssc mnie.py", "mnie.py is neither a file"),
        ("ppo_cssc rainbow_cssc --n-stp 3", "has the flag --n-stp"),
        ("ppo_cssc --scale mnii", "not 'mnii'"),
        ("rainbow_cssc --scale laptop", "laptop is for ppo_cssc"),
        ("rainbow_cssc --scale standard", "standard is for ppo_cssc"),
        ("ppo_cssc --budget 0.1", "give --scale"),
        ("ppo_cssc_gym --scale quick", "--scale is for ppo_cssc, rainbow_cssc and their methods"),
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


def test_a_plan_trains_nothing_and_writes_nothing(capsys):
    main(["plan", "sweep", "ppo_cssc_gym", *SHORT, "--gamma", "0.5", "0.9"])
    assert "6 runs" in capsys.readouterr().out
    assert not Path("results").exists()


def test_an_export_holds_a_sweep_only_when_it_is_named(trained):
    sweep(*OWN_TASK, "--env-kwargs", "note=secret", "--name", "private")
    shown = sweep("--name", "public")
    with pytest.raises(SystemExit, match="no measurements of the papers"):
        main(["export", "lab.json.gz"])
    main(["export", "lab.json.gz", "--sweeps", "public"])
    with pytest.raises(SystemExit, match=r"lab\.json\.gz exists, and is left as it is"):
        main(["export", "lab.json.gz", "--sweeps", "private"])
    main(["import", "lab.json.gz", "--results", "other"])
    assert not any("secret" in file.read_text() for file in Path().glob("other/measurements/*"))
    main(["sweep", "ppo_cssc_gym", *SHORT, "--seeds", "1", "--results", "other"])
    assert pd.read_csv("other/sweeps/ppo_cssc_gym.csv").equals(shown)
    assert len(trained) == 2


def test_an_export_leaves_out_a_sweep_that_was_killed_before_its_tables(trained, monkeypatch):
    monkeypatch.setattr(complete, "read_logs", lambda *_: sys.exit("killed"))
    short = ["--total-timesteps", "16", "--num-steps", "16", "--num-envs", "1"]
    with pytest.raises(SystemExit, match="killed"):
        sweep(
            "--encoder",
            "small",
            "--env-id",
            "starpilot",
            script="ppo_cssc",
            short=[*short, "--final-episodes", "1"],
        )
    assert list(Path().glob("results/measurements/feature_statistics-*.json"))
    main(["export", "lab.json.gz"])
    assert b"feature_statistics" not in gzip.decompress(Path("lab.json.gz").read_bytes())


# Whether a finished run is this code's


def test_an_edited_copy_has_its_own_flags_and_runs_but_a_plain_copy_shares_ours(tmp_path):
    (tmp_path / "copy.py").write_text(f"{SOURCE}\n# A comment.\n")
    (tmp_path / "mine.py").write_text(replaced(SOURCE, ("    # CSSC\n", "    mine: int = 0\n")))
    ours = names("ppo_cssc_gym")
    assert names(str(tmp_path / "copy.py")) == ours
    assert len({*ours, *names(str(tmp_path / "mine.py"), "--mine", "0", "1")}) == 3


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


def test_an_edited_task_gives_new_runs_and_new_students(trained, own_folder):
    assert sweep(*OWN_TASK)["score"][0] == 5
    student = ["--experts", f"results/runs/{trained[0]}", "--modules", "paid_task"]
    short = ["--total-timesteps", "24", "--learning-starts", "8", "--final-episodes", "1"]
    assert sweep(*student, script="distill_gym", short=short)["score"][0] == 5
    edit("paid_task.py", "1.0 *", "100.0 *")
    own_folder()
    assert sweep(*OWN_TASK)["score"][0] == 500
    assert sweep(*student, script="distill_gym", short=short)["score"][0] == 500


def test_run_folders_of_an_edited_task_are_never_pooled(trained, own_folder):
    old, new = Path("old"), Path("new")
    for seed, folder in enumerate([old, new]):
        script = SCRIPTS["ppo_cssc_gym"]
        script.module.train(
            parse(script, [*SHORT, *OWN_TASK, f"--seed={seed}", f"--run-dir={folder}"])
        )
        Path("paid_task.py").write_text(replaced(TASK, ("pay=1", "pay=100")))
        own_folder()
    run("scores", old, new, "--modules", "paid_task")
    tables = pd.read_csv("scores-report.tables.csv")
    assert sorted(tables[tables["table"] == tables["table"][0]]["value"]) == [5, 500]


def test_every_file_that_a_copy_imports_counts_as_its_code(own_folder):
    Path("losses").mkdir()
    Path("losses/weights.py").write_text("WEIGHT = 1\n")
    Path("losses/own.py").write_text("def weight():\n    from .weights import WEIGHT\n")
    Path("library").mkdir()
    Path("library/elsewhere.py").write_text("SIGN = 1\n")
    sys.path.append(os.path.abspath("library"))
    Path("mine.py").write_text(f"{SOURCE}\nfrom losses import own\nimport elsewhere\n")
    seen = names("mine.py")
    for file in ("losses/weights.py", "library/elsewhere.py"):
        edit(file, "1", "2")
        seen += names("mine.py")
    assert len(set(seen)) == 3


def test_two_files_of_one_module_name_are_refused():
    for folder in ("a", "b"):
        Path(folder).mkdir()
        Path(folder, "weights.py").write_text(f"NAME = {folder!r}\n")
        Path(folder, "mine.py").write_text(f"import weights\n{METHOD}")
    with pytest.raises(SystemExit, match="are both imported as weights"):
        main(["plan", "sweep", "a=a/mine.py", "b=b/mine.py"])


def test_a_method_is_named_by_its_code_and_its_scripts(own_folder):
    Path("mine.py").write_text(METHOD)
    Path("beside.py").write_text(replaced(METHOD, ("from algos import ", "import ")))
    Path("ppo_cssc_gym.py").write_text(SOURCE)
    before = names("mine.py") + names("beside.py")
    edit("mine.py", "import tyro", "import tyro  # A comment.")
    Path("ppo_cssc_gym.py").write_text(f"{SOURCE}# A comment.\n")
    assert names("mine.py") + names("beside.py") == before
    edit("mine.py", "square", "abs")
    Path("ppo_cssc_gym.py").write_text(FLIPPED)
    assert len({*before, *names("mine.py"), *names("beside.py"), *names("ppo_cssc_gym")}) == 5
    assert names("decorrelation") == names(str(ROOT / "algos" / "methods" / "decorrelation.py"))


def test_a_flag_that_a_method_hides_goes_to_the_other_scripts():
    Path("mine.py").write_text(METHOD)
    entries = [read_entry("ppo_cssc_gym"), read_entry("mine.py")]
    cells = make_grid(entries, ["--cssc-coef", "0", "1", "--size-coef", "2"], [1], None)
    methods = ["ppo_cssc_gym, cssc_coef=0.0", "ppo_cssc_gym, cssc_coef=1.0", "mine"]
    assert [cell.method for cell in cells] == methods


@pytest.mark.slow
def test_no_edit_during_a_sweep_reaches_a_job(monkeypatch):
    """Each file is broken once the jobs are planned. The task reads its pay from beside itself."""
    task = "from pathlib import Path\nfrom rules.pay import FACTOR\n" + replaced(
        TASK, ("1.0 *", "FACTOR * float(Path(__file__).with_name('pay.txt').read_text()) *")
    )
    files = {
        "paid_task.py": task,
        "rules/pay.py": "FACTOR = 2",
        "code/mine.py": replaced(METHOD, ("from algos import ", "import ")),
        "code/ppo_cssc_gym.py": replaced(SOURCE, ("- args.ent_coef", "- SIGN * args.ent_coef")),
        "code/outer.py": "from package import SIGN",
        "code/package/__init__.py": "SIGN = 1",
    }
    files["code/ppo_cssc_gym.py"] += "from outer import SIGN\n"
    for name, source in (files | {"pay.txt": "3"}).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(source)
    checksums, execute = {digest_of(Path(name)) for name in files}, complete.execute

    def edit_and_execute(*arguments):
        for name in files:
            Path(name).write_text("raise SystemExit('edited')")
        return execute(*arguments)

    monkeypatch.setattr(complete, "execute", edit_and_execute)
    assert sweep(*OWN_TASK, script="code/mine.py")["score"].tolist() == [5 * 2 * 3]
    (folder,) = Path("results/runs").iterdir()
    assert set(read_config(folder)["code"].values()) == checksums
    assert not any(path.is_symlink() for path in Path("results").rglob("*"))


@pytest.mark.slow
def test_a_methods_paused_run_resumes_after_an_edit_to_a_comment_and_keeps_its_code():
    pause = "    if 'PAUSE' in os.environ:\n        signal.raise_signal(signal.SIGTERM)\n"
    method = "import os, signal" + replaced(METHOD, ("    return args", f"{pause}    return args"))
    Path("mine.py").write_text(method)
    short = [*SHORT[2:], "--total-timesteps", "128"]
    with patch.dict(os.environ, PAUSE="1"), pytest.raises(SystemExit, match="saved at step 64"):
        sweep(script="mine.py", short=short)
    Path("mine.py").write_text(f"{method}# A comment.\n")
    assert sweep(script="mine.py", short=short)["score"].count() == 1
    (folder,) = Path("results/runs").iterdir()
    assert result(folder)["resumes"][0]["step"] == 64
    assert read_config(folder)["code"]["__main__"] == digest_of(Path("mine.py"))
    assert code_label(read_config(folder)) != "ppo_cssc_gym.py"


@pytest.mark.slow
def test_a_seed_that_diverges_leaves_no_mean_of_the_others():
    diverging = "- args.ent_coef * (math.nan if args.seed == 2 else 1)"
    Path("bad.py").write_text(replaced(SOURCE, ("- args.ent_coef", diverging)))
    with pytest.raises(SystemExit, match=r"seed2-\w+ failed"):
        sweep(*OWN_TASK, script="bad.py", seeds=2)
    assert re.search(r"Paid-v0 +\| 1 of 2 seeds failed", Path("results/sweeps/bad.md").read_text())
    assert pd.read_csv("results/sweeps/bad.csv")["score"].fillna(-1).tolist() == [5, -1]
