"""Starting fan-outs and reading their outcome."""

from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from fanout_platform.contracts.base import (
    Count,
    Cursor,
    Listing,
    Operation,
    Reply,
    Request,
    Role,
    Text,
    WaitSeconds,
)
from fanout_platform.contracts.scheduling import (
    DelaySeconds,
    Priority,
    Scheduling,
    StartAt,
    StopAfter,
    check_one_start,
)
from fanout_platform.errors import LimitExceeded

RunStatus = Literal["pending", "running", "waiting", "completed", "failed", "cancelled"]
FanoutStatus = Literal[
    "pending", "running", "completed", "partial", "failed", "cancelled", "timed_out"
]
# An operation on fan-outs also takes an execution's id, and then gives the execution's status.
ExecutionStatus = Literal[FanoutStatus, "waiting", "rejected"]
UNFINISHED = ("pending", "running", "waiting")
PAGE_SIZE, LARGEST_PAGE = 100, 5000
AUTOMATIC_KEY = "auto:"  # starts the idempotency keys that a client makes for its own retries
WIDEST = 100_000
FIRST_RECHECK_MS = 15_000
START = "start"  # the `since` before any child has ended

PageSize = Annotated[int, Field(ge=1, le=LARGEST_PAGE, description="Most items on a page.")]
Since = Annotated[str, Field(pattern=r"^[0-9a-z_]{1,40}$")]
MaxBytes = Annotated[Count, Field(description="Shorten the page to about this size.")]
MaxParallel = Annotated[Count, Field(description="Most children at once.")]
TimeoutSeconds = Annotated[
    float, Field(gt=0, le=10**8, description="Cancel what is unfinished after this long.")
]
MaxCostUsd = Annotated[
    float, Field(gt=0, le=10**8, description="Start nothing new once this much is spent.")
]


class Task(Request):
    capability_name: Text
    input: Any
    label: Text | None = None


class WorkOptions(Request):
    name: Text | None = Field(None, description="A title, for list and the console.")
    max_parallel: MaxParallel | None = None
    timeout_seconds: TimeoutSeconds | None = None
    max_cost_usd: MaxCostUsd | None = None
    idempotency_key: Text | None = Field(
        None, min_length=1, description="Any unique text. Repeating it gives the same fan-out."
    )
    parent_message_id: Text | None = Field(None, description="Your own reference, for list.")
    priority: Priority = 0
    delay_seconds: DelaySeconds | None = None
    start_at: StartAt | None = None
    stop_after: StopAfter | None = Field(
        None, description="Cancel the rest at this many successes or failures."
    )
    fresh: bool = Field(False, description="Reuse no cached output.")

    @model_validator(mode="after")
    def _has_one_start(self) -> Self:
        check_one_start(self.delay_seconds, self.start_at)
        return self


class DispatchOptions(WorkOptions):
    wait_seconds: WaitSeconds = 0


def _within_any_width(tasks: Any) -> Any:
    if isinstance(tasks, list) and len(tasks) > WIDEST:
        raise LimitExceeded(
            "width_exceeded",
            f"{len(tasks):,} tasks are more than the {WIDEST:,} that any dispatch can have. "
            "Split them into several.",
        )
    return tasks


Tasks = Annotated[list[Task], Field(fail_fast=True), BeforeValidator(_within_any_width)]


class DispatchRequest(DispatchOptions):
    tasks: Tasks = Field(description="Each becomes one child.")
    max_bytes: MaxBytes | None = None


class FanoutRequest(Request):
    fanout_id: str


class StatusRequest(FanoutRequest):
    wait_seconds: WaitSeconds = 0


class AggregateRequest(StatusRequest):
    include_merged: bool = Field(False, description="Add the merge of all outputs, up to 16 KB.")
    include_outputs: bool = Field(
        False, description="Add every output, up to 8 KB each. This floods a context: avoid it."
    )
    status: RunStatus | None = Field(
        None, description="Only children with this status, even if unfinished."
    )
    since: Since | None = Field(
        None, description="start, then the last nextSince: only children that have ended since."
    )
    cursor: Cursor | None = None
    limit: PageSize = PAGE_SIZE
    max_bytes: MaxBytes | None = None

    @model_validator(mode="after")
    def _since_is_for_ended_children(self) -> Self:
        if self.since and self.status in UNFINISHED:
            raise ValueError(
                f"since gives children that have ended, so none is {self.status}. "
                "Leave out since or status"
            )
        return self


