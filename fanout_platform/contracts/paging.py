"""In Python, a paged reply covers every page unless the caller asks for one."""

from collections.abc import Generator
from typing import Any, TypeVar

from fanout_platform.contracts.base import Operation, R, Request
from fanout_platform.contracts.fanouts import (
    AGGREGATE,
    DISPATCH,
    LARGEST_PAGE,
    WIDEST,
    AggregateRequest,
)
from fanout_platform.contracts.insight import EVENTS, TREE
from fanout_platform.contracts.runs import SIBLINGS

T = TypeVar("T")

# A generator that yields calls and is sent their replies, so blocking and async code can share it.
Flow = Generator[tuple[Operation[Any], Request], Any, R]

PAGED_FIELD = {
    DISPATCH.name: "children",
    AGGREGATE.name: "children",
    SIBLINGS.name: "siblings",
    TREE.name: "fanouts",
    EVENTS.name: "events",
}


def every_page(operation: Operation[R], request: Request) -> Flow[R]:
    reply = page = yield operation, request
    field = PAGED_FIELD.get(operation.name)
    one_page = any(
        getattr(request, name) is not None
        for name in request.model_fields_set & {"cursor", "limit", "max_bytes"}
    )
    if operation is AGGREGATE and reply.total_children > WIDEST:  # a job's children may not fit
        one_page = one_page or not (vars(request)["status"] or vars(request)["since"])
    while field and not one_page and page.next_cursor:
        onward = {"cursor": page.next_cursor, "limit": LARGEST_PAGE}
        if operation.name == DISPATCH.name:
            rest = AggregateRequest(fanout_id=reply.fanout_id)
            page = yield AGGREGATE, rest.model_copy(update=onward)
        else:
            page = yield operation, request.model_copy(update=onward)
        if field not in page.model_fields_set:  # a retry reopened it between two pages
            return page  # type: ignore[no-any-return]
        getattr(reply, field).extend(getattr(page, field))
        reply.next_cursor = page.next_cursor
        if "next_since" in page.model_fields_set:
            reply.next_since = page.next_since
    return reply  # type: ignore[no-any-return]


def drive(flow: Generator[tuple[Any, ...], Any, T], call: Any) -> T:
    """Answer a flow's calls with the blocking function `call`."""
    reply = None
    try:
        while True:
            reply = call(*flow.send(reply))
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]


async def adrive(flow: Generator[tuple[Any, ...], Any, T], call: Any) -> T:
    reply = None
    try:
        while True:
            reply = await call(*flow.send(reply))
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]
