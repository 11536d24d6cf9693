"""Whole records of runs: one, a part of one, or all of a fan-out's as a stream."""

from collections.abc import Iterator
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple
from uuid import UUID

from fanout_apps.fanouts import answers, ids
from fanout_apps.fanouts.answers import Heavy, HeavyRead, Pages, Watch
from fanout_apps.fanouts.models import Fanout
from fanout_apps.fanouts.models.fields import unpack
from fanout_apps.fanouts.queries.lookups import find_fanout
from fanout_apps.fanouts.statements import SQL
from fanout_apps.tenants.callers import Caller
from fanout_apps.tenants.scope import current_tenant_id
from fanout_platform.contracts.excerpts import excerpt
from fanout_platform.contracts.fanouts import UNFINISHED, RunStatus
from fanout_platform.contracts.runs import Excerpt, Result, ResultRequest, ResultsRequest
from fanout_platform.data import payloads
from fanout_platform.errors import not_found

HEAVY_BYTES = payloads.MB
VERBATIM_FROM = 16 * payloads.KB  # a shorter text is encoded faster with the rest of its reply


class RunRow(NamedTuple):
    id: int
    secret: int
    capability: str
    fanout_uuid: UUID
    fanout_total: int
    label: str | None
    status: RunStatus
    error: str | None
    attempts: int
    cost_usd: float
    started_at: datetime | None
    completed_at: datetime | None
    cached: bool
    input: str
    withheld: bool | None  # whether the output was too large to read here
    output: bytes | None


def result(caller: Caller, request: ResultRequest) -> Result | Watch[Result]:
    return answers.now_or_later(Watch(None, 0, partial(_result, caller.tenant_id, request)))


def results(caller: Caller, request: ResultsRequest) -> Pages[Result]:
    """Outside the gateway, records that are found at once spare the fan-out's lookup."""
    uuid = None if answers.is_serving() else ids.parse_fanout_id(request.fanout_id)
    if uuid and (page := _page(caller.tenant_id, uuid, request.start)).replies:
        return page
    return _pages(find_fanout(request.fanout_id), request.start)


def each_result(fanout: Fanout) -> Iterator[Result]:
    page = _pages(fanout, 0)
    while page.rest:
        page = page.rest()
        yield from page.replies


def ended_records(keys: list[int]) -> dict[int, Result]:
    """A run that a retry has just reopened is left out, and comes when it ends again."""
    rows = _rows("records_by_key", current_tenant_id(), keys=keys) if keys else []
    return {row.id: _whole_record(row) for row in rows if row.status not in UNFINISHED}


def shown_output(stored: str | None, wanted: Excerpt) -> dict[str, Any]:
    """A reply's fields for the part of an output that is wanted."""
    if stored and len(stored) > HEAVY_BYTES:
        answers.defer_heavy_read(Heavy.OUTPUT)
    return excerpt(stored, wanted, _payload)


def _result(tenant_id: int, request: ResultRequest) -> Result:
    key, secret = ids.parse_run_id(request.run_id) or (0, 0)
    rows = _rows("records_by_key", tenant_id, keys=[key])
    if not rows or rows[0].secret != secret:
        raise not_found("run", request.run_id)
    [row] = rows
    shown = shown_output(unpack(row.output) if row.output else None, request)
    if request.include_input:
        shown["input"] = _payload(row.input)
    return _record(row, **shown)


def _pages(fanout: Fanout, start: int) -> Pages[Result]:
    """The first page is empty, so that whoever keeps it keeps no payload."""
    total = max(fanout.total - start, 0)
    return Pages([], partial(_page, fanout.tenant_id, fanout.uuid, start) if total else None, total)


def _page(tenant_id: int, fanout: UUID, start: int) -> Pages[Result]:
    if not (rows := sorted(_rows("records", tenant_id, fanout=fanout, start=start))):
        return Pages([], None, 0)
    end, total = ids.index_of(rows[-1].id) + 1, rows[0].fanout_total
    rest = partial(_page, tenant_id, fanout, end) if end < total else None
    return Pages([_whole_record(row) for row in rows], rest, total - start)


def _rows(statement: str, tenant_id: int, **which: Any) -> list[RunRow]:
    largest = HEAVY_BYTES if answers.is_on_shared_thread() else None
    rows = SQL.rows(statement, RunRow, tenant=tenant_id, largest=largest, **which)
    if any(row.withheld for row in rows):
        raise HeavyRead(Heavy.OUTPUT)
    return rows


def _whole_record(row: RunRow) -> Result:
    output = row.output and _payload(unpack(row.output))
    return _record(row, input=_payload(row.input), output=output)


def _payload(stored: str) -> Any:
    """Parsed, a large one could take twenty times the memory and hold up every other thread."""
    if len(stored) >= VERBATIM_FROM and answers.is_serving():
        return payloads.Verbatim(stored)
    return payloads.loads(stored)


def _record(row: RunRow, **shown: Any) -> Result:
    if row.cached:
        shown["cached"] = True
    return Result(
        run_id=ids.run_id(row.id, row.secret),
        fanout_id=ids.fanout_id(row.fanout_uuid),
        index=ids.index_of(row.id),
        label=row.label,
        capability_name=row.capability,
        status=row.status,
        error_reason=row.error,
        attempts=row.attempts,
        cost_usd=row.cost_usd,
        started_at=row.started_at,
        completed_at=row.completed_at,
        **shown,
    )
