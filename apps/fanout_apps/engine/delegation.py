"""Runs that return `{"delegatedFanoutId": id}`, and so take that fan-out's outcome as their own."""

import json
from typing import TypeGuard
from uuid import UUID

from fanout_apps.engine.attempt import Attempt, Completion, Outcome, Parking
from fanout_apps.engine.backend import FencedBackend
from fanout_apps.fanouts import ids
from fanout_apps.fanouts.models import Fanout, Run
from fanout_apps.fanouts.setbacks import Kind, Setback
from fanout_platform.outcomes import DELEGATED_SAMPLES, POINTER, delegated_summary, is_pointer


def may_point(outcome: Outcome) -> TypeGuard[Completion]:
    """A cheap look at the JSON, which is the same whether a dict or a model was returned."""
    return type(outcome) is Completion and POINTER in outcome.output


def follow(attempt: Attempt, done: Completion) -> Outcome:
    """Wait for the fan-out that an output points to. Unless this run dispatched it, it is data."""
    output = json.loads(done.output)
    fanout_id = str(output[POINTER]) if is_pointer(output) else ""
    fanout = ids.parse_uuid("fan", fanout_id)
    if fanout and FencedBackend(attempt).dispatched(fanout_id):
        return Parking(attempt.run, attempt.number, fanout, done.output)
    return done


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
