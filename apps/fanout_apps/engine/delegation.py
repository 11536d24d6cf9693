"""Runs that return `{"delegatedFanoutId": id}`, and so take that fan-out's outcome as their own."""

from uuid import UUID

from fanout_apps.engine.attempt import Attempt, Outcome, Parking, Pointing
from fanout_apps.engine.backend import FencedBackend
from fanout_apps.fanouts import ids
from fanout_apps.fanouts.completions import Completion
from fanout_apps.fanouts.models import Fanout, Run
from fanout_apps.fanouts.setbacks import Kind, Setback
from fanout_platform import payloads
from fanout_platform.outcomes import DELEGATED_SAMPLES, POINTER, delegated_summary


def follow(attempt: Attempt, done: Pointing) -> Outcome:
    """Wait for the fan-out that an output points to. Unless this run dispatched it, it is data."""
    fanout_id = str(payloads.loads(done.output)[POINTER])
    fanout = ids.parse_uuid("fan", fanout_id)
    if fanout and FencedBackend(attempt).dispatched(fanout_id):
        return Parking(done.run, done.attempt, fanout, done.output)
    return Completion(*done)


def resolve(attempt: Attempt, delegated_to: UUID) -> Outcome:
    return FencedBackend(attempt).call(_resolve, attempt, delegated_to)


def _resolve(attempt: Attempt, delegated_to: UUID) -> Outcome:
    fanout = Fanout.objects.get(uuid=delegated_to)
    output = str(Run.objects.values_list("output", flat=True).get(id=attempt.run))
    if not fanout.ended_at:  # a retry has reopened it
        return Parking(attempt.run, attempt.number, delegated_to, output)
    children = Run.objects.filter(id__range=fanout.run_keys).order_by("id")
    shown = children.filter(status="completed") if fanout.completed else children
    samples = shown.values_list("summary", flat=True)[:DELEGATED_SAMPLES]
    summary = delegated_summary(fanout.status, fanout.completed, fanout.total, samples)
    if fanout.total and not fanout.completed:
        return Setback(attempt.run, attempt.number, Kind.INVALID, summary)
    return Completion(attempt.run, attempt.number, output, summary)
