"""An attempt's log lines and its span."""

import logging

from fanout_apps.engine.attempt import Attempt, Completion, Outcome, Parking
from fanout_apps.fanouts.setbacks import Kind, Setback
from fanout_platform import logs, tracing

logger = logging.getLogger(__name__)


def begin(attempt: Attempt) -> None:
    """Call this in the attempt's own context, which ends with it."""
    logs.subject.set(attempt)
    if tracing.tracer and not attempt.cancelled:
        from opentelemetry import context, trace

        fields = attempt.log_fields()
        attributes = {f"fanout.{_ATTRIBUTES.get(name, name)}": fields[name] for name in fields}
        name = f"run {attempt.capability.name}"
        attempt.span = tracing.begin(name, "CONSUMER", attempt.lane.traceparent, attributes)
        context.attach(trace.set_span_in_context(attempt.span))


def end(attempt: Attempt, outcome: Outcome | None) -> None:
    """No outcome means that the attempt was cancelled or reclaimed."""
    if type(outcome) is Completion and not attempt.span and not logger.isEnabledFor(logging.DEBUG):
        return
    word, problem = _describe(outcome)
    level = logging.WARNING if problem else logging.DEBUG
    fields = attempt.log_fields() | {"outcome": word}
    logger.log(level, "An attempt ended: %s", problem or word, extra={"fields": fields})
    if span := attempt.span:
        from opentelemetry.trace import StatusCode

        span.set_attribute("fanout.outcome", word)
        if problem:
            span.set_status(StatusCode.ERROR, problem)
        span.end()


_ATTRIBUTES = {"runId": "run.id", "fanoutId": "id"}


def _describe(outcome: Outcome | None) -> tuple[str, str | None]:
    if not isinstance(outcome, Setback):
        return {Completion: "completed", Parking: "parked"}.get(type(outcome), "revoked"), None
    return outcome.kind.value, None if outcome.kind is Kind.DEFERRED else outcome.safe_cause
