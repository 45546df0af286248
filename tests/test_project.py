"""Rules that hold for the whole tree."""

import ast
import re
import subprocess
import sys
import tomllib
from collections import defaultdict

import pytest

from tests.support import ROOT, SCRIPTS


def imports(path):
    nodes = list(ast.walk(ast.parse(path.read_text())))
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module or "." for node in nodes if isinstance(node, ast.ImportFrom)]
    return {name.split(".")[0] for name in names} - set(sys.stdlib_module_names)


def test_definitions_that_share_a_name_are_identical():
    versions = defaultdict(lambda: defaultdict(list))
    for name in SCRIPTS:
        source = (ROOT / "algos" / f"{name}.py").read_text()
        lines = source.splitlines()
        for node in ast.parse(source).body:
            target = getattr(node, "target", None) or getattr(node, "targets", [None])[0]
            defined = getattr(node, "name", None) or (target and ast.unparse(target))
            if defined not in (None, "Args", "train", "main"):
                first = min(part.lineno for part in [node, *getattr(node, "decorator_list", [])])
                versions[defined]["\n".join(lines[first - 1 : node.end_lineno])].append(name)
    assert list(versions["_Run"].values()) == [list(SCRIPTS)]
    assert {name: list(texts.values()) for name, texts in versions.items() if len(texts) > 1} == {}


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_script_imports_only_what_its_header_lists(name):
    path = ROOT / "algos" / f"{name}.py"
    header = re.search(r"# /// script\n(.*?)# ///", path.read_text(), re.DOTALL)[1]
    listed = {
        re.match(r"\w+", d)[0] for d in tomllib.loads(header.replace("# ", ""))["dependencies"]
    }
    assert imports(path) - {"wandb"} == listed - {"tensorboard"}  # PyTorch imports TensorBoard.


def test_analysis_never_imports_reproduce():
    assert "reproduce" not in set().union(*map(imports, (ROOT / "analysis").glob("*.py")))


def test_the_pendulum_study_does_not_import_envpool(tmp_path):
    code = (
        "import sys; from reproduce import _cli; import reproduce._measures.pendulum;"
        f"_cli._command(('plan', 'table1'), paper='distill', results=_cli.Path({str(tmp_path)!r}));"
        "sys.exit('envpool' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0


def test_the_package_and_the_requirements_pin_the_same_versions():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    declared = {
        d for d in project["dependencies"] + project["optional-dependencies"]["dev"] if "==" in d
    }
    assert declared <= set((ROOT / "requirements.txt").read_text().lower().splitlines())
