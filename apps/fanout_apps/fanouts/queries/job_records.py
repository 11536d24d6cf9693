"""A job's whole records, a page at a time: as they ended, or in the order of their inputs."""

from functools import partial
from typing import Any

from fanout_apps.fanouts import ids
from fanout_apps.fanouts.answers import Watch, now_or_later
from fanout_apps.fanouts.models import Fanout
from fanout_apps.fanouts.queries import feed
from fanout_apps.fanouts.queries.lookups import find_fanout
from fanout_apps.fanouts.queries.results import ended_records
from fanout_apps.fanouts.queries.status import counts
from fanout_apps.fanouts.statements import SQL
from fanout_apps.tenants.callers import Caller
from fanout_platform.contracts.jobs import JobRecords, ReadJobRequest
from fanout_platform.data.payloads import MB

PAGE_RECORDS, PAGE_BYTES = 1000, 2 * MB


def read(caller: Caller, request: ReadJobRequest) -> JobRecords | Watch[JobRecords]:
    def has_news(page: JobRecords) -> bool:
        moved = request.ended not in (None, page.ended_children)
        return bool(page.records) or page.more or moved or page.is_over

    next_page = (
        partial(feed.committing, _as_they_ended, request)
        if request.start is None
        else partial(_in_order, request.fanout_id, request.start)
    )
    uuid = ids.parse_fanout_id(request.fanout_id)
    return now_or_later(Watch(uuid, request.wait_seconds, next_page, has_news, by_child=True))


def job_progress(job: Fanout) -> dict[str, Any]:
    """The fields of `JobProgress`."""
    return counts(job) | {
        "cancelled_children": job.cancelled,
        "cost_usd": float(job.cost_usd),
        "closed": job.open_until is None,
        "stopped": job.stopped_by,
    }


def _as_they_ended(request: ReadJobRequest) -> JobRecords:
    stretch = feed.read_feed(request.fanout_id, request.since, PAGE_RECORDS)
    job, entries, since, more = stretch.within(PAGE_BYTES, request.fanout_id)
    found = ended_records([each.id for each in entries])
    records = [found[each.id] for each in entries if each.id in found]
    return JobRecords(**job_progress(job), records=records, next_since=since, more=more)


def _in_order(fanout_id: str, start: int) -> JobRecords:
    job = find_fanout(fanout_id)
    span = job.span(start, min(PAGE_RECORDS, job.total - start))
    sizes = SQL.column("ended_in_order", int, **span)
    found = ended_records(
        keys := [span["first"] + n for n in range(feed.fitting(sizes, PAGE_BYTES))]
    )
    records = [found[key] for key in keys] if len(found) == len(keys) else []
    read_all = start + len(records) >= job.total
    more = len(records) < len(sizes) or len(sizes) == PAGE_RECORDS or bool(job.ended_at)
    return JobRecords(**job_progress(job), records=records, more=more and not read_all)
