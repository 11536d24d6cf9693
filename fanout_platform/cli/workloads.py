"""`fanout workloads check`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from fanout_platform.cli.output import show
from fanout_platform.cli.text import describe


def check(folder: Annotated[Path, Argument(metavar="DIR")]) -> None:
    """Validate a workload folder, with no network or database."""
    from fanout_platform.workloads import load

    workload = load(folder)
    report = workload.report()
    facts = describe({name: value for name, value in report.items() if name != "notes"})
    notes = (f"note: {note}" for note in workload.notes)
    show(report, [f"{workload.name} is valid.", *facts, *notes])