class ListOptions(Request):
    name: Text | None = None
    parent_message_id: Text | None = None
    cursor: Cursor | None = None
    limit: PageSize = 20


class ListRequest(ListOptions):
    status: FanoutStatus | None = None


class Child(Reply):
    run_id: str
    capability_name: str
    status: RunStatus
    summary: str | None
    output_bytes: int
    error_reason: str | None
    label: str | None = None
    delegated_fanout_id: str | None = None
    cached: bool = False
    index: int | None = Field(None, description="Its task's place, in watch and with since.")
    stage: str | None = Field(None, description="When an execution is followed.")
    output: Any = None
    output_truncated: bool = False


class ConflictValue(Reply):
    value: Any
    count: int
    run_ids: list[str]


class Conflict(Reply):
    key: str
    distinct: int
    values: list[ConflictValue]


class Counts(Reply):
    fanout_id: str
    status: ExecutionStatus = Field(description="Only an execution is waiting or rejected.")
    total_children: int
    completed_children: int
    failed_children: int

    @property
    def finished(self) -> bool:
        return self.status not in UNFINISHED


class Aggregate(Counts):
    """While unfinished it has only the counts and recheckAfterMs, unless since or status asks."""

    recheck_after_ms: int | None = Field(default=None, description="When to ask again.")
    cancelled_children: int = 0
    failed_below: int = Field(default=0, description="Runs further down that failed or timed out.")
    cost_usd: float = Field(default=0, description="What its runs spent, at any depth.")
    cached_children: int = Field(default=0, description="Children that reused a cached output.")
    saved_usd: float = Field(default=0, description="What the reused outputs had cost.")
    conflicts: list[Conflict] = Field(default=[], description="Where the outputs differ.")
    conflicts_truncated: bool = Field(default=False, description="Some conflicts are left out.")
    aggregated_data: Any = Field(default=None, description="The outputs' merge, by includeMerged.")
    aggregated_data_truncated: bool = Field(default=False, description="The merge is too large.")
    next_cursor: str | None = Field(default=None, description="The cursor of more children.")
    next_since: str | None = Field(default=None, description="The since of the next call.")
    children: list[Child] = Field(default=[], description="A summary and a runId for each.")

    @classmethod
    def just_dispatched(cls, fanout_id: str, total: int) -> Self:
        return cls(
            fanout_id=fanout_id,
            status="pending" if total else "completed",
            total_children=total,
            completed_children=0,
            failed_children=0,
            recheck_after_ms=FIRST_RECHECK_MS if total else None,
        )


class Status(Scheduling, Counts):
    cancelled_children: int
    name: str | None
    parent_message_id: str | None
    depth: int
    paused: bool
    cost_usd: float
    created_at: datetime
    ended_at: datetime | None


class FanoutList(Listing):
    fanouts: list[Status]
    next_cursor: str | None


DISPATCH = Operation(
    name="agent.subagent.dispatch",
    command="dispatch",
    verb="POST",
    path="/v1/fanouts",
    description=(
        "Run many tasks in parallel and get a short summary of each. Set waitSeconds, and one call "
        "is often enough. If it is unfinished, do other work, check once with aggregate, "
        "then respect recheckAfterMs. Trust the summaries."
    ),
    request=DispatchRequest,
    reply=Aggregate,
    role=Role.DISPATCHER,
    also_positional=("tasks",),
    status=201,
)
AGGREGATE = Operation(
    name="agent.subagent.aggregate",
    command="aggregate",
    verb="GET",
    path="/v1/fanouts/{fanout_id}/aggregate",
    description=(
        "Get a fan-out's counts and, once it has ended, each child's summary and where they "
        "disagree. Wait with waitSeconds rather than polling, and respect recheckAfterMs."
    ),
    request=AggregateRequest,
    reply=Aggregate,
)
STATUS = Operation(
    name="agent.subagent.status",
    command="status",
    verb="GET",
    path="/v1/fanouts/{fanout_id}",
    description="Get a fan-out's status and counts alone.",
    request=StatusRequest,
    reply=Status,
    on_mcp=False,
)
LIST = Operation(
    name="agent.subagent.list",
    command="list",
    verb="GET",
    path="/v1/fanouts",
    description="List the fan-outs that callers dispatched, newest first.",
    request=ListRequest,
    reply=FanoutList,
)

OPERATIONS = (DISPATCH, AGGREGATE, STATUS, LIST)
