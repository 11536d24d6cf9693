"""A run's log: what its attempts printed, and how those that failed or were lost ended.

The endings come from the events that settling wrote, so a failure costs no second write.
"""

import json
from collections import defaultdict
from functools import partial
from operator import attrgetter
from typing import NamedTuple

from fanout_apps.fanouts.answers import Heavy, Watch, defer_heavy_read, now_or_later
from fanout_apps.fanouts.models import Event, LogChunk, Run
from fanout_apps.fanouts.models.history import FAILED_OR_LOST
from fanout_apps.fanouts.queries.lookups import find_run_key
from fanout_apps.tenants.callers import Caller
from fanout_platform.contracts.logs import LogLine, Logs, LogsRequest, ending
from fanout_platform.errors import Forbidden
from fanout_platform.observability.run_log import NOTICE, Chunk, read_lines

MOST_ENDINGS = 50
HEAVY_LINES = 2000


class Place(NamedTuple):
    """How far a follower has read."""

    attempt: int = 0
    offset: int = 0  # in that attempt's log
    ended: int = 0  # the last attempt that had ended


def logs(caller: Caller, request: LogsRequest) -> Logs | Watch[Logs]:
    if not caller.may_read_logs:
        raise Forbidden(
            "forbidden",
            "This key may not read logs. To make one that may, run: "
            "fanout keys create ORG/WORKSPACE --role reader --logs",
        )
    return now_or_later(Watch(None, 0, partial(_read, request)))


def _read(request: LogsRequest) -> Logs:
    # The run is read first and the text last, so that no ending is seen before its last lines.
    columns = ("fanout_id", "attempts", "status", "stopping", "completed_at")
    run = Run.objects.only(*columns).get(id=find_run_key(request.run_id))
    since = request.since
    place = Place() if since in (None, "start") else Place(*map(int, str(since).split("_")))
    ended = run.attempts - (run.status == "running")
    # Events are indexed by fan-out alone, so they are not searched when there can be no new one.
    is_new = place.ended < ended - (run.status == "completed")
    endings = _endings(run, range(place.ended + 1, ended + 1)) if is_new else []
    # A follower cannot take a line back, so it gets none that may yet grow.
    growing = run.attempts + (run.status != "running" and not run.stopping)
    printed, place = _printed(run, place, growing if since else None)
    lines = sorted(printed + endings, key=attrgetter("attempt"))
    if not since:
        return Logs(lines=lines)
    place = place._replace(ended=ended)
    finished = bool(run.completed_at) and not run.stopping
    return Logs(lines=lines, next_since="_".join(map(str, place)), finished=finished)


def _printed(run: Run, place: Place, growing: int | None) -> tuple[list[LogLine], Place]:
    """From the attempt `growing` on, lines with no newline yet are held back."""
    rows = LogChunk.objects.filter(run=run, attempt__gte=place.attempt).order_by("attempt", "start")
    if sum(row.pieces.count("\\n") + row.pieces.count("\\r") for row in rows) > HEAVY_LINES:
        defer_heavy_read(Heavy.OUTPUT)
    chunks, dropped = defaultdict(list), 0
    for row in rows:
        dropped = max(dropped, row.dropped_attempt or 0)
        if row.size or growing is None or row.attempt < growing:
            chunks[row.attempt].append(Chunk(row.start, row.size, json.loads(row.pieces)))
    lines = []
    for attempt, own in chunks.items():
        if (first := max(place.attempt + 1, 2)) <= dropped < attempt:
            notice = f"[What attempts {first} to {dropped} printed was left out]"
            lines += LogLine.all_of(dropped, [(own[0].pieces[0][0], NOTICE, notice)])
        pieces, offset = read_lines(own, place.offset if attempt == place.attempt else 0)
        lines += LogLine.all_of(attempt, pieces)
        place = place._replace(attempt=attempt, offset=offset)
    return lines, place


def _endings(run: Run, attempts: range) -> list[LogLine]:
    events = Event.objects.filter(fanout=run.fanout_id, run=run, kind__in=FAILED_OR_LOST)
    latest = events.filter(attempts__range=(attempts[0], attempts[-1])).order_by("-id")[
        :MOST_ENDINGS
    ]
    lines = []
    for event in reversed(latest):
        text = event.traceback or ending(str(event.cause))
        lines += LogLine.all_of(event.attempts or 0, [(event.at.timestamp(), "error", text)])
    return lines
