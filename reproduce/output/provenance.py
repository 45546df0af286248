"""Sentences on the runs behind a result: hardware, time, interruptions and changed scripts."""

from collections.abc import Sequence

from analysis.versions import learns_the_same
from reproduce.output.gather import Gathered
from reproduce.runner.cost import duration


def some(names: Sequence[str], most: int = 8) -> str:
    more = f", and {len(names) - most} more" if names[most:] else ""
    return ", ".join(names[:most]) + more


def hardware(gathered: Gathered) -> str:
    runs = gathered.runs.values()
    return ", ".join(
        sorted({str(run["hardware"]["gpu"] or run["hardware"]["cpu"]) for run in runs})
    )


def resumed(gathered: Gathered) -> list[str]:
    """A warning if returns come from the training episodes of runs that lost some."""
    names = set()
    for job, about in gathered.made:
        reads_training = job.kind in ("curves", "last_episodes") or (
            job.kind == "scores" and str(job.env_id).endswith("-v5")
        )
        for name, run in about["runs"].items():
            # A run of commit 4236387 lists only its resumes.
            cuts = run.get("episodes_cut_at", "pendulum" not in run["algorithm"] and run["resumes"])
            if reads_training and cuts:
                names.add(name)
    if not names:
        return []
    return [
        f"Runs that were resumed: {len(names)}. Each resume drops the training episodes under way, "
        "which are more often long ones, so training returns just after it may read low."
    ]


def provenance(gathered: Gathered) -> list[str]:
    runs = gathered.runs.values()
    if not runs:
        return []
    training = sum(run["wall_seconds" if run["hardware"]["gpu"] else "cpu_seconds"] for run in runs)
    measuring = sum(about["cpu_seconds"] for _, about in gathered.made)
    own = {run.name for job, _ in gathered.made for run in job.after if run.inputs}
    edited = {
        run["algorithm"]
        for name, run in gathered.runs.items()
        if name not in own and not learns_the_same(run["algorithm"], run["script_sha256"])
    }
    changed = " and ".join(f"{name}.py" for name in sorted(edited))
    return [
        f"Hardware: {hardware(gathered)}. Processor time, summed over jobs: "
        f"{duration(training)} of training and {duration(measuring)} of measuring.",
        *[f"What is learnt by {changed} may have changed since these runs."] * bool(edited),
    ]
