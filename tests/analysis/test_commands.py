"""Each analysis script's command line, on real run folders."""

import importlib
import json
import re

import pytest
import tyro
from PIL import Image

from analysis.compare import compare


def run(module, *words):
    tyro.cli(importlib.import_module(f"analysis.{module}").main, args=[str(word) for word in words])


@pytest.mark.parametrize(
    ("module", "expert", "words", "output"),
    [
        ("saliency", "pong", "--count 2 --stride 21", r"\d+ salient pixels .* over 2 states"),
        (
            "separability",
            "bigfish",
            "--count 30",
            r"dim3 [\d.]+%, all_features [\d.]+%, majority [\d.]+%, 30 states",
        ),
        ("embeddings", "bigfish", "--count 9 --method pca", r"x,y,action(\n.+,.+,\d+){9}"),
        ("importance", "pendulum", "", r"seed,level,original.*(\n\d,\d(,0\.\d+){5}){4}"),
        ("robustness", "pendulum", "--count 2", r"(seed \d, levels \[\d\]: -\d+\.\d\n?){4}"),
        ("robustness", "bigfish", "--count 1", r"\d+\.00"),
        ("triplets", "bigfish", "--steps 64 --ngram 1", r"0\.\d+|nan"),
        ("scores", "bigfish", "", r"(?s).*BigfishEasy-v0:1 eval: .*, normalised -?0\.\d{4}.*"),
    ],
)
def test_a_command_prints_its_measurement(module, expert, words, output, experts, capsys):
    run(module, experts[expert], *words.split())
    assert re.fullmatch(output, capsys.readouterr().out.strip())


def test_sampled_states_feed_another_command_only_if_they_fit(experts, tmp_path, capsys):
    run("states", experts["pong"], tmp_path / "states.npz", "--count", 6)
    run("separability", experts["breakout"], "--states", tmp_path / "states.npz")
    assert capsys.readouterr().out.endswith("6 states\n")
    with pytest.raises(SystemExit, match="do not fit"):
        run("separability", experts["bigfish"], "--states", tmp_path / "states.npz")


@pytest.mark.parametrize(("words", "width"), [([], 256), (["--saliency", "--stride", 16], 512)])
def test_video_writes_a_gif(words, width, experts, tmp_path):
    run("video", experts["bigfish"], "--output", tmp_path / "play.gif", "--steps", 12, *words)
    with Image.open(tmp_path / "play.gif") as gif:
        assert gif.size == (width, 256) and gif.n_frames > 1


def scored(folder, expert, seed, score):
    folder.mkdir()
    config = json.loads((expert / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"settings": {"seed": seed}}))
    (folder / "result.json").write_text("{}")
    (folder / "episodes.csv").write_text(
        "step,agent,task,split,return,length\n"
        f"5,{seed},g,train,0,5\n9,{seed},g,final_test,{score},4\n"
    )
    return folder


def test_compare_gives_welchs_interval_and_curves(experts, tmp_path, capsys):
    runs = [
        scored(tmp_path / f"{i}", experts["pong"], i, score)
        for i, score in enumerate([1, 2, 3, 6, 7, 8])
    ]
    table, figure = compare(runs[:3], runs[3:])
    assert table.iloc[0].tolist() == pytest.approx(
        ["g", "final_test", 2, 7, 5, 2.733, 7.267, 3], abs=1e-3
    )
    assert [line.get_label() for line in figure.axes[0].lines] == [
        "baseline, train",
        "candidate, train",
    ]
    run("compare", "--baseline", runs[0], "--candidate", runs[3], "--output", tmp_path / "out.png")
    assert "too few" in capsys.readouterr().out and (tmp_path / "out.png").exists()
    with pytest.raises(SystemExit, match="the same run"):
        compare([runs[0], runs[0]], runs[3:])
    with pytest.raises(SystemExit, match="no task in common"):
        compare(runs, [experts["pong"]])
