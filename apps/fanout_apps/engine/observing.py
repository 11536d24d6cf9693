"""An attempt's log lines and its span."""

import logging

from fanout_apps.engine.runner.attempt import Attempt
from fanout_apps.fanouts.transitions.settle import Completion, Kind, Outcome, Parking, Setback
from fanout_platform.observability import logs, owners, tracing

logger = logging.getLogger(__name__)


def begin(attempt: Attempt) -> None:
    """Call this in the attempt's own context, which ends with it."""
    logs.subject.set(attempt)
    owners.owner.set(attempt)  # unlike the subject, this changes in helpers and in log handlers
    if tracing.tracer and not attempt.cancelled:
        name = f"run {attempt.capability.name}"
        attempt.span = tracing.begin(name, "CONSUMER", attempt.lane.traceparent)
        tracing.make_current(attempt.span)


def end(attempt: Attempt, outcome: Outcome | None) -> None:
    """No outcome means that the attempt was cancelled or reclaimed."""
    span = attempt.span if attempt.span and attempt.span.is_recording() else None
    if type(outcome) is Completion and not span and not logger.isEnabledFor(logging.DEBUG):
        return
    word, problem = _describe(outcome)
    level = logging.WARNING if problem else logging.DEBUG
    fields = attempt.log_fields() | {"outcome": word}
    logger.log(level, "An attempt ended: %s", problem or word, extra={"fields": fields})
    if logs.shows_tracebacks and problem and isinstance(outcome, Setback):
        logger.warning("%s", (outcome.traceback or outcome.cause).rstrip())
    if span:
        span.set_attributes({f"fanout.{_ATTRIBUTES.get(key, key)}": fields[key] for key in fields})
        tracing.end(span, problem)


_ATTRIBUTES = {"runId": "run.id", "fanoutId": "id"}


def _describe(outcome: Outcome | None) -> tuple[str, str | None]:
    if not isinstance(outcome, Setback):
        return {Completion: "completed", Parking: "parked"}.get(type(outcome), "revoked"), None
    return outcome.kind.value, None if outcome.kind is Kind.DEFERRED else outcome.safe_cause
