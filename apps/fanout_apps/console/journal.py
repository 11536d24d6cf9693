"""What a run has stored, spent, waited for and dispatched, in order and a page at a time."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple
from uuid import UUID

from django.db.models import QuerySet
from django.db.models.functions import Left
from django.http import HttpRequest

from fanout_apps.console.pages import PAGE_SIZE, number
from fanout_apps.fanouts.models import Fanout, Run, Signal, Spend, Step, Wait
from fanout_platform.db.statements import Statements

SQL = Statements(Path(__file__).with_suffix(".sql"))
SHOWN_CHARS = 2000  # of each value


class Place(NamedTuple):
    kind: str
    at: datetime | None
    id: int | None
    report: UUID | None  # a spend's key
    start: int
    total: int


class Entry(NamedTuple):
    kind: str
    at: datetime | None
    row: Any


@dataclass(frozen=True)
class Journal:
    entries: list[Entry]
    start: int
    total: int
    shown_chars = SHOWN_CHARS

    @property
    def end(self) -> int:
        return self.start + len(self.entries)

    @property
    def earlier(self) -> int:
        return max(self.start - PAGE_SIZE, 0)


def journal_of(request: HttpRequest, run: Run) -> Journal | None:
    """It shows the latest entries, unless the request says at which one to start."""
    start = number(request, "entry") if "entry" in request.GET else None
    if not (places := SQL.rows("journal", Place, run=run.id, start=start, size=PAGE_SIZE)):
        return None
    rows = {
        kind: source.in_bulk([each.report or each.id for each in places if each.kind == kind])
        for kind, source in _sources().items()
    }
    entries = [
        Entry(each.kind, each.at, row)
        for each in places
        if (row := rows[each.kind].get(each.report or each.id))  # a retry may just have dropped it
    ]
    return Journal(entries, places[0].start, places[0].total)


def _sources() -> dict[str, QuerySet[Any]]:
    """One character more than is shown tells that a value goes on."""
    excerpt, received = (Left(name, SHOWN_CHARS + 1) for name in ("value", "signal__value"))
    return {
        "step": Step.all_tenants.defer("value").annotate(excerpt=excerpt),
        "spend": Spend.all_tenants.all(),
        "wait": Wait.all_tenants.defer("schema").annotate(excerpt=received),
        "signal": Signal.all_tenants.defer("value").annotate(excerpt=excerpt),
        "dispatch": Fanout.all_tenants.all(),
    }
