"""The table of versions holds the digest of today's code."""

import json

import pytest

from analysis.runs import versions
from reproduce.measures import logs
from reproduce.measures.versions import code_digest
from reproduce.model.request import SCALES, Request
from reproduce.model.scripts import SCRIPTS
from reproduce.papers import blind_audit
from reproduce.papers.catalogue import TARGETS
from reproduce.runner.wanted import in_turn

QUESTION = (
    "Does this code {} differently? If so, raise its VERSION. Either way, paste its digest into "
    "analysis/runs/versions.json:\n{}"
)


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_script_has_the_digest_in_the_table(name):
    digest = versions.code_digest(SCRIPTS[name].source)
    assert digest == versions.TABLE["scripts"][name], QUESTION.format("learn", digest)


def test_each_method_has_the_digest_in_the_table():
    files = versions.ALGOS.glob("methods/[a-z]*.py")
    today = {file.stem: versions.code_digest(file.read_bytes()) for file in sorted(files)}
    table = {name: entry["digest"] for name, entry in versions.TABLE["methods"].items()}
    changed = {name: digest for name, digest in today.items() if digest != table.get(name)}
    assert today == table, QUESTION.format("learn", json.dumps(changed, indent=1))


def measuring_functions():
    functions = {logs.pooled_curves} | {job.function for job in blind_audit.measurements()}
    for scale in SCALES:
        functions |= {job.function for job in in_turn(TARGETS, Request(scale, only_seeds=(1,)))}
    return functions


def test_each_measurement_has_the_digest_in_the_table():
    today = {function.__name__: code_digest(function) for function in measuring_functions()}
    table = {kind: entry["digest"] for kind, entry in versions.TABLE["measurements"].items()}
    changed = {kind: digest for kind, digest in today.items() if digest != table.get(kind)}
    assert today == table, QUESTION.format("measure", json.dumps(changed, indent=1))


def test_a_digest_ignores_comments_and_layout_but_not_code():
    plain = versions.code_digest(b"def f(x):\n    return x + 1\n")
    assert versions.code_digest(b'def f(x):\n    """Adds."""\n    return (x+1)  # One.\n') == plain
    assert versions.code_digest(b"def f(x):\n    return x + 2\n") != plain
