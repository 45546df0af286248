"""The command line: which command a line names, and what each takes and loads."""

import os
import re
import shlex
import subprocess
import sys
import tempfile
from functools import wraps
from pathlib import Path

import pytest
from tabulate import tabulate

from reproduce import cli
from reproduce.commands import usage
from reproduce.papers.catalogue import TARGETS
from tests.support import ROOT, make


@pytest.fixture
def called(monkeypatch):
    """Parses a line with the command's real signature. Returns what was called, and with what."""
    calls = []

    def without_running(name, command):
        return wraps(command)(lambda *words, **options: calls.append((name, words, options)))

    def call(line):
        cli.main(shlex.split(line))
        return calls.pop()

    for name, command in cli.COMMANDS.items():
        monkeypatch.setitem(cli.COMMANDS, name, without_running(name, command))
    return call


@pytest.mark.parametrize(
    ("line", "module", "words"),
    [
        ("table2 --scale smoke", "run", ("table2",)),
        ("run table2 --scale=smoke", "run", ("table2",)),
        ("--scale smoke Table 2", "run", ("Table", "2")),
        ("--results plan --install-qt --compile table2 --scale smoke", "run", ("table2",)),
        ("--scale=smoke PLAN table2", "plan", ("table2",)),
        ("plan --paper cssc table2 --scale smoke", "plan", ("table2",)),
        ("record all --paper distill --scale smoke", "record", ("all",)),
    ],
)
def test_options_may_stand_before_or_after_the_words(line, module, words, called):
    found, (typed,), options = called(line)
    assert (found, typed, options["scope"].scale) == (module, words, "smoke")


def test_a_sweep_gets_all_its_words(called):
    words = ["mine.py", "--my-flag", "1", "-2", "--seeds", "3"]
    assert called(f"sweep {shlex.join(words)}") == ("sweep", (words,), {})
    assert called(f"plan sweep {shlex.join(words)}") == ("sweep", (words,), {"only_plan": True})


def test_a_file_and_a_results_folder_may_have_any_name(called):
    _, words, options = called("--results '~/my list' -- export -lab.json.gz")
    assert words == (Path("-lab.json.gz"),)
    assert options["results"] == Path("~/my list").expanduser().resolve()


@pytest.mark.parametrize("line", ["audit --scale smoke", "table2 --hours 3", "list table2"])
def test_a_command_refuses_what_it_would_not_use(line, called, capsys):
    with pytest.raises(SystemExit, match="2"):
        called(line)
    assert line.split()[-1] in capsys.readouterr().err


@pytest.mark.parametrize("name", cli.COMMANDS)
def test_each_command_has_its_own_help(name, capsys):
    with pytest.raises(SystemExit, match="0"):
        cli.main([name, "--help"])
    text = capsys.readouterr().out
    assert f"reproduce {name}" in text
    assert ("--results" in text) == (name not in ("audit", "verify", "list", "migrate"))


@pytest.mark.parametrize("line", ["--help", "list", "table2 --help", "sweep mine.py --help"])
def test_help_and_the_list_load_no_heavy_library(line):
    words = [sys.executable, "-X", "importtime", "-m", "reproduce", *line.split()]
    answer = subprocess.run(words, cwd=ROOT, capture_output=True, text=True, check=True)
    assert "reproduce" in answer.stdout
    assert not re.search(r"\| +(torch|numpy|snakemake)$", answer.stderr, re.MULTILINE)


def test_the_list_is_the_catalogue():
    rows = [[target.paper, target.name, target.title] for target in TARGETS]
    table = tabulate(rows, ["PAPER", "target", "shows"], "github")
    assert usage.TARGET_LIST.read_text() == f"{table}\n", f"paste this into targets.md:\n{table}"


def test_make_reads_compile_as_1_or_0(called):
    for value, expected in (("1", True), ("0", False), ("", False)):
        answer = make("reproduce-table2", "_REPRODUCE=echo", f"COMPILE={value}")
        assert called(answer.stdout)[2]["where"].compile == expected
    assert "COMPILE must be 1 or 0" in make("reproduce-table2", "COMPILE=$(x) no").stderr


@pytest.mark.parametrize(
    "target", ["reproduce-table2", "plan", "list", "report", "audit", "doctor", "export", "import"]
)
def test_make_passes_a_command_only_what_it_takes(target, called):
    names = ["SCALE", "PAPER", "GAMES", "SEEDS", "BUDGET", "JOBS", "DEVICE", "EXECUTOR", "PROFILE"]
    names += ["MINUTES", "PRECISION", "RESULTS", "TARGET", "FILE", "SWEEPS"]
    variables = [f"{name}=$(x)*" for name in names]
    answer = make(target, "_REPRODUCE=printf '%s\\n'", *variables)
    _, _, options = called(shlex.join(answer.stdout.splitlines()))
    assert target in ("audit", "list") or options["results"].name == "$(x)*"


@pytest.mark.parametrize("line", ["report", "table2", "doctor"])
def test_a_read_only_results_folder_is_named_with_the_way_round(line):
    for module in ("report", "run", "doctor.examine"):  # Another user may not read their files.
        usage.load(module)
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o555)
        user = os.geteuid()
        os.seteuid(user or 65_534)  # Root may write anywhere.
        try:
            with pytest.raises(SystemExit, match=r"is read-only\. To write elsewhere, .*RESULTS="):
                cli.main([line, "--results", folder, "--device", "cpu"])
        finally:
            os.seteuid(user)


def test_a_results_folder_that_cannot_be_made_is_named(tmp_path):
    (file := tmp_path / "notes.txt").touch()
    with pytest.raises(SystemExit, match=r"cannot use .*notes\.txt as a results folder"):
        cli.main(["report", "--results", str(file)])


def test_a_file_that_a_users_code_misses_keeps_its_traceback(monkeypatch, tmp_path):
    monkeypatch.setattr(cli, "dispatch", lambda words: (tmp_path / "maze.txt").read_text())
    with pytest.raises(FileNotFoundError, match="maze"):
        cli.main(["sweep"])
