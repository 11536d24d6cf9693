"""The compact views of a fan-out's children that callers get in place of payloads."""

import math
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Any, NamedTuple
from uuid import UUID

from fanout_apps.fanouts import ids
from fanout_apps.fanouts.answers import Watch, now_or_later, when_ended
from fanout_apps.fanouts.models import Fanout
from fanout_apps.fanouts.queries import feed
from fanout_apps.fanouts.queries.failures import failed_below
from fanout_apps.fanouts.queries.lookups import (
    cursor_number,
    fanouts_by_key,
    find_fanout,
    find_run_key,
)
from fanout_apps.fanouts.queries.merges import loaded, merge_of
from fanout_apps.fanouts.queries.status import counts, savings
from fanout_apps.fanouts.statements import SQL
from fanout_apps.tenants.callers import Caller
from fanout_apps.tenants.scope import current_tenant_id
from fanout_platform.contracts.excerpts import INCLUDED_OUTPUT_BYTES, fit, included
from fanout_platform.contracts.fanouts import (
    FIRST_RECHECK_MS,
    PAGE_SIZE,
    UNFINISHED,
    Aggregate,
    AggregateRequest,
    Child,
    RunStatus,
)
from fanout_platform.contracts.runs import Sibling, Siblings, SiblingsRequest
from fanout_platform.contracts.watching import since_at
from fanout_platform.data.merging import merge
from fanout_platform.data.payloads import KB

SOONEST_RECHECK_MS, LATEST_RECHECK_MS = 500, 60_000
FEW_PENDING = 50_000
SMALL_BYTES = 32 * KB  # of a fan-out's outputs together


class ChildRow(NamedTuple):
    id: int
    secret: int
    capability: str
    status: RunStatus
    summary: str | None
    attempts: int
    output_bytes: int | None
    label: str | None
    delegated_to: UUID | None
    cached: bool
    output: bytes | None  # only its start, and only if an excerpt was asked for
    whole_output: bytes | None  # as stored, and only for a merge


class Pace(NamedTuple):
    median_seconds: float | None
    running: int


def aggregate(caller: Caller, request: AggregateRequest) -> Aggregate | Watch[Aggregate]:
    if not request.since:
        return when_ended(request.fanout_id, request.wait_seconds, partial(read_aggregate, request))

    def read() -> Aggregate:
        """The next read need not look again at children that had another status."""
        nonlocal request
        reply = read_aggregate(request)
        if not reply.children:
            request = request.model_copy(update={"since": reply.next_since, "cursor": None})
        return reply

    def has_news(reply: Aggregate) -> bool:
        return reply.finished or bool(reply.children)

    uuid = ids.parse_fanout_id(request.fanout_id)
    return now_or_later(Watch(uuid, request.wait_seconds, read, has_news, by_child=True))


def read_aggregate(request: AggregateRequest) -> Aggregate:
    if request.since:
        return feed.committing(_read_since, request, request.cursor or request.since)
    fanout = find_fanout(request.fanout_id)
    if not (fanout.ended_at or request.status):
        return Aggregate(**counts(fanout), recheck_after_ms=_recheck_after_ms(fanout))
    size = INCLUDED_OUTPUT_BYTES if request.include_outputs else 0
    if status := request.status:
        keys = keys_in_status(fanout, status, cursor_number(request.cursor), request.limit + 1)
        rows = [row for row in _by_key(keys[: request.limit], size) if row.status == status]
        next_cursor = str(ids.index_of(keys[-1])) if len(keys) > request.limit else None
    else:
        rows, next_cursor = _read_children(
            fanout.id, request.cursor, request.limit, excerpt_bytes=size
        )
    return _page(fanout, request, rows, next_cursor)


def read_small(asked: Sequence[tuple[int, AggregateRequest]]) -> list[Aggregate | None]:
    """The aggregates of many fan-outs, by their keys, in two statements.

    It gives None for each that would take more, which is then left to `read_aggregate`.
    """
    if not asked:
        return []
    small = {
        each.id: each
        for each in fanouts_by_key([key for key, _ in asked])
        if each.ended_at and each.descendants == each.total <= PAGE_SIZE
    }
    include_outputs = any(request.include_outputs for _, request in asked)
    children = defaultdict(list)
    for row in SQL.rows(
        "children_to_merge",
        ChildRow,
        fanouts=list(small),
        most_bytes=SMALL_BYTES,
        whole=True,
        excerpt_bytes=INCLUDED_OUTPUT_BYTES if include_outputs else 0,
    ):
        children[ids.fanout_key_of(row.id)].append(row)

    def read(key: int, request: AggregateRequest) -> Aggregate | None:
        rows = sorted(children[key])
        is_whole = not (request.status or request.since or request.cursor or request.max_bytes)
        if not (is_whole and 0 < len(rows) <= request.limit):
            return None
        merged = merge(loaded((row.id, row.secret, row.whole_output) for row in rows))
        return _page(small[key], request, rows, None, merged)

    return [read(*each) for each in asked]


def _page(
    fanout: Fanout,
    request: AggregateRequest,
    rows: list[ChildRow],
    next_cursor: str | None,
    merged: dict[str, Any] | None = None,
) -> Aggregate:
    page = Aggregate(
        **counts(fanout),
        **_outcome(fanout, request, merged),
        cancelled_children=fanout.cancelled,
        next_cursor=next_cursor,
        children=[_child(row, request.include_outputs) for row in rows],
    )
    if request.max_bytes:
        fit(page, request.max_bytes, [_cursor_at(row) for row in rows])
    return page


