"""The events of `watch`, read a batch at a time."""

from functools import partial

from fanout_apps.fanouts.answers import Live, News
from fanout_apps.fanouts.models import Fanout
from fanout_apps.fanouts.queries import feed
from fanout_apps.fanouts.queries.aggregate import children_by_key, ended_children
from fanout_apps.fanouts.queries.failures import failed_below
from fanout_apps.fanouts.queries.questions import questions_below
from fanout_apps.fanouts.queries.results import ended_records
from fanout_apps.fanouts.queries.status import savings
from fanout_apps.fanouts.statements import SQL
from fanout_apps.tenants.callers import Caller
from fanout_platform.contracts.runs import Result
from fanout_platform.contracts.watching import (
    MOST_ACTIVE,
    Progress,
    WatchEvent,
    WatchRequest,
    since_at,
)
from fanout_platform.data.payloads import MB

# One batch is all that a reader who has stopped reading keeps in the server's memory.
BATCH_CHILDREN, BATCH_BYTES = 500, MB


def watch(caller: Caller, request: WatchRequest) -> Live:
    """It reads once now, so that a wrong id or `since` is refused before a stream begins."""
    fanout = feed.committing(feed.read_feed, request.fanout_id, request.since, 1).fanout
    read = partial(feed.committing, _read, fanout.callers_id, request.records)
    return Live(fanout.uuid, request.since, read, variant=request.records)


def _read(fanout_id: str, records: bool, since: str, with_progress: bool) -> News:
    stretch = feed.read_feed(fanout_id, since, BATCH_CHILDREN)
    fanout, entries, since, more = stretch.within(BATCH_BYTES, fanout_id) if records else stretch
    ended = [
        WatchEvent(event="ended", id=since_at(position, fanout_id), data=data)
        for position, data in (_records(entries) if records else ended_children(entries))
    ]
    if fanout.ended_at and not more:
        last = WatchEvent(event="finished", id=since, data=_progress(fanout))
        return News(ended, last, since, more)
    if with_progress and not fanout.ended_at:
        progress = WatchEvent(event="progress", id=since, data=_progress(fanout))
        return News(ended, progress, since, more)
    return News(ended, None, since, more)


def _records(entries: list[feed.Entry]) -> list[tuple[int, Result]]:
    found = ended_records([each.id for each in entries])
    return [(each.position, found[each.id]) for each in entries if each.id in found]


def _progress(fanout: Fanout) -> Progress:
    parts = feed.followed(fanout, MOST_ACTIVE)
    active = children_by_key([key for part in parts for key in part.active]).values()
    progress = Progress(
        **feed.followed_counts(fanout, parts),
        **(savings(fanout) if fanout.ended_at else {}),
        cost_usd=float(fanout.cost_usd),
        paused=fanout.is_paused,
        running=[child for child in active if child.status == "running"],
        questions=[],
        waiting=[child for child in active if child.status == "waiting"],
    )
    if SQL.column("has_questions", bool, fanout=fanout.id) == [True]:  # quicker than finding none
        progress.questions, _ = questions_below(fanout)
    if parts and not fanout.depth:
        progress.stage = parts[-1].name
    if fanout.ended_at and (below := failed_below(fanout)):
        progress.failed_below = below
    return progress
