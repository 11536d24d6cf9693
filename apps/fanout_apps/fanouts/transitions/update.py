"""Changing the limits, the priority or the start of unfinished work.

Each change reaches the open fan-outs below, and all the changes of one request commit together.
"""

from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

from django.db.models import QuerySet
from django.dispatch import Signal

from fanout_apps.fanouts import events
from fanout_apps.fanouts.models import Fanout, Run
from fanout_apps.fanouts.queries.lookups import find_fanout
from fanout_apps.fanouts.queries.status import read_status, scheduling, status_of
from fanout_apps.fanouts.statements import SQL, database_time
from fanout_apps.fanouts.transitions.control import (
    announce_tree,
    finish_stopping,
    in_lock_order,
    tree_lock,
)
from fanout_apps.fanouts.transitions.retry import requeue
from fanout_apps.tenants.callers import Caller
from fanout_platform.contracts.control import UpdateRequest
from fanout_platform.contracts.fanouts import Status
from fanout_platform.contracts.limits import UNSTARTED_OVER_BUDGET
from fanout_platform.contracts.scheduling import Scheduling
from fanout_platform.db.transactions import planned_afresh
from fanout_platform.errors import Conflict, FanoutError

CHANGEABLE = ("maxParallel", "priority", "maxCostUsd", "timeoutSeconds", "startAt")

# Sent inside the update's transaction, with `caller`, `fanout` and `changes`.
updated = Signal()


def update(caller: Caller, request: UpdateRequest) -> Status:
    fanout = find_fanout(request.fanout_id)
    with tree_lock(fanout.root_id), planned_afresh():
        change = Update(fanout, request)
        before = _settings(change.fanout)
        change.carry_out()
        after = _settings(fanout := find_fanout(request.fanout_id))
        if changes := {
            name: {"from": before[name], "to": after[name]}
            for name in CHANGEABLE
            if before[name] != after[name]
        }:
            events.record_action(caller, "updated", fanout, changes=changes)
            updated.send(Fanout, caller=caller, fanout=fanout, changes=changes)
        announce_tree(fanout.root_id)
    if request.max_cost_usd or request.timeout_seconds:  # a lower one may have been passed already
        finish_stopping(fanout.root_id)
        return read_status(request.fanout_id)
    return status_of(fanout)


def _settings(fanout: Fanout) -> dict[str, Any]:
    return dict.fromkeys(CHANGEABLE) | {"priority": 0} | Scheduling(**scheduling(fanout)).wire()


class Update:
    """One update, with the rows that it changes locked. It needs the tree's lock."""

    def __init__(self, fanout: Fanout, request: UpdateRequest) -> None:
        self.request = request
        self.moves_start = request.start_at is not None or request.delay_seconds is not None
        still_open = fanout.subtree().filter(ended_at=None)
        # An execution's maxParallel is that of its stages.
        limited = still_open.filter(depth=max(fanout.depth, 1))
        over_budget = still_open.filter(stop_reason=Fanout.Stop.BUDGET_EXCEEDED)
        self.limited = _keys(limited) if request.max_parallel else []
        self.over_budget = _keys(over_budget) if request.max_cost_usd else []
        # Runs come before fan-outs in the order of locks.
        moved = [fanout.id] if self.moves_start else []
        SQL.run("lock_unfinished", fanouts=sorted({*self.limited, *self.over_budget, *moved}))
        self.open = in_lock_order(still_open)
        self.fanout = find_fanout(request.fanout_id)  # as it is under the locks
        self.now = database_time()

    def carry_out(self) -> None:
        request = self.request
        self._check_unfinished()
        if request.priority is not None:
            self._set_priority(request.priority)
        if request.max_parallel:
            self._set_max_parallel(request.max_parallel)
        if self.moves_start:
            delay = timedelta(seconds=request.delay_seconds or 0)
            self._set_start(request.start_at or self.now + delay)
        if request.timeout_seconds:
            self._save(timeout_seconds=request.timeout_seconds)
        if request.timeout_seconds or self.moves_start:
            SQL.run("reset_deadlines", fanouts=_keys(self.open))
        if request.max_cost_usd:
            self._set_budget(Decimal(str(request.max_cost_usd)))

    def _check_unfinished(self) -> None:
        fanout = self.fanout
        is_overdue = fanout.deadline is not None and fanout.deadline <= self.now
        is_stopped = fanout.stop_reason not in (None, Fanout.Stop.BUDGET_EXCEEDED)
        if fanout.ended_at or is_stopped or is_overdue:
            raise Conflict(
                "already_finished",
                f"{fanout.callers_id} {'has ended' if fanout.ended_at else 'is being stopped'}. "
                "To run what is left of it, retry it, which takes maxCostUsd and timeoutSeconds.",
            )

    def _set_priority(self, priority: int) -> None:
        if self.fanout.parent_run_id:
            raise FanoutError(
                "invalid_request",
                f"priority: a tree has one priority, so set it on {self.fanout.root.callers_id}.",
            )
        self.open.update(priority=priority)

    def _set_max_parallel(self, most: int) -> None:
        if not self.fanout.depth:
            self._save(stage_parallel=most)
        for each in Fanout.objects.filter(id__in=self.limited, ended_at=None):
            Fanout.objects.filter(id=each.id).update(max_parallel=min(most, each.most_runs))
            if most < each.max_parallel:  # the runs that have started must fill the window first
                SQL.run("renumber", fanout=each.id, floor=0)

    def _set_start(self, start: datetime) -> None:
        fanout = self.fanout
        is_delayed = fanout.start_at is not None and fanout.start_at > self.now
        if start <= self.now and not is_delayed:
            return
        if Run.objects.filter(id__range=fanout.run_keys, attempts__gt=0).exists():
            raise Conflict(
                "already_started",
                f"{fanout.callers_id} has started, so its start cannot move. To hold the rest "
                f"back: fanout pause {fanout.callers_id}",
            )
        self._save(start_at=max(start, self.now))
        SQL.run("move_start", fanout=fanout.id)

    def _set_budget(self, dollars: Decimal) -> None:
        """If it leaves room, the runs that the old budget kept from starting are queued again."""
        self._save(max_cost_usd=dollars)
        SQL.run("reset_budget_flags", fanouts=_keys(self.open))
        relieved = Fanout.objects.filter(id__in=self.over_budget, ended_at=None, stop_reason=None)
        for each in relieved.filter(failed__gt=0):
            runs = Run.objects.filter(id__range=each.run_keys)
            if keys := _keys(runs.filter(started_at=None, error=UNSTARTED_OVER_BUDGET)):
                requeue(each, keys, each.root)

    def _save(self, **fields: Any) -> None:
        Fanout.objects.filter(id=self.fanout.id).update(**fields)


def _keys(rows: QuerySet[Any]) -> list[int]:
    return list(rows.values_list("id", flat=True))
