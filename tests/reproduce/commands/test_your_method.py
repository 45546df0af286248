"""Sweeps of several scripts: docs/your-method.md at a tiny size, scales, and reused baselines."""

import shlex
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest
import torch
from PIL import Image

from analysis.agents import load_pixel_agent
from analysis.files import read_config
from reproduce.cli import main
from reproduce.measures import store
from reproduce.model.request import Request
from reproduce.output.report import sweeps_in
from reproduce.papers import blind_check
from reproduce.papers.cssc.runs import EASY, LAPTOP, OPENAI_PPO, PPO
from reproduce.runner.precision import run_in_bfloat16
from reproduce.sweeps.flags import read_scale
from reproduce.sweeps.grid import make_grid, read_entry
from reproduce.sweeps.needs import match_precision
from tests.analysis.support import code_blocks, replaced, run
from tests.support import ROOT

COPY, SWEEP, AT_SCALE, AT_LAPTOP, STANDARD = code_blocks("your-method.md", "sh")
METHOD, WEIGHTS, FILM = code_blocks("your-method.md", "python")
BASELINE = "CSSC=ppo_cssc"
TINY = [("--num-envs 32", "--num-envs 2"), ("--num-steps 128", "--num-steps 16")]
TINY += [("150000", "64"), ("50000", "32"), ("--num-minibatches 16", "--num-minibatches 2")]
TINY += [("--eval-episodes 32", "--eval-episodes 1"), ("episodes 128", "episodes 1")]


def words_of(command):
    program, *words = shlex.split(command.replace("\\\n", ""))
    assert program == "reproduce"
    return words


def write_copy():
    shutil.copytree(ROOT / "algos" / "methods", "algos/methods")
    subprocess.run(COPY, shell=True, check=True)


def grid(scripts, *rest):
    return make_grid(list(map(read_entry, scripts)), *rest)


def names(cells):
    return [run.name for cell in cells for run in cell.runs]


def test_the_page_shows_the_method_as_it_is():
    assert (ROOT / "algos" / "methods" / "decorrelation.py").read_text().endswith(METHOD)


def test_the_pages_loss_with_weights_trains_them_and_its_agent_loads(trained):
    Path("mine.py").write_text(METHOD[: METHOD.index("def auxiliary_loss")] + WEIGHTS)
    words = [word for word in words_of(replaced(SWEEP, *TINY)) if word not in ("chaser", BASELINE)]
    main(words)
    agent = load_pixel_agent(Path("results/runs", *trained), script=Path("mine.py"))
    (bias,) = (x for name, x in agent.state_dict().items() if name.endswith("predictor.bias"))
    torch.manual_seed(1)
    script = read_entry("mine.py").script.module
    untrained = script.build_network(script.Args(encoder="pooled"), (3, 64, 64), 15)
    assert 0 < (bias - untrained.predictor.bias).abs().max() < 0.02
    assert trained[0].startswith("mine-StarpilotEasy-v0-seed1-")
    features = pd.read_csv("results/sweeps/mine.features.csv")
    norms = features.query("statistic == 'norm'").set_index("network")["value"]
    assert 0 < norms["trained"] != norms["untrained"] > 0
    assert "Starpilot: effective rank" in Path("results/sweeps/mine.md").read_text()