def _read_since(request: AggregateRequest, since: str) -> Aggregate:
    stretch = feed.read_feed(request.fanout_id, since, request.limit, request.status)
    ended = ended_children(stretch.entries, include_outputs=request.include_outputs)
    page = Aggregate(
        **feed.followed_counts(stretch.fanout, feed.followed(stretch.fanout)),
        **_outcome(stretch.fanout, request),
        next_cursor=stretch.since if stretch.more else None,
        next_since=stretch.since,
        children=[child for _, child in ended],
    )
    if request.max_bytes:
        before = [since_at(position - 1, request.fanout_id) for position, _ in ended]
        fit(page, request.max_bytes, before)
    return page


def _outcome(
    fanout: Fanout, request: AggregateRequest, merged: dict[str, Any] | None = None
) -> dict[str, Any]:
    """The fields that say how it ended, or else when to ask again."""
    if not fanout.ended_at:
        return {"recheck_after_ms": _recheck_after_ms(fanout)}
    fields = (merged or merge_of(fanout)) | {"cost_usd": float(fanout.cost_usd)} | savings(fanout)
    if not request.include_merged:
        fields |= {"aggregated_data": None, "aggregated_data_truncated": False}
    if below := failed_below(fanout):
        fields["failed_below"] = below
    return fields


def ended_children(
    entries: list[feed.Entry], *, include_outputs: bool = False
) -> list[tuple[int, Child]]:
    """With their positions. One that a retry has just reopened comes when it ends again."""
    found = children_by_key([each.id for each in entries], include_outputs=include_outputs)
    ended = []
    for entry in entries:
        if (child := found.get(entry.id)) and child.status not in UNFINISHED:
            if entry.stage:
                child.stage = entry.stage
            ended.append((entry.position, child))
    return ended


def children_by_key(keys: list[int], *, include_outputs: bool = False) -> dict[int, Child]:
    if not keys:
        return {}
    rows = _by_key(keys, INCLUDED_OUTPUT_BYTES if include_outputs else 0)
    return {
        row.id: Child(**_child(row, include_outputs), index=ids.index_of(row.id)) for row in rows
    }


def _by_key(keys: list[int], excerpt_bytes: int) -> list[ChildRow]:
    tenant = current_tenant_id()
    return SQL.rows(
        "children_by_key",
        ChildRow,
        tenant=tenant,
        keys=keys,
        excerpt_bytes=excerpt_bytes,
        whole=False,
    )


def keys_in_status(fanout: Fanout, status: str, start: int, limit: int) -> list[int]:
    """Those of its children from the index `start` on."""
    first, last = fanout.run_keys
    return SQL.column(
        "keys_in_status",
        int,
        fanout=fanout.id,
        status=status,
        first=first + start,
        last=last,
        are_few=fanout.total - fanout.ended <= FEW_PENDING,
        limit=limit,
    )


def _child(row: ChildRow, include_output: bool) -> dict[str, Any]:
    """The fields of a `Child`. pydantic builds a whole page of them faster than one by one."""
    child: dict[str, Any] = {
        "runId": ids.run_id(row.id, row.secret),
        "capabilityName": row.capability,
        "status": row.status,
        "summary": row.summary,
        "outputBytes": row.output_bytes or 0,
        "errorReason": row.summary if row.status in ("failed", "cancelled") else None,
    }
    if row.label is not None:
        child["label"] = row.label
    if row.delegated_to:
        child["delegatedFanoutId"] = ids.fanout_id(row.delegated_to)
    if row.cached:
        child["cached"] = True
    if include_output:
        start = row.output.decode(errors="ignore") if row.output else None
        child |= included(start, row.output_bytes or 0)
    return child


def _recheck_after_ms(fanout: Fanout) -> int:
    """The time left, if the rest take as long as the median and run as many at once as now."""
    if fanout.start_at and fanout.is_delayed:
        left = (fanout.start_at - datetime.now(UTC)).total_seconds() * 1000
        return min(round(left) + SOONEST_RECHECK_MS, LATEST_RECHECK_MS)
    if not fanout.completed + fanout.failed:
        return FIRST_RECHECK_MS
    first, last = fanout.run_keys
    [pace] = SQL.rows("pace", Pace, first=first, last=last)
    rounds = math.ceil((fanout.total - fanout.ended) / max(pace.running, 1))
    estimate = round(rounds * (pace.median_seconds or 0) * 1000)
    return min(max(estimate, SOONEST_RECHECK_MS), LATEST_RECHECK_MS)


def siblings(caller: Caller, request: SiblingsRequest) -> Siblings:
    key = find_run_key(request.run_id)
    rows, next_cursor = _read_children(
        ids.fanout_key_of(key), request.cursor, request.limit, skip=key
    )
    return Siblings(
        siblings=[
            Sibling(
                run_id=ids.run_id(row.id, row.secret),
                capability_name=row.capability,
                status=row.status,
                summary=row.summary,
                attempts=row.attempts,
            )
            for row in rows
        ],
        next_cursor=next_cursor,
    )


def _read_children(
    fanout_key: int,
    cursor: str | None,
    limit: int,
    *,
    skip: int = 0,
    excerpt_bytes: int = 0,
) -> tuple[list[ChildRow], str | None]:
    """Up to `limit` rows, and the cursor of the next page if there is one."""
    first, last = ids.run_keys(fanout_key)
    rows = SQL.rows(
        "children",
        ChildRow,
        tenant=current_tenant_id(),
        first=first + cursor_number(cursor),
        last=last,
        skip=skip,
        excerpt_bytes=excerpt_bytes,
        whole=False,
        limit=limit + 1,
    )
    return rows[:limit], _cursor_at(rows[limit]) if len(rows) > limit else None


def _cursor_at(row: ChildRow) -> str:
    return str(ids.index_of(row.id))
