"""Whole records of runs: one, a part of one, or all of a fan-out's as a stream."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from fanout_apps.fanouts import ids
from fanout_apps.fanouts.later import Pages
from fanout_apps.fanouts.lookups import find_fanout
from fanout_apps.fanouts.models import Fanout
from fanout_apps.fanouts.packing import unpack
from fanout_apps.fanouts.statements import SQL
from fanout_apps.tenants.callers import Caller
from fanout_platform import payloads
from fanout_platform.contracts.fanouts import FanoutRequest
from fanout_platform.contracts.runs import Result, ResultRequest
from fanout_platform.errors import not_found
from fanout_platform.excerpts import excerpt


def result(caller: Caller, request: ResultRequest) -> Result:
    key, secret = ids.parse_run_id(request.run_id) or (0, 0)
    rows = SQL.run("records", tenant=caller.tenant_id, first=key, last=key)
    if not rows or rows[0].secret != secret:
        raise not_found("run", request.run_id)
    [row] = rows
    shown = excerpt(row.output and unpack(row.output), request)
    if request.include_input:
        shown["input"] = payloads.loads(row.input)
    return _record(row, **shown)


def results(caller: Caller, request: FanoutRequest) -> Pages[Result]:
    return _first_page(find_fanout(request.fanout_id))


def each_result(fanout: Fanout) -> Iterator[Result]:
    page: Pages[Result] | None = _first_page(fanout)
    while page:
        yield from page.replies
        page = page.rest() if page.rest else None


def _first_page(fanout: Fanout) -> Pages[Result]:
    first = ids.first_run_key(fanout.id)
    return _page(fanout.tenant_id, first, first + fanout.total - 1)


def _page(tenant_id: int, first: int, last: int) -> Pages[Result]:
    rows = SQL.run("records", tenant=tenant_id, first=first, last=last)
    records = [_record(row, input=payloads.loads(row.input), output=_output(row)) for row in rows]
    more = rows and rows[-1].id < last
    rest = partial(_page, tenant_id, rows[-1].id + 1, last) if more else None
    return Pages(records, rest, total=last - first + 1)


def _output(row: Any) -> Any:
    return row.output and payloads.loads(unpack(row.output))


def _record(row: Any, **shown: Any) -> Result:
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
