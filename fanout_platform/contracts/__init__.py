"""Each operation's input, output and role. Nothing here needs Django."""

from typing import Any

from fanout_platform.contracts import (
    approvals,
    control,
    executions,
    fanouts,
    insight,
    jobs,
    logs,
    memory,
    runs,
    schedules,
    signals,
    watching,
)
from fanout_platform.contracts.base import Operation

OPERATIONS: tuple[Operation[Any], ...] = (
    *fanouts.OPERATIONS,
    *runs.OPERATIONS,
    *logs.OPERATIONS,
    *watching.OPERATIONS,
    *jobs.OPERATIONS,
    *control.OPERATIONS,
    *signals.OPERATIONS,
    *insight.OPERATIONS,
    *executions.OPERATIONS,
    *approvals.OPERATIONS,
    *schedules.OPERATIONS,
    *memory.OPERATIONS,
)
