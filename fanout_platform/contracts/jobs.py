"""Jobs: fan-outs of any length, which stay open while their caller appends inputs."""

from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator
from typing import Any, Literal

from pydantic import Field

from fanout_platform.contracts.base import Operation, Role, Text
from fanout_platform.contracts.fanouts import (
    START,
    Counts,
    FanoutRequest,
    Since,
    StatusRequest,
    WorkOptions,
)
from fanout_platform.contracts.runs import Result
from fanout_platform.data import payloads
from fanout_platform.errors import Conflict, FanoutError
from fanout_platform.sdk.replays import compare

LONGEST_JOB = 10**9  # its counters, and the window that is their sum, have 31 bits
MOST_INPUTS = 1000  # in one append
MOST_AHEAD = 5000  # unfinished runs of one job, unless the tenant's width is more
HEARTBEAT_SECONDS = 15
SILENCE_SECONDS = 600  # after this long without an append, a job waits for no more
MOST_MERGED = 10_000

Stop = Literal["stop_after", "cancelled", "timed_out", "budget_exceeded"]


class OpenJobRequest(WorkOptions):
    capability_name: Text


class AppendRequest(FanoutRequest):
    inputs: list[Any] = Field(max_length=MOST_INPUTS)
    start: int = Field(ge=0, le=LONGEST_JOB, description="The index of the first of these inputs.")
    last: bool = Field(False, description="No input follows these.")


class ReadJobRequest(StatusRequest):
    since: Since = Field(START, description="start, then the last nextSince.")
    start: int | None = Field(
        None,
        ge=0,
        le=LONGEST_JOB,
        description="In place of since: give records in the inputs' order, from this index.",
    )
    ended: int | None = Field(
        None, ge=0, description="Stop waiting once the number of ended children is not this."
    )


class JobProgress(Counts):
    cancelled_children: int
    cost_usd: float
    closed: bool = Field(description="It has had its last input.")
    stopped: Stop | None = Field(description="Why it takes no new input.")

    @property
    def ended_children(self) -> int:
        return self.completed_children + self.failed_children + self.cancelled_children

    @property
    def is_over(self) -> bool:
        """A job that only gave up waiting for its caller goes on at the next append."""
        return self.finished and (self.closed or self.stopped is not None)


class Appended(JobProgress):
    accepted: int = Field(description="How many of the inputs it has. Send the rest again.")
    most_ahead: int = Field(description="How many unfinished children it may have.")


class JobRecords(JobProgress):
    records: list[Result]
    next_since: str | None = Field(None, description="Unless start was given.")
    more: bool = Field(description="Whether more records can be read at once.")


def source_of(iterable: Iterable[Any] | AsyncIterable[Any]) -> Iterator[Any] | AsyncIterator[Any]:
    if isinstance(iterable, str | bytes | dict):  # which would give its letters or its keys
        raise FanoutError(
            "invalid_request", "inputs: give an iterable. Put [ ] around a single input."
        )
    return aiter(iterable) if isinstance(iterable, AsyncIterable) else iter(iterable)


def check_same_input(index: int, stored: str, given: str) -> None:
    """Both are JSON text."""
    if stored != given and (
        difference := compare(f"tasks[{index}].input", *map(payloads.loads, (stored, given)))
    ):
        raise input_mismatch(difference)


def other_length(had: int, has: int | None = None) -> Conflict:
    now = "more" if has is None else f"{has:,}"
    return input_mismatch(f"there were {had:,}, and now there are {now}")


def input_mismatch(difference: str) -> Conflict:
    return Conflict(
        "input_mismatch",
        f"The job with this idempotency key was sent other inputs: {difference}. To resume it, "
        "give the same inputs in the same order. Use a new key for new work.",
    )


OPEN = Operation(
    name="agent.job.open",
    command="jobs open",
    verb="POST",
    path="/v1/jobs",
    description=(
        "Start a fan-out of any length, with no inputs yet. Its options hold for all that is "
        "appended. In Python, imap does all of this."
    ),
    request=OpenJobRequest,
    reply=Appended,
    role=Role.DISPATCHER,
    also_positional=("capability_name",),
    status=201,
    on_mcp=False,
)
APPEND = Operation(
    name="agent.job.append",
    command="jobs append",
    verb="POST",
    path="/v1/jobs/{fanout_id}/inputs",
    description=(
        "Add inputs to a job. Those that it has already must be the same, and do not run again. "
        "It takes as many as it has room for, up to the first that is invalid."
    ),
    request=AppendRequest,
    reply=Appended,
    role=Role.DISPATCHER,
    also_positional=("inputs",),
    on_mcp=False,
)
READ = Operation(
    name="agent.job.read",
    command="jobs read",
    verb="GET",
    path="/v1/jobs/{fanout_id}/records",
    description="Get a job's next whole records, as they ended or in the order of their inputs.",
    request=ReadJobRequest,
    reply=JobRecords,
    on_mcp=False,
)

OPERATIONS = (OPEN, APPEND, READ)
