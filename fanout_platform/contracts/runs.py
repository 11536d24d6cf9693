"""Reading single runs."""

from datetime import datetime
from typing import Annotated, Any, Generic

from pydantic import Field

from fanout_platform.contracts.base import Cursor, Listing, Operation, Output, Reply, Request
from fanout_platform.contracts.fanouts import PAGE_SIZE, FanoutRequest, PageSize, RunStatus

LONGEST_CHARACTER_BYTES = 4

PartBytes = Annotated[
    int,
    Field(
        ge=LONGEST_CHARACTER_BYTES,
        description="A larger output comes as text, in parts of this size.",
    ),
]


class RunRequest(Request):
    run_id: str


class Excerpt(Request):
    """The part of an output that is wanted."""

    path: str | None = Field(
        None, max_length=1000, description="A JSON Pointer to a part of the output, as /items/0."
    )
    offset: int = Field(0, ge=0, description="The nextOffset of the part before.")
    max_bytes: PartBytes | None = None


class ResultRequest(Excerpt, RunRequest):
    include_input: bool = True


class ResultsRequest(FanoutRequest):
    start: int = Field(0, ge=0, le=2**31 - 1, description="The index of the first child to give.")


class SiblingsRequest(RunRequest):
    cursor: Cursor | None = None
    limit: PageSize = PAGE_SIZE


class Result(Reply, Generic[Output]):
    run_id: str
    fanout_id: str
    index: int
    label: str | None
    capability_name: str
    status: RunStatus
    input: Any = None
    output: Output
    error_reason: str | None
    attempts: int
    cost_usd: float
    started_at: datetime | None
    completed_at: datetime | None
    cached: bool = False
    output_truncated: bool = False
    next_offset: int | None = None


class Sibling(Reply):
    run_id: str
    capability_name: str
    status: RunStatus
    summary: str | None
    attempts: int


class Siblings(Listing):
    siblings: list[Sibling]
    next_cursor: str | None


RESULT = Operation(
    name="agent.subagent.result.get",
    command="result",
    verb="GET",
    path="/v1/runs/{run_id}",
    description=(
        "Get one child's whole output. Fetch one child only when its summary is not enough, and "
        "never all of them. Use path to get just the part that you need."
    ),
    request=ResultRequest,
    reply=Result,
)
RESULTS = Operation(
    name="agent.subagent.results",
    command="results",
    verb="GET",
    path="/v1/fanouts/{fanout_id}/results",
    description="Stream every child's whole record, in task order. It is for programs.",
    request=ResultsRequest,
    reply=Result,
    on_mcp=False,
    streams=True,
)
SIBLINGS = Operation(
    name="agent.subagent.siblings",
    command="siblings",
    verb="GET",
    path="/v1/runs/{run_id}/siblings",
    description="Get the status and summary of the other children of a run's fan-out.",
    request=SiblingsRequest,
    reply=Siblings,
)

OPERATIONS = (RESULT, RESULTS, SIBLINGS)
