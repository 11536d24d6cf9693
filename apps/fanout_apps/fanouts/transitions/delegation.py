"""Runs that hand their outcome to a fan-out that they dispatched."""

from uuid import UUID

from fanout_apps.fanouts import ids
from fanout_apps.fanouts.models import Fanout, Run
from fanout_apps.fanouts.transitions.journal import AttemptKey
from fanout_apps.fanouts.transitions.nesting import is_own
from fanout_apps.fanouts.transitions.settle import Completion, Kind, Outcome, Parking, Setback
from fanout_platform.data import payloads
from fanout_platform.sdk.outcomes import DELEGATED_SAMPLES, POINTER, delegated_summary


def follow_pointer(done: Completion) -> Outcome:
    """Wait for the fan-out that an output points to. Unless this run dispatched it, it is data."""
    fanout_id = str(payloads.loads(done.output)[POINTER])
    if is_own(AttemptKey(done.run, done.attempt), fanout_id):
        return Parking(done.run, done.attempt, ids.parse_uuid("fan", fanout_id), done.output)
    return done


def resolve(key: AttemptKey, delegated_to: UUID) -> Outcome:
    """The outcome of an attempt that was woken by the end of that fan-out."""
    fanout = Fanout.objects.get(uuid=delegated_to)
    output = str(Run.objects.values_list("output", flat=True).get(id=key.run))
    if not fanout.ended_at:  # a retry has reopened it
        return Parking(*key, delegated_to, output)
    children = Run.objects.filter(id__range=fanout.run_keys).order_by("id")
    shown = children.filter(status="completed") if fanout.completed else children
    samples = shown.values_list("summary", flat=True)[:DELEGATED_SAMPLES]
    summary = delegated_summary(fanout.state, fanout.completed, fanout.total, samples)
    if fanout.total and (not fanout.completed or fanout.verdict == "failed"):
        return Setback(*key, Kind.INVALID, summary)
    return Completion(*key, output, summary)
