"""The verdict on whether work is going well."""

from typing import Literal

from pydantic import Field

from fanout_platform.contracts.base import Reply

HealthState = Literal["healthy", "degraded", "failing"]
Severity = Literal["failed", "warning", "notice"]
# The gravest first.
HealthCode = Literal[
    "no_worker",
    "lease_expired",
    "worker_crashed",
    "worker_lost",
    "runs_failing",
    "rate_limited",
    "tenant_limit",
    "not_started",
    "refused",
    "webhook_failing",
    "lagging",
    "idle",
]
HEADLINES: dict[HealthState, str] = {
    "healthy": "No fault holds up any work.",
    "degraded": "Work goes on, but someone should look.",
    "failing": "Some work cannot go on.",
}


class Trouble(Reply):
    code: HealthCode
    severity: Severity
    detail: str
    remedy: str
    count: int = Field(description="Of the fan-outs, workers, runs or items that it concerns.")
    ids: list[str] = Field(description="Of the first few of those, if they have ids.")
    tenant: str | None = Field(description="If it concerns only one.")


class Health(Reply):
    state: HealthState
    reasons: list[Trouble]
