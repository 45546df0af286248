"""Measurements that move between results folders."""

import gzip
import json
import shutil
import tracemalloc
from dataclasses import replace

import pytest

from reproduce.cli import main
from reproduce.measures import archive, logs, store
from reproduce.model.jobs import Measurement, Run
from reproduce.model.request import Request
from reproduce.output.outcome import Outcome
from reproduce.output.tables import as_cells
from reproduce.papers.catalogue import select
from tests.reproduce.support import run_here, runs_of
from tests.support import make

TARGETS = [*select("table7", "cssc"), *select("figure3", "distill")]


def command(words, results):
    main([*words, "--results", str(results)])


def request(seeds):
    return Request.parse("smoke", seeds=seeds)


@pytest.fixture(scope="module")
def labs(tmp_path_factory):
    """Two folders with an export each, and one that measures all their runs itself."""
    root = tmp_path_factory.mktemp("labs")
    for seeds in ("1-1", "2-2"):
        run_here(TARGETS, request(seeds), root / seeds)
        command(("export", str(root / f"{seeds}.json.gz")), results=root / seeds)
        shutil.copytree(root / seeds / "runs", root / "both" / "runs", dirs_exist_ok=True)
    run_here(TARGETS, request("2"), root / "both")
    return root


def edited(export, folder, edit):
    content = json.loads(gzip.decompress(export.read_bytes()))
    edit(content["measurements"])
    (folder / "edited.json.gz").write_bytes(gzip.compress(json.dumps(content).encode()))
    return str(folder / "edited.json.gz")


def first_run(entries):
    return next(iter(entries[max(entries)]["about"]["runs"].values()))


@pytest.mark.slow
def test_seeds_from_two_folders_give_the_table_of_one(labs, tmp_path):
    merged, file = tmp_path / "merged", tmp_path / "lab's $(seeds) 1-1.json.gz"
    assert make("export", f"FILE={file}", f"RESULTS={labs / '1-1'}").returncode == 0
    assert make("import", f"FILE={file}", f"RESULTS={merged}").returncode == 0
    command(("import", str(labs / "2-2.json.gz"), str(file)), results=merged)
    for target in TARGETS:
        ours, whole = (Outcome(target, request("2"), each) for each in (merged, labs / "both"))
        assert ours.found == ours.needs and set(ours.data["seed"].dropna()) == {1, 2}
        assert [*map(as_cells, ours.tables)] == [*map(as_cells, whole.tables)]


def test_a_conflict_is_named_and_the_folders_own_is_kept(labs, tmp_path):
    def retrain(measurements):
        name = min(name for name in measurements if name.startswith("scores"))
        for run in measurements[name]["about"]["runs"].values():
            run["sha256"]["model.safetensors"] = "0" * 64

    command(("import", str(labs / "1-1.json.gz")), results=tmp_path / "own")
    before = {file: file.read_bytes() for file in tmp_path.glob("own/measurements/*")}
    other = edited(labs / "1-1.json.gz", tmp_path, retrain)
    with pytest.raises(SystemExit, match=r"scores-.* another training of ppo_cssc-"):
        command(("import", other), results=tmp_path / "own")
    assert {file: file.read_bytes() for file in tmp_path.glob("own/measurements/*")} == before


@pytest.mark.parametrize(
    "edit",
    [
        lambda entries: entries.update({"../../outside-0123456789": entries[min(entries)]}),
        lambda entries: entries[max(entries)].update(csv="seed,return\n1,99\n"),
        lambda entries: entries[max(entries)].update(about=[]),
        lambda entries: entries[max(entries)]["about"].update(sha256=None),
        lambda entries: first_run(entries).update(sha256=None),
        lambda entries: first_run(entries)["sha256"].update({"model.safetensors": None}),
        lambda entries: first_run(entries)["settings"].update(experts=None),
        lambda entries: first_run(entries).update(resumes=[None]),
    ],
)
def test_an_export_with_a_bad_entry_writes_nothing(edit, labs, tmp_path):
    file = edited(labs / "1-1.json.gz", tmp_path, edit)
    with pytest.raises(SystemExit, match=r"none of it was used: .*-\w{10}' is damaged"):
        command(("import", file), results=tmp_path / "a" / "b")
    assert {path.name for path in tmp_path.rglob("*.*")} == {"edited.json.gz"}


def test_an_export_never_replaces_a_different_file(labs, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for file in (tmp_path / "notes.txt", labs / "2-2.json.gz"):
        before = file.read_bytes()
        with pytest.raises(SystemExit, match="exists, and is left as it is"):
            command(("export", str(file)), results=labs / "1-1")
        assert file.read_bytes() == before
    command(("export", str(labs / "2-2.json.gz")), results=labs / "2-2")
    assert (labs / "2-2.json.gz").read_bytes() == before


def exported(file):
    return set(json.loads(gzip.decompress(file.read_bytes()))["measurements"])


@pytest.mark.slow
def test_a_sweep_of_a_papers_script_stays_out_but_a_run_that_both_have_goes(labs, tmp_path):
    results = shutil.copytree(labs / "1-1", tmp_path / "results")
    shared = runs_of(TARGETS[:1], request("1"))[0]
    own = Run(replace(shared.args, gamma=0.5))
    shutil.copytree(shared.folder(results), own.folder(results))
    for function, run in [
        (logs.pooled_curves, shared),
        (logs.pooled_curves, own),
        (logs.scores, own),
    ]:
        mark = Measurement(function, (run,)).done_file(results)
        store.measure(function, [run.folder(results)], {}, mark, cuda=False)
    command(("export", str(tmp_path / "lab.json.gz")), results)
    assert exported(tmp_path / "lab.json.gz") == exported(labs / "1-1.json.gz")


def test_a_copy_of_a_measurement_is_left_out(labs, tmp_path):
    names, results = exported(labs / "1-1.json.gz"), tmp_path / "results"
    name = min(names)
    # The release put such a copy into its export.
    file = edited(labs / "1-1.json.gz", tmp_path, lambda e: e.update({f"{name} (1)": e[name]}))
    command(("import", file), results)
    for each in results.glob(f"measurements/{name}.*"):
        shutil.copy(each, each.with_stem(f"{name} (1)"))
    command(("export", str(tmp_path / "again.json.gz")), results)
    assert exported(tmp_path / "again.json.gz") == names


def test_too_large_an_export_is_refused_in_little_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "MOST_BYTES", 50_000_000)
    (tmp_path / "large.json.gz").write_bytes(gzip.compress(b" " * 1_000_000) * 51)
    tracemalloc.start()
    with pytest.raises(SystemExit, match="the limit of 50,000,000 bytes"):
        command(("import", str(tmp_path / "large.json.gz")), tmp_path / "results")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10_000_000
