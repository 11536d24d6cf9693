"""Stopping, pausing and reopening trees of work."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from fanout_platform.contracts.base import Operation, Q, R, Request, Role, Text
from fanout_platform.contracts.fanouts import (
    WIDEST,
    FanoutRequest,
    MaxCostUsd,
    MaxParallel,
    Status,
    TimeoutSeconds,
)
from fanout_platform.contracts.scheduling import DelaySeconds, Priority, StartAt, check_one_start

RunIds = Annotated[
    list[str], Field(min_length=1, max_length=WIDEST, description="Only these children.")
]
CAUSE_ID = "^[0-9a-f]{16}$"
CauseId = Annotated[str, Field(pattern=CAUSE_ID)]


class CancelRequest(FanoutRequest):
    run_ids: RunIds | None = None


class RetryOptions(Request):
    deep: bool = Field(False, description="Also redo failures below runs that succeeded.")
    cause: CauseId | None = Field(None, description="Only this group of explain, at any depth.")
    max_cost_usd: MaxCostUsd | None = None
    timeout_seconds: TimeoutSeconds | None = None
    idempotency_key: Text | None = Field(
        None, min_length=1, description="Any unique text. Repeating it retries nothing more."
    )


class RetryRequest(RetryOptions, FanoutRequest):
    run_ids: RunIds | None = None

    @model_validator(mode="after")
    def _one_choice(self) -> Self:
        if self.run_ids and self.cause:
            raise ValueError("give runIds or cause, and not both")
        return self


class Retried(Status):
    retried: int  # the runs that start again, at any depth


class UpdateRequest(FanoutRequest):
    max_parallel: MaxParallel | None = None
    priority: Priority | None = None
    max_cost_usd: MaxCostUsd | None = None
    timeout_seconds: TimeoutSeconds | None = Field(None, description="It counts from the start.")
    start_at: StartAt | None = None
    delay_seconds: DelaySeconds | None = None

    @model_validator(mode="after")
    def _changes_something(self) -> Self:
        check_one_start(self.delay_seconds, self.start_at)
        if not self.model_dump(exclude={"fanout_id"}, exclude_none=True):
            raise ValueError(
                "give what to change: maxParallel, priority, maxCostUsd, timeoutSeconds, startAt "
                "or delaySeconds"
            )
        return self


def _control(
    command: str, request: type[Q], reply: type[R], description: str, *, on_mcp: bool
) -> Operation[R, Q]:
    return Operation(
        name=f"agent.subagent.{command}",
        command=command,
        verb="POST",
        path=f"/v1/fanouts/{{fanout_id}}/{command}",
        description=description,
        request=request,
        reply=reply,
        role=Role.DISPATCHER,
        on_mcp=on_mcp,
    )


CANCEL = _control(
    "cancel",
    CancelRequest,
    Status,
    "Stop a fan-out and everything below it. Finished results stay.",
    on_mcp=True,
)
RETRY = _control(
    "retry",
    RetryRequest,
    Retried,
    "Run a finished fan-out's failed and cancelled children again, and the runs above that used "
    "its outcome. Other successes stay.",
    on_mcp=True,
)
PAUSE = _control(
    "pause",
    FanoutRequest,
    Status,
    "Start nothing new in a fan-out or below it. What is running finishes.",
    on_mcp=False,
)
RESUME = _control("resume", FanoutRequest, Status, "Undo a pause.", on_mcp=False)
UPDATE = Operation(
    name="agent.subagent.update",
    command="update",
    verb="PATCH",
    path="/v1/fanouts/{fanout_id}",
    description="Change the limits, the priority or the start of unfinished work.",
    request=UpdateRequest,
    reply=Status,
    role=Role.DISPATCHER,
    on_mcp=False,
)

OPERATIONS = (CANCEL, RETRY, PAUSE, RESUME, UPDATE)
