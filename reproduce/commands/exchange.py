"""`reproduce export` and `import`. Each imports what it needs, so that --help loads no PyTorch."""

from pathlib import Path

from analysis.files import stop
from reproduce.commands.options import RESULTS, Results, make_writable, stop_for


def export(file: Path, /, results: Results = RESULTS, sweeps: tuple[str, ...] = ()) -> None:
    """Write the measurements behind the papers' tables and figures into one new file.

    Args:
        file: the file to write, such as lab.json.gz
        sweeps: the names of sweeps to include. Their settings go with them, such as --env-kwargs
    """
    from reproduce.measures import archive
    from reproduce.sweeps.private import of_other_sweeps

    held, damaged = archive.read_folder(results)
    private = of_other_sweeps(held, sweeps, results)
    if not (entries := {name: held[name] for name in held if name not in private}):
        stop(f"{results} has no measurements of the papers; --sweeps NAME exports a sweep")
    archive.write(file.expanduser(), entries)
    print(f"{len(entries):,} measurements are in {file}")
    if private:
        print(f"{len(private):,} of sweeps are left out; --sweeps NAME includes a sweep")
    stop_for([f"{name} is damaged, and was left out" for name in damaged])


def import_(files: tuple[Path, ...], /, results: Results = RESULTS) -> None:
    """Add the measurements of exported files to a results folder.

    Args:
        files: what `reproduce export` wrote
    """
    from reproduce.measures import archive, store
    from reproduce.migrations.measurements import migrate

    if not files:
        stop("import needs a file: reproduce import lab.json.gz")
    archives, failures = {file: archive.read(file.expanduser()) for file in files}, []
    make_writable(results)
    with store.locked(results):
        for file, entries in archives.items():
            conflicts = archive.add(entries, results)
            print(f"{file}: {len(entries) - len(conflicts):,} of {len(entries):,} are imported")
            failures += [f"{file.name}: {conflict}" for conflict in conflicts]
        migrate(results)
    stop_for(failures)
