"""Runs on one time axis: a bar for each attempt, and a mark where one ended without a result."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from fanout_apps.fanouts.models import Event, Fanout, Run

# The events that end an attempt, with their words and their tone.
ATTEMPT_ENDINGS = {
    "agent.lease.expired": ("Lease expired", "lost"),
    "agent.attempt.lost": ("Attempt lost", "lost"),
    "agent.attempt.failed": ("Attempt failed", "failed"),
    "agent.attempt.deferred": ("Asked to wait", "waiting"),
    "agent.run.parked": ("Parked", "waiting"),
}
EVENT_WORDS = ATTEMPT_ENDINGS | {
    "agent.task.reclaimed": ("Reclaimed", "running"),
    "agent.limit.refused": ("Refused by a limit", "failed"),
    "agent.subagent.fanout.completed": ("Ended", "pending"),
    "agent.subagent.cancelled": ("Cancelled", "cancelled"),
    "agent.subagent.paused": ("Paused", "waiting"),
    "agent.subagent.resumed": ("Resumed", "running"),
    "agent.subagent.updated": ("Updated", "running"),
    "agent.subagent.retried": ("Retried", "running"),
    "agent.schedule.fired": ("Started by a schedule", "running"),
    "agent.approval.requested": ("Approval asked", "waiting"),
    "agent.approval.approved": ("Approved", "completed"),
    "agent.approval.rejected": ("Rejected", "failed"),
    "agent.question.asked": ("Question asked", "waiting"),
    "agent.signal.sent": ("Signal sent", "running"),
    "agent.signal.refused": ("Signal refused", "failed"),
}


class Bar(NamedTuple):
    left: float
    width: float
    ending: Event | None


@dataclass
class Timeline:
    span: timedelta
    lanes: dict[Run, list[Bar]]


def timeline(fanout: Fanout, runs: list[Run], endings: Iterable[Event]) -> Timeline:
    end = fanout.ended_at or datetime.now(UTC)
    origin = fanout.start_at or fanout.created_at
    span = max(end - origin, timedelta(milliseconds=1))

    def bar(start: datetime, stop: datetime, ending: Event | None = None) -> Bar:
        left, right = (min(max((t - origin) / span, 0), 1) * 100 for t in (start, stop))
        return Bar(round(left, 2), round(max(right - left, 0), 2), ending)

    bars: dict[int | None, dict[int | None, Bar]] = {run.id: {} for run in runs}
    for event in endings:
        started = (event.data or {}).get("startedAt")
        start = datetime.fromisoformat(started) if started else event.at
        bars[event.run_id][event.attempts] = bar(start, event.at, event)
    for run in runs:
        if run.started_at:
            bars[run.id].setdefault(run.attempts, bar(run.started_at, run.completed_at or end))
    return Timeline(span, {run: list(bars[run.id].values()) for run in runs if bars[run.id]})
