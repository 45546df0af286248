"""Rules that hold for the whole tree."""

import ast
import graphlib
import importlib
import re
import subprocess
import sys
import tomllib
from collections import defaultdict

import pytest

from algos import confounders
from tests import support
from tests.support import ROOT

SCRIPTS = support.ALL_SCRIPTS
STANDALONE = SCRIPTS | {"confounders": confounders}
OWN = ("VERSION", "Args", "train", "auxiliary_loss", "build_network")  # Each script has its own.


def test_these_rules_cover_every_file_of_algos():
    assert {path.stem for path in ROOT.glob("algos/[!_]*.py")} == set(STANDALONE)


def imports(path):
    nodes = list(ast.walk(ast.parse(path.read_text())))
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module or "." for node in nodes if isinstance(node, ast.ImportFrom)]
    return {name.split(".")[0] for name in names} - set(sys.stdlib_module_names)


def test_definitions_that_share_a_name_are_identical():
    versions = defaultdict(lambda: defaultdict(list))
    files = {file.stem: file for file in ROOT.glob("algos/methods/*.py")}
    for name in [*STANDALONE, *files]:
        source = files.get(name, ROOT / "algos" / f"{name}.py").read_text()
        lines, texts = source.splitlines(), defaultdict(str)
        for node in ast.parse(source).body:
            target = getattr(node, "target", None) or getattr(node, "targets", [None])[0]
            defined = getattr(node, "name", None) or (target and ast.unparse(target))
            if defined not in (None, *OWN):
                first = min(part.lineno for part in [node, *getattr(node, "decorator_list", [])])
                texts[defined] += "\n".join(lines[first - 1 : node.end_lineno])
        for defined, text in texts.items():
            versions[defined][text].append(name)
    assert list(versions["Run"].values()) == [list(SCRIPTS)]
    assert {name: list(texts.values()) for name, texts in versions.items() if len(texts) > 1} == {}


@pytest.mark.parametrize("name", STANDALONE)
def test_a_script_imports_only_what_its_header_lists(name):
    path = ROOT / "algos" / f"{name}.py"
    header = re.search(r"# /// script\n(.*?)# ///", path.read_text(), re.DOTALL)[1]
    listed = {
        re.match(r"\w+", d)[0] for d in tomllib.loads(header.replace("# ", ""))["dependencies"]
    }
    assert imports(path) - {"wandb"} == listed - {"tensorboard"}
    assert ("tensorboard" in listed) == ("torch.utils.tensorboard" in path.read_text())


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_script_carries_nothing_that_it_does_not_use(name):
    tree = ast.parse((ROOT / "algos" / f"{name}.py").read_text())
    used = {n.id for n in ast.walk(tree) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load)}
    defined = {node.name for node in tree.body if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    assert defined <= used


@pytest.mark.parametrize("name", SCRIPTS)
def test_the_algorithm_comes_first(name):
    source = (ROOT / "algos" / f"{name}.py").read_text()
    landmarks = ["class Args", "def train(", "# Checks, speed and the run folder", "class Run("]
    assert sorted(landmarks, key=lambda text: source.index(f"\n{text}")) == landmarks


# Each may import those before it.
LAYERS = ["algos", "analysis", "reproduce.model", "reproduce.measures", "reproduce.papers"]
LAYERS += ["reproduce.migrations", "reproduce.runner", "reproduce.output", "reproduce.sweeps"]
LAYERS += ["reproduce.commands", "reproduce"]
# Others may take a script's settings, networks, tasks and environments, but none of these.
UTILITIES = {"exit_on", "atomic_write", "read_config", "sha256", "hash_code", "differences"}
UTILITIES |= {"Run", "require_memory", "flush_to_zero", "use_one_thread", "is_atari"}
# Only the migrations know what earlier releases stored, so every layer may ask these two.
EARLIER_RELEASES = ("reproduce.migrations.released.", "reproduce.migrations.networks.")


def layer(module):
    return next((i for i, name in enumerate(LAYERS) if f"{module}.".startswith(f"{name}.")), -1)


def dotted_imports():
    """(importer, imported), where the latter ends in the name that is taken."""
    for path in [*ROOT.glob("analysis/**/*.py"), *ROOT.glob("reproduce/**/*.py")]:
        importer = ".".join(path.relative_to(ROOT).with_suffix("").parts)
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from ((importer, prefix + alias.name) for alias in node.names)


def test_imports_flow_one_way():
    backwards = [pair for pair in dotted_imports() if layer(pair[0]) < layer(pair[1])]
    assert [pair for pair in backwards if not f"{pair[1]}.".startswith(EARLIER_RELEASES)] == []


def test_no_modules_import_each_other_in_a_cycle():
    pairs, needs = list(dotted_imports()), defaultdict(set)
    modules = {importer for importer, _ in pairs}
    for importer, imported in pairs:
        needs[importer] |= {imported, imported.rpartition(".")[0]} & modules
    assert set(graphlib.TopologicalSorter(needs).static_order()) == modules


def test_nothing_takes_a_utility_from_a_training_script():
    taken = {tuple(name.split(".")) for _, name in dotted_imports() if name.startswith("algos.")}
    assert vars(SCRIPTS["rainbow_cssc"]).keys() >= UTILITIES
    assert {parts for parts in taken if parts[-1] in UTILITIES} == set()


def test_outside_the_papers_only_the_list_of_scales_names_mini():
    files = [*ROOT.glob("analysis/**/*.py"), *ROOT.glob("reproduce/**/*.py")]
    naming = [file for file in files if re.search(r"\bmini\b", file.read_text())]
    outside = [file.name for file in naming if "papers" not in file.relative_to(ROOT).parts]
    assert outside == ["request.py"]


def test_the_pendulum_study_does_not_import_envpool(tmp_path):
    code = (
        "import sys; from reproduce import cli;"
        f"cli.main(['plan', 'table1', '--paper', 'distill', '--results', {str(tmp_path)!r}]);"
        "sys.exit('envpool' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0


def test_the_package_and_the_requirements_pin_the_same_versions():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    declared = {
        d for d in project["dependencies"] + project["optional-dependencies"]["dev"] if "==" in d
    }
    assert declared <= set((ROOT / "requirements.txt").read_text().lower().splitlines())


@pytest.mark.parametrize("folder", ["benchmarks", "checks"])
def test_the_programs_that_the_suite_does_not_run_still_import(folder):
    names = [f"tests.{folder}.{path.stem}" for path in ROOT.glob(f"tests/{folder}/*.py")]
    modules = [importlib.import_module(name) for name in names]
    assert any(hasattr(module, "main") for module in modules)
