"""The LaTeX keeps users' text, compiles, and fits a page."""

import shutil
import subprocess

import pytest

from analysis.output.latex import for_latex, wrap
from analysis.scoring.score_file import read_scores
from analysis.scoring.write_up import WriteUp, as_latex

ATARI = ["Pong", "Breakout", "Qbert", "Seaquest", "Enduro"]


def grid(heading, tasks, methods):
    rows = [
        f"{task},{method},{seed},{seed * (number + 7) ** 2}"
        for task in tasks
        for number, method in enumerate(methods)
        for seed in (1, 2)
    ]
    return "\n".join([f"{heading},method,seed,score", *rows])


FILES = {
    "signs": grid("task", ["[a] 5%", "*b_c"], ["PPO λ=0.9", "Müller ą 中 😀 <&#$^~{}\\>"]),
    "tasks": "task,score\n" + "".join(f"T{n},{n}\n" for n in range(80)),
    "methods": grid("game", ATARI, [f"M{n}" for n in range(12)]),
    "names": grid("task", ["Reach"], [f"Rainbow with bigrams {n}" for n in range(5)]),
    "settings": grid("game", ["maze"], [f"{'learning_rate=0.001_' * 5}{n}" for n in range(3)]),
    "columns": grid("game", ["maze", *ATARI], ["PPO", "CSSC", "Rainbow", "Rainbow CSSC"]),
}


@pytest.fixture
def latex(tmp_path):
    def latex(name):
        (tmp_path / "my.csv").write_text(FILES[name], encoding="utf-8")
        return as_latex(WriteUp(read_scores(tmp_path / "my.csv").table).tables, "", "my")

    return latex


def test_text_stays_text():
    assert for_latex(r"a|b_c --d \e") == r"a\textbar{}b\_c -{}-d \textbackslash{}e"
    assert for_latex("[-1] 5% run-2") == r"{[}$-$1] 5\% run-2"
    assert for_latex("λ é 中") == r"$\lambda$ \'{e} {[}U+4E2D]"


def test_an_interval_goes_below_its_estimate_and_numbers_stay_whole():
    assert wrap("1.25 [0.50, 2.00]", 12) == ["1.25", "[0.50, 2.00]"]
    assert wrap("100,000,000", 10) == ["100,000,000"]


def test_only_a_table_that_is_taller_than_a_page_is_a_longtable(latex):
    assert r"\begin{longtable}" in latex("tasks")
    assert all(f"\nT{n} & {n}.00 " in latex("tasks") for n in range(80))
    assert r"\begin{longtable}" in latex("methods")
    assert "longtable" not in latex("names")


def test_many_methods_become_rows_and_long_names_wrap(latex):
    assert "\n & Rainbow with bigrams 4 & " in latex("names")
    assert for_latex("learning_rate=0.001_" * 3) not in latex("settings")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdfLaTeX")
def test_it_compiles_and_fits_the_page(latex, tmp_path):
    body = "\n\\clearpage\n".join(map(latex, FILES))
    preamble = r"\documentclass{article}\usepackage{booktabs,longtable}\begin{document}"
    (tmp_path / "paper.tex").write_text(f"{preamble}\n{body}\\end{{document}}", encoding="utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert ended.returncode == 0, ended.stdout
    assert "Overfull" not in ended.stdout
    assert "too large" not in ended.stdout