@pytest.mark.slow
def test_the_page_leads_from_a_method_to_a_table_figures_and_a_film(trained):
    write_copy()
    words = words_of(replaced(SWEEP, *TINY))
    main(words)
    runs = pd.read_csv("results/sweeps/mine.runs.csv")
    assert runs["method"].tolist() == ["CSSC", "CSSC", "mine", "mine"]
    assert sorted(runs["run"]) == sorted(trained)
    scores = pd.read_csv("results/sweeps/mine.csv")
    assert scores["blind"].count() == len(scores) == 8
    for method, task, _, name in runs.itertuples(index=False):
        episodes = pd.read_csv(f"results/runs/{name}/episodes.csv")
        finals = episodes.groupby("split")["return"].mean()[["final_train", "final_test"]]
        own = scores[(scores["method"] == method) & (scores["task"] == task)].set_index("split")
        assert own["score"][["train", "test"]].tolist() == pytest.approx(finals.tolist(), rel=1e-5)
    for ending in (".tex", ".png", ".pdf", ".aggregate.pdf", ".profiles.pdf"):
        assert Path(f"results/sweeps/mine{ending}").stat().st_size > 1_000

    tables = pd.read_csv("results/sweeps/mine.tables.csv")
    assert tables.query("table == 'features'")["value"].count() == 2 * 2 * 4 * 2
    tables = tables.query("table != 'features'")
    run("scores", "results/sweeps/mine.csv")
    pd.testing.assert_frame_equal(pd.read_csv("scores-report.tables.csv"), tables)
    run("scores", *(f"results/runs/{name}" for name in runs["run"]), "--blind-episodes", 2)
    from_folders = pd.read_csv("scores-report.tables.csv")
    assert from_folders["value"].tolist() == pytest.approx(tables["value"], abs=1e-4, nan_ok=True)

    exec(FILM, page := {})
    assert page["agent"].task["env_id"] == "StarpilotEasy-v0"
    with Image.open("mine.gif") as film:
        assert film.n_frames > 10

    Path("mine.py").write_text(replaced(METHOD, (".square()", ".abs()")))
    main(words)
    again = pd.read_csv("results/sweeps/mine.runs.csv")
    assert again["run"].tolist() == [*runs["run"][:2], *trained[4:]]
    assert len(set(trained)) == len(trained) == 6


def test_the_pages_baselines_at_a_scale_are_the_papers_runs(trained):
    write_copy()
    _, *scripts, flag, scale = words_of(AT_SCALE)
    assert flag == "--scale"
    request = Request(scale)
    cells = grid(scripts, [], (), request)
    for name, arm in [("PPO", "base"), ("CSSC", "bigram"), ("DrAC", "drac")]:
        own = [cell for cell in cells if cell.method == name]
        assert names(own) == [
            PPO.train(request, game, arm, seed).name
            for game in PPO.games(request)
            for seed in PPO.seeds(request)
        ]
    assert len(set(names(cells))) == 4 * len(PPO.games(request)) * len(PPO.seeds(request))


def test_the_standard_scale_is_openais_benchmark(trained, capsys):
    write_copy()
    plan, target, scale = shlex.split(STANDARD)[1:]
    assert (plan, scale) == ("plan", "SCALE=standard")
    main(["plan", target.removeprefix("TARGET="), "--scale=standard", "--device", "cpu"])
    printed = " ".join(capsys.readouterr().out.split())
    assert "mine, norm_reward BigfishEasy-v0 0-199 1-3 25,000,000" in printed
    assert "To do: 48 runs" in printed and "0.06 GB of disk for its checkpoint" in printed
    cells = grid(["ppo_cssc --cssc-coef 0"], [], (), read_scale("Standard", ""))
    paper = Request("paper")
    assert names(cells) == [
        OPENAI_PPO.train(paper, game, "base", seed).name
        for game in PPO.games(paper)
        for seed in (1, 2, 3)
    ]


@pytest.mark.parametrize("scale", ["standard", "paper"])
def test_a_table_has_openais_scores_or_says_that_rewards_are_unscaled(scale, trained, monkeypatch):
    monkeypatch.setitem(blind_check.EPISODES, scale, 2)
    tiny = "--num-envs 2 --num-steps 16 --total-timesteps 32 --final-episodes 1 --encoder small"
    words = ["A_B=ppo_cssc", "--env-id", "starpilot", "--seeds", "1", "--eval-frequency", "0"]
    main(["sweep", *words, *tiny.split(), "--scale", scale])
    for ending in (".md", ".tex"):
        text = " ".join(Path(f"results/sweeps/ppo_cssc{ending}").read_text().split())
        assert ("23.44" in text) == ("Rewards: unscaled" not in text) == (scale == "standard")
    numbers = pd.read_csv("results/sweeps/ppo_cssc.tables.csv")
    theirs = numbers[numbers["method"].str.startswith("OpenAI")]["value"].tolist()
    normalised = [(score - 2.5) / 61.5 for score in (31.19, 31.19, 23.44, 23.44)]
    assert theirs == pytest.approx([31.19, 23.44, *normalised] if scale == "standard" else [])
    assert read_config(Path("results/runs", *trained))["args"]["exp_name"] == "A_B"
    ((tables, _),) = sweeps_in(Path("results")).values()
    assert "A_B" in tables


