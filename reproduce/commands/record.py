"""`reproduce record`: keeps results in recorded/, and rewrites the pages that quote them."""

import shutil
from collections.abc import Mapping
from pathlib import Path

from analysis.files import read_json, stop, write_json
from reproduce.commands.options import Scope
from reproduce.measures import store
from reproduce.measures.runs import WEIGHTS
from reproduce.model.request import Request
from reproduce.model.target import Target
from reproduce.output.outcome import Outcome, recorded_outcomes
from reproduce.output.pages import FOLDER, results_pictures, results_texts
from reproduce.papers import blind_audit
from reproduce.papers.catalogue import require_games, select
from reproduce.runner.complete import read_logs
from reproduce.runner.wanted import in_turn, wanted_by

ROOT = Path(__file__).parents[2]


def verdict_words(outcomes: Mapping[str, Outcome]) -> dict[str, str]:
    return {
        f"{name}: {verdict.claim.wording}": verdict.word
        for name, outcome in outcomes.items()
        for verdict in outcome.verdicts
    }


def record(
    targets: list[Target], request: Request, results: Path, folder: Path = store.RECORDED
) -> None:
    index = read_json(folder / "index.json")
    for target in targets:
        jobs = {job.name: job for job in wanted_by(target, request, results).measurements}
        if not jobs:
            continue
        if any(job.name != job.as_recorded.name for job in jobs.values()):
            stop("a training script has been edited: first add it to analysis/runs/versions.json")
        if not all(job.done_file(results).exists() for job in jobs.values()):
            stop(f"nothing complete to record: first run {target.command(request)}")
        if (outcome := Outcome(target, request, results)).faults or outcome.mixed:
            stop(f"{target.key} cannot be recorded. {outcome.warnings()[0]}")
        for job in jobs.values():
            json_file = job.done_file(results)
            text = store.csv_text(json_file)
            store.write(
                job.done_file(folder),
                text,
                read_json(json_file) | {"sha256": store.text_digest(text)},
            )
        index[target.key] = request.variables()
        write_json(folder / "index.json", dict(sorted(index.items())))
        print(f"recorded {target.key}: {len(jobs)} measurements")


def record_weights(runs: list[Path]) -> None:
    """Ship these run folders for `make verify`, without their logs."""
    for run in runs:
        (shipped := store.RECORDED / "runs" / run.name).mkdir(parents=True, exist_ok=True)
        for name in ("config.json", WEIGHTS, "result.json", "states.npz"):
            if name != "states.npz" or (run / name).exists():
                shutil.copy(run / name, shipped)


def record_pages() -> None:
    outcomes = recorded_outcomes()
    for name, outcome in outcomes.items():
        if outcome.flaw:
            stop(f"the recorded {name} cannot be shown. {outcome.notes[0]}")
    files = {path: text.encode() for path, text in results_texts(outcomes).items()}
    files |= results_pictures(outcomes)
    write_json(store.RECORDED / "verdicts.json", verdict_words(outcomes))
    shutil.rmtree(ROOT / FOLDER, ignore_errors=True)
    for path, content in files.items():
        (ROOT / path).parent.mkdir(parents=True, exist_ok=True)
        (ROOT / path).write_bytes(content)


def main(what: tuple[str, ...], scope: Scope, paper: str, results: Path) -> None:
    match what:
        case ("pages",):
            record_pages()
        case ("audit",):
            blind_audit.record()
        case ("weights", *runs):
            record_weights([Path(run).expanduser() for run in runs])
        case _:
            request, targets = scope.request(), select(" ".join(what) or "all", paper)
            require_games(targets, request)
            with store.locked(results):
                read_logs(in_turn(targets, request, results), results)
            record(targets, request, results)
