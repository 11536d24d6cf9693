"""Fan-outs in stages, with one outcome."""

from datetime import datetime
from typing import Any, Self

from pydantic import Field, model_validator

from fanout_platform.contracts.base import (
    Listing,
    Operation,
    Reply,
    Request,
    Role,
    Text,
    WaitSeconds,
)
from fanout_platform.contracts.control import RetryOptions
from fanout_platform.contracts.fanouts import (
    UNFINISHED,
    WIDEST,
    Counts,
    DispatchOptions,
    ExecutionStatus,
    FanoutStatus,
    ListOptions,
    Tasks,
)
from fanout_platform.contracts.runs import Excerpt, PartBytes, RunRequest
from fanout_platform.contracts.scheduling import Scheduling

GROUP_SIZE = 20
MOST_STAGES = 100
LONGEST_GOAL = 100_000


class Stage(Request):
    tasks: Tasks | None = None
    reduce: Text | None = Field(
        None, description="A capability that folds a list of the stage before's outputs into one."
    )
    group_size: int = Field(
        GROUP_SIZE, ge=2, le=WIDEST, description="Most outputs in one such list."
    )

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        if (self.tasks is None) == (self.reduce is None):
            raise ValueError("give either tasks or reduce")
        if self.reduce is None and self.group_size != GROUP_SIZE:
            raise ValueError("groupSize goes with reduce")
        return self


class StartRequest(DispatchOptions):
    stages: list[Stage] | None = Field(
        None, min_length=1, max_length=MOST_STAGES, description="Fan-outs to run one after another."
    )
    goal: str | None = Field(
        None, min_length=1, max_length=LONGEST_GOAL, description="What a model should plan for."
    )
    workload: Text | None = Field(None, description="The name of a workload that workers have.")
    input: Any = Field(None, description="The workload's input.")
    max_bytes: PartBytes | None = None

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        if [self.stages, self.goal, self.workload].count(None) != 2:
            raise ValueError("give exactly one of stages, goal and workload")
        if self.workload is None and self.input is not None:
            raise ValueError("input goes with workload")
        if self.stages and self.stages[0].reduce is not None:
            raise ValueError("stages[0] cannot reduce, because no stage comes before it")
        return self


class ExecutionRequest(Request):
    execution_id: str


class CancelExecutionRequest(ExecutionRequest):
    max_bytes: PartBytes | None = None


class GetExecutionRequest(Excerpt, ExecutionRequest):
    wait_seconds: WaitSeconds = 0


class RetryExecutionRequest(RetryOptions, ExecutionRequest):
    pass


class ListExecutionsRequest(ListOptions):
    status: ExecutionStatus | None = None


class StageStatus(Reply):
    fanout_id: str
    status: FanoutStatus
    name: str


class ExecutionSummary(Reply):
    execution_id: str
    status: ExecutionStatus
    name: str | None
    cost_usd: float
    approval_id: str | None
    created_at: datetime
    ended_at: datetime | None

    @property
    def finished(self) -> bool:
        return self.status not in UNFINISHED

    @property
    def at_rest(self) -> bool:
        """It has ended, or it waits for a person."""
        return self.finished or self.status == "waiting"


class Execution(Scheduling, ExecutionSummary):
    stages: list[StageStatus]
    output: Any
    error_reason: str | None
    failed_below: int = 0
    cached_children: int = 0
    saved_usd: float = 0
    output_truncated: bool = False
    next_offset: int | None = None


class RetriedExecution(Execution):
    retried: int  # the runs that start again, at any depth


class ExecutionList(Listing):
    executions: list[ExecutionSummary]
    next_cursor: str | None


START = Operation(
    name="agent.execution.start",
    command="executions start",
    verb="POST",
    path="/v1/executions",
    description=(
        "Run fan-outs in stages and get one outcome. Give stages, or a goal for a model to plan, "
        "or a workload and its input. Set waitSeconds, then check with get if it is unfinished."
    ),
    request=StartRequest,
    reply=Execution,
    role=Role.DISPATCHER,
    status=201,
)
GET = Operation(
    name="agent.execution.get",
    command="executions get",
    verb="GET",
    path="/v1/executions/{execution_id}",
    description=(
        "Get an execution's status, stages and output. With waitSeconds it returns when the "
        "execution ends or waits for a person's approval."
    ),
    request=GetExecutionRequest,
    reply=Execution,
)
CANCEL = Operation(
    name="agent.execution.cancel",
    command="executions cancel",
    verb="POST",
    path="/v1/executions/{execution_id}/cancel",
    description="Stop an execution and everything in it. Finished results stay.",
    request=CancelExecutionRequest,
    reply=Execution,
    role=Role.DISPATCHER,
)
RETRY = Operation(
    name="agent.execution.retry",
    command="executions retry",
    verb="POST",
    path="/v1/executions/{execution_id}/retry",
    description="Run a finished execution's failed runs again, then redo the later stages.",
    request=RetryExecutionRequest,
    reply=RetriedExecution,
    role=Role.DISPATCHER,
    on_mcp=False,
)
LIST = Operation(
    name="agent.execution.list",
    command="executions list",
    verb="GET",
    path="/v1/executions",
    description="List executions, newest first.",
    request=ListExecutionsRequest,
    reply=ExecutionList,
    on_mcp=False,
)

OPERATIONS = (START, GET, CANCEL, RETRY, LIST)

# Only `Context` calls this. REST serves it for remote workers, and no other interface does.
PREVIOUS = Operation(
    name="agent.execution.previous",
    command="previous",
    verb="GET",
    path="/v1/runs/{run_id}/previous",
    description="Get the counts of the stage before the one that a run is in.",
    request=RunRequest,
    reply=Counts,
    on_mcp=False,
)
