"""The hardware and the time of the runs behind a result."""

from reproduce.output.gather import Gathered
from reproduce.runner.cost import duration


def hardware(gathered: Gathered) -> str:
    names = set()
    for run in gathered.runs.values():
        for attempt in [run, *run.get("attempts", [])]:
            names.add(str(attempt["hardware"]["gpu"] or attempt["hardware"]["cpu"]))
    return ", ".join(sorted(names))


def resources(gathered: Gathered) -> dict[str, str]:
    """The times are processor times, summed over jobs."""
    runs = gathered.runs.values()
    if not runs:
        return {}
    training = sum(run["wall_seconds" if run["hardware"]["gpu"] else "cpu_seconds"] for run in runs)
    measuring = sum(about["cpu_seconds"] for _, about in gathered.made)
    return {
        "Hardware": hardware(gathered),
        "Training time": duration(training),
        "Measuring time": duration(measuring),
    }


def provenance(gathered: Gathered) -> list[str]:
    """The same, for a caption."""
    return [f"{name}: {value}." for name, value in resources(gathered).items()]
