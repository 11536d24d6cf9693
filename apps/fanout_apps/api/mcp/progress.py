"""Telling a host how a wait is going. The host shows it to the user, and not to the model."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from itertools import count
from typing import Any

from fanout_platform.contracts.base import Operation, Request
from fanout_platform.contracts.fanouts import (
    AGGREGATE,
    DISPATCH,
    STATUS,
    AggregateRequest,
    Status,
    StatusRequest,
)
from fanout_platform.errors import FanoutError

Call = Callable[[Operation[Any], Request], Awaitable[Any]]
Report = Callable[[float, float, str], Awaitable[None]]

REPORT_SECONDS = 2


async def call_with_progress(
    call: Call, operation: Operation[Any], request: Any, report: Report
) -> Any:
    if operation is DISPATCH:  # in two steps, because the reports need the fan-out's id
        started = await call(DISPATCH, request.model_copy(update={"wait_seconds": 0}))
        if started.finished:
            return started
        waiting = {"wait_seconds": request.wait_seconds, "max_bytes": request.max_bytes}
        operation, request = AGGREGATE, AggregateRequest(fanout_id=started.fanout_id, **waiting)
    reporting = asyncio.create_task(_keep_reporting(call, request, report))
    try:
        return await call(operation, request)
    finally:
        reporting.cancel()


async def _keep_reporting(call: Call, request: Any, report: Report) -> None:
    """The figure is the seconds waited, since it must rise with every report."""
    for waited in count(REPORT_SECONDS, REPORT_SECONDS):
        await asyncio.sleep(REPORT_SECONDS)
        with suppress(FanoutError):  # the wait itself reports an outage
            total = max(waited, request.wait_seconds)
            await report(waited, total, await _describe(call, getattr(request, "fanout_id", None)))


async def _describe(call: Call, fanout_id: str | None) -> str:
    if fanout_id is None:
        return "Still running"
    return how_far(await call(STATUS, StatusRequest(fanout_id=fanout_id)))


def how_far(now: Status) -> str:
    ended = now.completed_children + now.failed_children + now.cancelled_children
    return f"{ended:,} of {now.total_children:,} children have ended"
