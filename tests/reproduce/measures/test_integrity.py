"""What is damaged, stale or mixed is made again if its runs are there, and is otherwise named."""

import json
import shutil

import pytest

from analysis.intervals import mean_interval
from reproduce.cli import main
from reproduce.measures import store, versions
from reproduce.measures.integrity import fault
from reproduce.measures.runs import ATTEMPTS, describe_run
from reproduce.model.jobs import Run, in_order
from reproduce.model.request import Request
from reproduce.output.outcome import Outcome
from reproduce.output.recorded import recorded_request
from reproduce.papers.catalogue import select
from reproduce.runner.wanted import in_turn, left_to_do
from tests.reproduce.support import as_released, run_here
from tests.support import SCRIPTS

(TABLE1,), (FIGURE1,) = select("table1", "distill"), select("figure1", "distill")
SMOKE = Request("smoke")


def make(target, results):
    main([target, "--scale", "smoke", "--paper", "distill", "--results", str(results)])


def blank_most_seeds(text):
    head, *rows = text.splitlines()
    kept = rows[: len(rows) * 3 // 10]
    return "\n".join(
        [head, *kept, *(row.rpartition(",")[0] + "," for row in rows[len(kept) :]), ""]
    )


DAMAGE = {
    "semicolons": lambda text: text.replace(",", ";"),
    "header only": lambda text: text.splitlines(keepends=True)[0],
    "cut in a number": lambda text: text[: len(text) // 2].rpartition(".")[0],
    "blank values": blank_most_seeds,
    "deleted": lambda text: None,
}


def spoil(mark, damage):
    text = DAMAGE[damage](mark.with_suffix(".csv").read_text())
    mark.with_suffix(".csv").unlink()
    if text:
        mark.with_suffix(".csv").write_text(text)


@pytest.fixture
def recorded(tmp_path):
    """Table 1's recorded measurements, without their runs."""
    request, folder = recorded_request(TABLE1), tmp_path / "measurements"
    folder.mkdir()
    for job in (jobs := in_turn([TABLE1], request)):
        for file in store.RECORDED.glob(f"measurements/{job.name}.*"):
            shutil.copy(file, folder)
    return request, jobs[0]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    run_here([TABLE1, FIGURE1], SMOKE, results := tmp_path_factory.mktemp("smoke"))
    return results


@pytest.fixture
def results(original, tmp_path):
    return shutil.copytree(original, tmp_path / "results")


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_measurement_without_its_runs_is_named_and_gives_no_verdict(
    damage, recorded, tmp_path
):
    request, job = recorded
    assert fault(job, tmp_path) is None
    spoil(job.done_file(tmp_path), damage)
    outcome = Outcome(TABLE1, request, tmp_path)
    assert f"{job.name}.csv" in outcome.faults[0]
    assert {verdict.word for verdict in outcome.verdicts} == {"not tested"}


def test_a_measurement_without_digests_opens_as_it_is(recorded, tmp_path):
    request, job = recorded
    before = Outcome(TABLE1, request, tmp_path).markdown()
    as_released(job.done_file(tmp_path))
    assert Outcome(TABLE1, request, tmp_path).markdown() == before


def test_nothing_that_is_set_aside_is_written_over(tmp_path):
    for text in ("first", "second"):
        store.write(tmp_path / "scores.json", text, {})
        store.set_aside(tmp_path / "scores.json")
    kept = {file.name: file.read_text() for file in tmp_path.glob("replaced/*.csv")}
    assert kept == {"scores.csv": "first", "scores-2.csv": "second"}


def test_a_byte_order_mark_and_other_line_endings_are_no_damage(recorded, tmp_path):
    request, job = recorded
    before, file = Outcome(TABLE1, request, tmp_path), job.done_file(tmp_path).with_suffix(".csv")
    file.write_text(file.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert Outcome(TABLE1, request, tmp_path).markdown() == before.markdown()


@pytest.mark.slow
def test_what_is_damaged_or_stale_is_planned_and_measured_again(results, capsys):
    wanted = in_turn([TABLE1], SMOKE)
    cut, stale = wanted[:2]
    before = [store.csv_text(job.done_file(results)) for job in (cut, stale)]
    spoil(cut.done_file(results), "deleted")
    about = json.loads(stale.done_file(results).read_text())
    stale.done_file(results).write_text(json.dumps(about | {"code": "of other code"}))
    assert [job.name for job in left_to_do(wanted, results)] == [cut.name, stale.name]
    make("table1", results)
    assert "is stale" in capsys.readouterr().err
    assert [store.csv_text(job.done_file(results)) for job in (cut, stale)] == before
    assert (results / "measurements" / "replaced" / f"{stale.name}.csv").exists()


def test_an_edited_metric_has_another_version(monkeypatch, recorded, tmp_path):
    _, job = recorded
    monkeypatch.setattr("reproduce.measures.pendulum.separability", mean_interval)
    monkeypatch.setattr(versions, "code_digest", versions.code_digest.__wrapped__)
    assert "the code of pendulum_separability has changed" in fault(job, tmp_path)


def test_a_run_whose_log_lost_its_end_is_named_until_it_is_restored(results):
    job = in_turn([FIGURE1], SMOKE)[0]
    folder, whole = job.after[0].folder(results), store.csv_text(job.done_file(results))
    job.done_file(results).unlink()
    rows = (folder / "episodes.csv").read_text().splitlines(keepends=True)
    (folder / "episodes.csv").write_text("".join(rows[:-60]))
    with pytest.raises(SystemExit, match=f"run {folder.name} is damaged: episodes.csv"):
        make("figure1", results)
    assert not job.done_file(results).exists()
    (folder / "episodes.csv").write_text("".join(rows))
    make("figure1", results)
    assert store.csv_text(job.done_file(results)) == whole


def test_a_student_whose_expert_was_trained_again_is_mixed(results):
    wanted = in_turn([TABLE1], SMOKE)
    expert = next(job for job in in_order(wanted) if isinstance(job, Run))
    assert not Outcome(TABLE1, SMOKE, results).mixed
    shutil.rmtree(expert.folder(results))
    for job in wanted:
        if expert.name in [run.name for run in job.after]:
            job.done_file(results).unlink(missing_ok=True)
    # Another seed stands in for another processor's rounding.
    other = type(expert.args)(**vars(expert.args) | {"seed": 7, "run_dir": expert.folder(results)})
    SCRIPTS[expert.algorithm].train(other)
    outcome = Outcome(TABLE1, SMOKE, results)
    assert outcome.mixed == [expert.name]
    assert "Mixed: " in outcome.markdown()


def test_a_run_that_an_earlier_release_trained_with_an_edited_script_is_refused(results):
    folder = in_turn([TABLE1], SMOKE)[0].after[0].folder(results)
    config = json.loads((folder / "config.json").read_text()) | {"script_sha256": "0" * 64}
    del config["version"], config["code"]
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(SystemExit, match=f"an edited .*py trained .*{folder.name}: move"):
        make("table1", results)
    assert (folder / "result.json").exists()


def test_a_measurement_of_an_unknown_scripts_run_gives_no_verdict(recorded, tmp_path):
    request, job = recorded
    about = json.loads(job.done_file(tmp_path).read_text())
    about["runs"][job.after[0].name]["script_sha256"] = "0" * 64
    job.done_file(tmp_path).write_text(json.dumps(about))
    outcome = Outcome(TABLE1, request, tmp_path)
    assert "was trained by an edited" in outcome.faults[0]
    assert {verdict.word for verdict in outcome.verdicts} == {"not tested"}


def test_a_runs_hardware_is_the_runners_record_if_there_is_one(results):
    folder = in_turn([TABLE1], SMOKE)[0].after[0].folder(results)
    assert describe_run(folder)["hardware"] == {"cpu": "an unrecorded processor", "gpu": None}
    attempt = {"git_commit": "abc", "hardware": {"cpu": "Z80", "gpu": None, "threads": 1}}
    (folder / ATTEMPTS).write_text(json.dumps({"format_version": 1, "attempts": [attempt]}))
    assert attempt.items() <= describe_run(folder).items()
