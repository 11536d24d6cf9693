"""Finding work by what a person has of it: a name, a reference, a label or the start of an id.

Runs have no index on labels or ids, so one search reads a stretch of them, newest first.
"""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple
from uuid import UUID

from django.db.models import Q, QuerySet

from fanout_apps.console.pages import PAGE_SIZE, Page, Request, from_cursor, newest_first, number
from fanout_apps.console.stuck import among
from fanout_apps.console.viewer import Viewer
from fanout_apps.fanouts import ids
from fanout_apps.fanouts.models import Approval, Fanout
from fanout_apps.telemetry.models import Webhook
from fanout_apps.tenants.models import ApiKey
from fanout_platform.db.statements import Statements

SQL = Statements(Path(__file__).with_suffix(".sql"))
SEARCHED_FANOUTS, SEARCHED_RUNS, SHOWN_RUNS = 5_000, 100_000, 5
SHORT_ID = re.compile(r"(fan|exe|apr|run|key|hook)_([0-9a-f]{4,32})")


class Match(NamedTuple):
    id: int
    secret: int
    label: str | None

    @property
    def public_id(self) -> str:
        return ids.run_id(self.id, self.secret)


@dataclass
class Found(Page[Fanout]):
    # By fan-out. It has one more than is shown, if there are more.
    runs: dict[int, list[Match]] = field(default_factory=dict)


def whole_ids(viewer: Viewer, text: str) -> list[str]:
    """The ids that start with this text, of all that has an index on them."""
    if not (short := SHORT_ID.fullmatch(text)) or short[1] == "run":
        return []
    kind, digits = short.groups()
    if kind in ("key", "hook"):
        named: QuerySet[Any] = viewer.rows(ApiKey) if kind == "key" else viewer.rows(Webhook)
        return list(named.filter(public_id__startswith=text).values_list("public_id", flat=True))
    rows: QuerySet[Any] = viewer.rows(Approval) if kind == "apr" else viewer.rows(Fanout)
    rows = rows.filter(uuid__range=[UUID(digits.ljust(32, pad)) for pad in "0f"])
    return [f"{kind}_{each.hex}" for each in rows.values_list("uuid", flat=True)[:PAGE_SIZE]]


def search(request: Request, rows: QuerySet[Fanout], text: str) -> Found:
    """Find exact names and references of any age, and all else in the next stretch."""
    sizes = list(from_cursor(request, rows).values_list("id", "total")[: SEARCHED_FANOUTS + 1])
    if below := number(request, "below"):
        sizes[:1] = [(key, min(total, below)) for key, total in sizes[:1]]
    spans = _stretch(sizes[:SEARCHED_FANOUTS])
    floor, unread = spans[-1][:2] if spans else (0, 0)
    runs = _matching_runs(spans, text)
    near = Q(name__icontains=text) | Q(parent_message_id__icontains=text) | among(runs)
    recent = newest_first(request, rows.filter(near, id__gte=floor))
    if recent.older or (len(spans) == len(sizes) and not unread):
        return Found(recent.rows, recent.older, runs=runs)
    exact = rows.filter(Q(name=text) | Q(parent_message_id=text), id__lt=floor)
    found = [*recent.rows, *newest_first(request, exact).rows][:PAGE_SIZE]
    return Found(found, floor + bool(unread), unread or None, runs)


def _stretch(sizes: list[tuple[int, int]]) -> list[tuple[int, int, int]]:
    """Each fan-out's key, with the indexes from and up to which its runs are read."""
    spans, room = [], SEARCHED_RUNS
    for key, total in sizes:
        spans.append((key, max(total - room, 0), total))
        if (room := room - total) <= 0:
            break
    return spans


def _matching_runs(spans: list[tuple[int, int, int]], text: str) -> dict[int, list[Match]]:
    """A run's id starts with its secret, so the start of one gives a range of those."""
    low = high = None
    if (short := SHORT_ID.fullmatch(text)) and short[1] == "run":
        ends = (bytes.fromhex(short[2][:16].ljust(16, pad)) for pad in "0f")
        low, high = (int.from_bytes(each, signed=True) for each in ends)
    rows = SQL.rows(
        "matching_runs",
        Match,
        firsts=[ids.first_run_key(key) + start for key, start, _ in spans],
        afters=[ids.first_run_key(key) + stop for key, _, stop in spans],
        text=text,
        low=low,
        high=high,
        each=SHOWN_RUNS + 1,
    )
    found = defaultdict(list)
    for row in rows:
        found[ids.fanout_key_of(row.id)].append(row)
    return dict(found)
