"""Following work until it ends. A command that waits exits 0 only if everything succeeded."""

import math
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, Self

import typer

from fanout_platform.cli.connecting import retry_for_longer
from fanout_platform.cli.output import remark, style
from fanout_platform.contracts import executions
from fanout_platform.contracts.base import Operation, Request
from fanout_platform.contracts.fanouts import AGGREGATE, DISPATCH, Status
from fanout_platform.errors import FanoutError

if TYPE_CHECKING:
    from rich.progress import Progress

    from fanout_platform import Client
    from fanout_platform.contracts.jobs import JobProgress

NOT_ALL_SUCCEEDED = 1
POLL_SECONDS = 0.5
STALL_SECONDS = 3
FIRST_LOG_SECONDS, LOG_SECONDS = 2, 10
EXCERPT_FIELDS = ("path", "offset", "maxBytes")
NEEDS_A_PERSON = {
    "no_worker",
    "paused",
    "awaiting_approval",
    "awaiting_signal",
    "lease_expired",
    "delayed",
}


class ProgressBar:
    """How many of `total` children have ended."""

    def __init__(self, total: int) -> None:
        self.total = total
        self.ended = 0
        self._moved_at = time.monotonic()
        self._log_at = time.monotonic() + FIRST_LOG_SECONDS
        self._display = _display(total) if sys.stderr.isatty() else None

    def __enter__(self) -> Self:
        if self._display:
            self._display.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._display:
            self._display.stop()

    def count(self, status: "Status | JobProgress") -> None:
        failed = status.failed_children
        if (ended := status.completed_children + failed + status.cancelled_children) != self.ended:
            self.ended, self._moved_at = ended, time.monotonic()
        self._draw(f", {failed:,} failed" if failed else "")

    def has_stalled(self) -> bool:
        """True once in every `STALL_SECONDS` during which no child has ended."""
        if is_stalled := time.monotonic() - self._moved_at > STALL_SECONDS:
            self._moved_at = time.monotonic()
        return is_stalled

    def _draw(self, failures: str) -> None:
        words = f"{self.ended:,} of {self.total:,} ended{failures}"
        if self._display:
            self._display.update(self._display.task_ids[0], completed=self.ended, description=words)
        elif time.monotonic() > self._log_at and not style.as_json:
            self._log_at = time.monotonic() + LOG_SECONDS
            remark(words)


def _display(total: int) -> "Progress":
    from rich.console import Console
    from rich.progress import BarColumn, Progress, SpinnerColumn, TimeElapsedColumn

    columns = SpinnerColumn(), BarColumn(), "{task.description}", TimeElapsedColumn()
    display = Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=sys.stdout.isatty()
    )
    display.add_task(f"0 of {total:,} ended", total=total)
    return display


def call_and_wait(
    client: "Client", operation: Operation[Any], request: Request, *, to_the_end: bool
) -> None:
    from fanout_platform.cli.views import show_reply

    deadline = time.monotonic() + (math.inf if to_the_end else vars(request)["wait_seconds"])
    # The first answer comes at once, so that Ctrl-C always has an id to print.
    request = request.model_copy(update={"wait_seconds": 0})
    reply = client.call(operation, request)
    retry_for_longer(client)
    excerpt = {name: value for name, value in request.wire().items() if name in EXCERPT_FIELDS}
    if isinstance(reply, executions.Execution):
        operation, reply = executions.GET, _follow_execution(client, reply, deadline, excerpt)
    elif operation is DISPATCH:
        operation = AGGREGATE
        request = AGGREGATE.request.parse({"fanoutId": reply.fanout_id} | excerpt)
    if operation is not executions.GET and not reply.finished:
        with detaching(reply.fanout_id), ProgressBar(reply.total_children) as bar:
            follow(client, reply.fanout_id, bar, deadline)
        reply = client.call(operation, request)
    show_reply(client, operation, request, reply)
    exit_by(reply.status)


def follow(client: "Client", fanout_id: str, bar: ProgressBar, deadline: float = math.inf) -> None:
    """Move the bar until the fan-out ends, and report whatever only a person can unblock."""
    told = set[str]()
    while True:
        seconds = max(0, min(POLL_SECONDS, deadline - time.monotonic()))
        status = client.status(fanout_id, wait_seconds=seconds)
        bar.count(status)
        if status.finished or time.monotonic() >= deadline:
            return
        if bar.has_stalled():
            say_what_needs_a_person(client, fanout_id, told)


def _follow_execution(
    client: "Client", reply: executions.Execution, deadline: float, excerpt: dict[str, Any]
) -> executions.Execution:
    """With a deadline this stops at an approval, as the API does. Without one it waits on."""
    key, told = reply.execution_id, set[str]()
    with detaching(key):
        while not reply.finished and (left := deadline - time.monotonic()) > 0:
            if reply.approval_id and deadline < math.inf:
                break
            if reply.approval_id:  # `get` would return at once
                client.status(key, wait_seconds=STALL_SECONDS)
            reply = client.executions.get(key, wait_seconds=min(left, STALL_SECONDS), **excerpt)
            say_what_needs_a_person(client, key, told)
    return reply


def say_what_needs_a_person(client: "Client", public_id: str, told: set[str]) -> None:
    for reason in client.explain(public_id).reasons:
        if reason.code in NEEDS_A_PERSON and reason.detail not in told:
            told.add(reason.detail)
            remark(f"{reason.detail} {reason.remedy}")


@contextmanager
def repeating(look: Callable[[], None], seconds: float) -> Iterator[None]:
    """Call `look` on a thread while the block runs. An outage is left for the block to report."""
    over = threading.Event()

    def repeat() -> None:
        while not over.wait(seconds):
            with suppress(FanoutError):
                look()

    threading.Thread(target=repeat, daemon=True).start()
    try:
        yield
    finally:
        over.set()


@contextmanager
def detaching(public_id: str) -> Iterator[None]:
    """Whatever ends the wait, Ctrl-C included, the work goes on and its id must not be lost."""
    try:
        yield
    except BaseException:
        remark(f"Detached. {public_id} goes on. To follow it: fanout wait {public_id}")
        raise


def exit_by(status: str) -> None:
    if status != "completed":
        raise typer.Exit(NOT_ALL_SUCCEEDED)
