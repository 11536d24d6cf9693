"""Commands that wait. They exit 0 only if everything succeeded."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import typer

from fanout_platform.cli.connecting import Tenant, be_patient, connect
from fanout_platform.cli.output import remark
from fanout_platform.cli.progress import Bar

if TYPE_CHECKING:
    from fanout_platform import Client
    from fanout_platform.contracts.base import Operation, Request

NOT_ALL_SUCCEEDED = 1
POLL_SECONDS = 0.5
STALL_SECONDS = 3
NEEDS_A_PERSON = {"no_worker", "paused", "awaiting_approval", "lease_expired"}


def wait(fanout_id: str, tenant: Tenant = None) -> None:
    """Wait for a fan-out to end, and print its aggregate."""
    from fanout_platform.contracts.fanouts import AGGREGATE

    request = AGGREGATE.request.parse({"fanout_id": fanout_id})
    with connect(tenant) as client:
        call_and_wait(client, AGGREGATE, request, to_the_end=True)


def call_and_wait(
    client: "Client", operation: "Operation[Any]", request: "Request", *, to_the_end: bool
) -> None:
    from fanout_platform.cli.views import show_reply
    from fanout_platform.contracts.fanouts import AGGREGATE, DISPATCH

    deadline = time.monotonic() + (math.inf if to_the_end else vars(request)["wait_seconds"])
    # The first answer comes at once, so that Ctrl-C always has an id to print.
    request = request.model_copy(update={"wait_seconds": 0})
    reply = client.call(operation, request)
    be_patient(client)
    if operation is DISPATCH:
        operation, request = AGGREGATE, AGGREGATE.request.parse({"fanout_id": reply.fanout_id})
    if not reply.finished:
        with (
            detaching(f"{reply.fanout_id} goes on. To follow it: fanout wait {reply.fanout_id}"),
            Bar(reply.total_children) as bar,
        ):
            follow(client, reply.fanout_id, bar, deadline)
        reply = client.call(operation, request)
    show_reply(client, operation, request, reply)
    exit_by(reply.status)


def follow(client: "Client", fanout_id: str, bar: Bar, deadline: float = math.inf) -> None:
    """Move the bar until the fan-out ends, and say so if it is stuck for want of a person."""
    moved_at, told = time.monotonic(), set[str]()
    while True:
        seconds = max(0, min(POLL_SECONDS, deadline - time.monotonic()))
        status = client.status(fanout_id, wait_seconds=seconds)
        if bar.count(status):
            moved_at = time.monotonic()
        if status.finished or time.monotonic() >= deadline:
            return
        if time.monotonic() - moved_at > STALL_SECONDS:
            moved_at = time.monotonic()
            for reason in client.explain(fanout_id).reasons:
                if reason.code in NEEDS_A_PERSON and reason.detail not in told:
                    told.add(reason.detail)
                    remark(f"{reason.detail} {reason.remedy}")


@contextmanager
def detaching(what_next: str) -> Iterator[None]:
    """Whatever ends the wait, Ctrl-C included, the work goes on and its id must not be lost."""
    try:
        yield
    except BaseException:
        remark(f"Detached. {what_next}")
        raise


def exit_by(status: str) -> None:
    if status != "completed":
        raise typer.Exit(NOT_ALL_SUCCEEDED)
