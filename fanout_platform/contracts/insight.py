"""Looking into work: why a tree waits or failed, what can run, and how well it all goes."""

from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from fanout_platform.contracts.base import Cursor, Listing, Operation, Reply, Request, Text
from fanout_platform.contracts.fanouts import (
    PAGE_SIZE,
    Counts,
    ExecutionStatus,
    FanoutRequest,
    PageSize,
)
from fanout_platform.contracts.health import Health
from fanout_platform.contracts.signals import Question

ReasonCode = Literal[
    "paused",
    "no_worker",
    "lease_expired",
    "awaiting_approval",
    "awaiting_signal",
    "tenant_limit",
    "capability_limit",
    "rate_limited",
    "backoff",
    "delayed",
    "workers_busy",
    "max_parallel",
    "isolated",
    "earlier_attempt",
    "stopping",
    "starting",
    "checking_cache",
    "awaiting_equal",
    "sleeping",
    "awaiting_children",
    "running",
    "awaiting_input",
    "abandoned",
    # Why runs did not succeed, once the fan-out has ended.
    "width_exceeded",
    "depth_exceeded",
    "descendants_exceeded",
    "budget_exceeded",
    "timed_out",
    "stop_after",
    "replay_mismatch",
    "rejected",
    "cancelled",
    "failed",
]
HOUR, YEAR = 3600, 366 * 86400
Unit = Literal["count", "bytes", "tokens", "seconds", "ratio", "usd", "per_second"]


class PagedRequest(FanoutRequest):
    cursor: Cursor | None = None
    limit: PageSize = PAGE_SIZE


class ExplainRequest(FanoutRequest):
    cursor: Cursor | None = None


class Reason(Reply):
    code: ReasonCode
    detail: str
    remedy: str
    runs: int
    run_ids: list[str]
    cause: str | None = None  # of a group of failures, for `retry`
    place: str | None = None  # the line of code at which they failed


class Explanation(Reply):
    fanout_id: str
    status: ExecutionStatus
    reasons: list[Reason]
    questions: list[Question] = []  # the oldest of those that its runs are asking
    more_questions: int = 0
    failures: list[Reason] = []  # so far. Once it has ended, they are among the reasons
    next_cursor: str | None = None  # leads to more groups of failures


class TreeNode(Counts):
    cancelled_children: int
    name: str | None
    depth: int
    parent_fanout_id: str | None
    parent_run_id: str | None
    replaced: bool = False  # a retry made its parent dispatch anew


class Tree(Listing):
    """The fan-out and those below it, each after its parent."""

    fanouts: list[TreeNode]
    next_cursor: str | None


class Event(Reply):
    kind: str
    at: datetime
    fanout_id: str
    run_id: str | None = None
    attempts: int | None = None
    worker: str | None = None
    cause: str | None = None
    data: dict[str, Any] = {}
    traceback: str | None = None


class Events(Listing):
    events: list[Event]
    next_cursor: str | None


class CapabilitiesRequest(Request):
    throughput_of: Text | None = Field(None, description="Add this capability's limits on pace.")


class CatalogEntry(Reply):
    name: str
    description: str
    input_schema: dict[str, Any]
    output_schema: dict[str, Any] = {}
    read_only: bool
    requires_approval: bool
    workers: int


class RateBound(Reply):
    """At most so many starts in so many seconds, because of the limit that is described."""

    limit: str
    starts: float
    seconds: float


class Throughput(Reply):
    at_once: int  # by the live workers' slots and every concurrency
    rates: list[RateBound]


class Catalog(Listing):
    capabilities: list[CatalogEntry]
    max_tasks: int  # in one dispatch
    throughput: Throughput | None = None


class MetricsRequest(Request):
    window_seconds: int = Field(HOUR, ge=1, le=YEAR, description="How far back to look.")


class Figure(Reply):
    name: str
    title: str
    labels: dict[str, str] = {}
    value: float | None = Field(description="Null when the window holds nothing to measure.")
    unit: Unit
    target: str | None = Field(None, description="The healthy value, if the figure has one.")
    healthy: bool | None = None
    advice: str | None = Field(None, description="What to do, when it is not healthy.")


class Metrics(Reply):
    window_seconds: int
    health: Health
    healthy: bool = Field(description="The verdict is healthy, and no figure misses its value.")
    figures: list[Figure]

    def figure(self, name: str, **labels: str) -> Figure:
        for each in self.figures:
            if (each.name, each.labels) == (name, labels):
                return each
        raise KeyError(f"There is no figure {name!r} with the labels {labels}.")


EXPLAIN = Operation(
    name="agent.subagent.explain",
    command="explain",
    verb="GET",
    path="/v1/fanouts/{fanout_id}/explain",
    description="Say why a fan-out is not finished or did not succeed, and what to do about it.",
    request=ExplainRequest,
    reply=Explanation,
)
TREE = Operation(
    name="agent.subagent.tree",
    command="tree",
    verb="GET",
    path="/v1/fanouts/{fanout_id}/tree",
    description="List a fan-out and the fan-outs nested below it, with their counts.",
    request=PagedRequest,
    reply=Tree,
)
EVENTS = Operation(
    name="agent.subagent.events",
    command="events",
    verb="GET",
    path="/v1/fanouts/{fanout_id}/events",
    description="List what happened in a tree: each lost or failed attempt, with worker and cause.",
    request=PagedRequest,
    reply=Events,
    on_mcp=False,
)
CAPABILITIES = Operation(
    name="agent.capability.list",
    command="capabilities",
    verb="GET",
    path="/v1/capabilities",
    description="List the capabilities that tasks can name, with their schemas.",
    request=CapabilitiesRequest,
    reply=Catalog,
)
METRICS = Operation(
    name="agent.metrics.get",
    command="metrics",
    verb="GET",
    path="/v1/metrics",
    description="Say whether work is going well and why not, and measure recent work.",
    request=MetricsRequest,
    reply=Metrics,
    on_mcp=False,
)

OPERATIONS = (EXPLAIN, TREE, EVENTS, CAPABILITIES, METRICS)