def test_a_typed_flag_outranks_the_scales_and_a_scripts_own_outranks_both():
    scripts = ["rainbow_cssc", "own=rainbow_cssc --gamma 0.5", "ppo_cssc"]
    cells = grid(scripts, ["--gamma", "0.9", "--n-step", "7"], [1], Request("quick"))
    assert [cell.method for cell in cells] == ["rainbow_cssc", "own", "ppo_cssc"]
    first, second, third = (cell.runs[0].args for cell in cells)
    assert (first.gamma, second.gamma, third.gamma) == (0.9, 0.5, 0.9)
    assert (first.n_step, second.n_step) == (7, 7)
    assert first.encoder == EASY.row(Request("quick")).flags["encoder"]


def test_a_recorded_baseline_is_labelled_and_not_trained(trained, monkeypatch):
    words = ["sweep", "ppo_cssc_gym", "--total-timesteps", "64", "--num-steps", "16"]
    words += ["--final-episodes", "2", "--seeds", "1", "--gamma", "0.9"]
    main([*words, "--results", "kit"])
    shutil.rmtree("kit/runs")
    monkeypatch.setattr(store, "RECORDED", Path("kit").resolve())
    main([*words, "0.5"])
    assert len(set(trained)) == len(trained) == 2
    scores = pd.read_csv("results/sweeps/ppo_cssc_gym.csv")
    assert scores["method"].tolist() == ["gamma=0.9 (recorded)", "gamma=0.5"]
    assert scores["score"][0] == pd.read_csv("kit/sweeps/ppo_cssc_gym.csv")["score"][0]
    assert "Recorded with the kit" in Path("results/sweeps/ppo_cssc_gym.tex").read_text()
    main([*words, "0.5", "--no-recorded"])
    assert trained[2:] == trained[:1]
    assert "(recorded)" not in Path("results/sweeps/ppo_cssc_gym.md").read_text()


@pytest.mark.parametrize("has_bfloat16", [True, False])
def test_new_runs_take_the_precision_of_their_seeds_baseline(has_bfloat16, tmp_path):
    cells = grid(["ppo_cssc"], ["--gamma", "0.9", "0.5"], [1, 2], Request("smoke"))
    baseline = run_in_bfloat16(cells[0].runs[0])
    baseline.folder(tmp_path).mkdir(parents=True)
    baseline.done_file(tmp_path).touch()
    matched = match_precision(cells, tmp_path, None, has_bfloat16)
    precisions = [[run.args.full_bfloat16 for run in cell.runs] for cell in matched]
    assert precisions == [[True, False], [has_bfloat16, False]]


@pytest.mark.parametrize("has_bfloat16", [True, False])
def test_the_laptop_scale_takes_bfloat16_unless_a_seed_began_without(has_bfloat16, tmp_path):
    cells = grid(["ppo_cssc"], ["--cssc-coef", "0", "1"], (), read_scale("laptop", ""))[:2]
    assert len({cell.task for cell in cells}) == 1
    cells[0].runs[1].folder(tmp_path).mkdir(parents=True)
    for cell in match_precision(cells, tmp_path, None, has_bfloat16):
        assert [run.args.full_bfloat16 for run in cell.runs] == [has_bfloat16, False, has_bfloat16]


def test_the_laptop_scales_baseline_is_the_one_that_we_record():
    cells, mini = (
        grid(["ppo_cssc --cssc-coef 0"], [], (), read_scale("laptop", "")),
        Request("mini"),
    )
    ours = [LAPTOP.train(mini, game, "base", n) for game in LAPTOP.games(mini) for n in (1, 2, 3)]
    assert names(cells) == [run.name for run in ours] and len(ours) == 9


def test_the_laptop_sweep_runs_as_the_page_shows(trained, monkeypatch):
    write_copy()
    monkeypatch.setitem(blind_check.EPISODES, "laptop", 2)
    tiny = "--num-envs 2 --num-steps 16 --total-timesteps 32 --final-episodes 1 --eval-frequency 0"
    main([*words_of(AT_LAPTOP), *tiny.split(), "--seeds", "1"])
    encoders = [read_config(Path("results/runs", name))["args"]["encoder"] for name in trained]
    assert encoders == ["averaged"] * 2
    features = pd.read_csv("results/sweeps/mine.features.csv")
    assert set(features["method"]) == {"PPO", "mine"} and features["value"].notna().all()
