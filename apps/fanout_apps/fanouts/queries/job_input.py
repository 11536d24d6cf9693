"""What `explain` says of a job that has not had its last input."""

from datetime import datetime
from typing import cast

from fanout_apps.fanouts.models import Fanout
from fanout_apps.fanouts.statements import database_time
from fanout_platform.contracts.insight import Reason, ReasonCode
from fanout_platform.contracts.jobs import HEARTBEAT_SECONDS, SILENCE_SECONDS

RESUME = "repeat the imap or the fanout map with the same idempotency key and inputs."
NEW_LIMIT = {"budget_exceeded": " --max-cost-usd N", "timed_out": " --timeout-seconds N"}


def about_input(job: Fanout, open_until: datetime, *, is_idle: bool) -> list[Reason]:
    """A busy job whose caller is still there needs no word on it."""
    left = round((open_until - database_time()).total_seconds())
    silence, inputs = SILENCE_SECONDS - left, f"{job.total:,} of its inputs"
    if stop := job.stopped_by:
        retry = f"fanout retry {job.public_id}{NEW_LIMIT.get(stop, '')}"
        detail = f"The job was stopped ({stop}) when it had {inputs}, and takes no more."
        return _reason(cast(ReasonCode, stop), detail, f"To go on, run {retry} and then {RESUME}")
    if job.ended_at or left <= 0:
        detail = f"The job's caller went away after sending {inputs}."
        return _reason("abandoned", detail, f"To go on, {RESUME}")
    if silence > 2 * HEARTBEAT_SECONDS or is_idle:
        return _reason(
            "awaiting_input",
            f"The job has {inputs}, and waits for more from its caller, who was last heard "
            f"{silence} s ago. It stops waiting in {left} s.",
            f"If the caller has gone, {RESUME} Or end it: fanout cancel {job.public_id}",
        )
    return []


def _reason(code: ReasonCode, detail: str, remedy: str) -> list[Reason]:
    return [Reason(code=code, detail=detail, remedy=remedy, runs=0, run_ids=[])]
