"""Cancel, pause and resume. Each reaches everything below the fan-out.

A tree stops in two steps: first it gets a flag that claims and dispatches obey, and then each run
is ended as soon as nobody has it locked.
"""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import NamedTuple

from django.db.models import QuerySet

from fanout_apps.fanouts import events, ids
from fanout_apps.fanouts.models import Fanout, Run
from fanout_apps.fanouts.models.run import UNFINISHED_RUNS
from fanout_apps.fanouts.queries.lookups import each_of, find_child_keys, find_fanout
from fanout_apps.fanouts.queries.status import read_status
from fanout_apps.fanouts.statements import SQL
from fanout_apps.fanouts.transitions.settle import Settled
from fanout_apps.tenants.callers import Caller
from fanout_platform.contracts.control import CancelRequest
from fanout_platform.contracts.fanouts import FanoutRequest, Status
from fanout_platform.contracts.limits import TIMED_OUT, UNSTARTED_OVER_BUDGET
from fanout_platform.contracts.scheduling import STOPPED_EARLY
from fanout_platform.db.statements import Query
from fanout_platform.db.transactions import Lock, locked, planned_afresh
from fanout_platform.errors import Unavailable

# Runs are locked for moments, unless the host that is writing them froze.
PATIENCE_SECONDS = 8
PAUSE_SECONDS = 0.01
# stopAfter flags a fan-out as cancelled, which workers of any release obey, and adds a verdict.
STOP_AFTER = "stop_after"
# The status and the error that a stopped fan-out's runs end with.
OUTCOMES: dict[str, tuple[str, str]] = {
    STOP_AFTER: ("cancelled", STOPPED_EARLY),
    Fanout.Stop.CANCELLED: ("cancelled", "cancelled"),
    Fanout.Stop.TIMED_OUT: ("cancelled", TIMED_OUT),
    Fanout.Stop.BUDGET_EXCEEDED: ("failed", UNSTARTED_OVER_BUDGET),
}


class StoppedRuns(NamedTuple):
    stop_reason: str
    keys: list[int]


def cancel(caller: Caller, request: CancelRequest) -> Status:
    fanout = find_fanout(request.fanout_id)
    if request.run_ids:
        cancel_runs(caller, fanout, request.run_ids)
    else:
        cancel_tree(caller, fanout)
    return read_status(request.fanout_id)


def cancel_tree(caller: Caller, fanout: Fanout) -> bool:
    """Returns whether anything was left to cancel."""
    with tree_lock(fanout.root_id), planned_afresh():
        if flagged := flag(fanout, Fanout.Stop.CANCELLED):
            events.record_action(caller, "cancelled", fanout)
    finish_stopping(fanout.root_id)
    return bool(flagged)


def cancel_runs(caller: Caller, fanout: Fanout, run_ids: list[str]) -> int:
    """Returns how many of them had not ended."""

    def record(ended: int) -> None:
        events.record_action(caller, "cancelled", fanout, runs=ended)

    ended = end_children(fanout, find_child_keys(fanout, run_ids), "cancelled", "cancelled", record)
    finish_stopping(fanout.root_id)
    return ended


def pause(caller: Caller, request: FanoutRequest) -> Status:
    set_paused(caller, find_fanout(request.fanout_id), True)
    return read_status(request.fanout_id)


def resume(caller: Caller, request: FanoutRequest) -> Status:
    set_paused(caller, find_fanout(request.fanout_id), False)
    return read_status(request.fanout_id)


def set_paused(caller: Caller, fanout: Fanout, paused: bool) -> bool:
    """Returns whether that changed anything."""
    others = fanout.subtree().exclude(paused=paused)
    with tree_lock(fanout.root_id), planned_afresh():
        changing = in_lock_order(others.filter(ended_at=None) if paused else others)
        if changed := changing.update(paused=paused):
            events.record_action(caller, "paused" if paused else "resumed", fanout)
        if not paused:
            announce_tree(fanout.root_id)
    return bool(changed)


def announce_tree(root_key: int) -> None:
    """Tell the workers that a tree may have runs to claim again."""
    SQL.run("announce_tree", root=root_key)


def finish_stopping(root_key: int) -> None:
    """End the runs of a tree's stopped fan-outs. The sweeper takes over any that stay locked."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:
        due, ended = end_stopped_runs(root_key)
        if not due:
            return
        if not ended:
            time.sleep(PAUSE_SECONDS)


def end_children(
    fanout: Fanout,
    keys: list[int],
    status: str,
    reason: str,
    on_ended: Callable[[int], None] | None = None,
) -> int:
    """End some of a fan-out's runs out of turn, without widening its maxParallel.

    Returns how many it ended. `on_ended` is told that in each transaction that ends some.
    """
    deadline, total = time.monotonic() + PATIENCE_SECONDS, 0
    while keys := _unfinished_among(keys):
        if time.monotonic() > deadline:
            raise Unavailable("runs_locked", f"{len(keys)} of these runs are locked. Try again.")
        with tree_lock(fanout.root_id), planned_afresh():
            ended = _end_runs(keys, status, reason)
            if ended and on_ended:
                on_ended(ended)
            if ended and fanout.max_parallel < fanout.total:
                fanout.refresh_from_db()
                window_was = fanout.max_parallel + fanout.ended - ended
                SQL.run("renumber", fanout=fanout.id, floor=window_was)
        total += ended
        if ended < len(keys):
            time.sleep(PAUSE_SECONDS)
    return total


def _unfinished_among(keys: list[int]) -> list[int]:
    runs = Run.objects.filter(id__in=each_of(keys), status__in=UNFINISHED_RUNS)
    return sorted(runs.values_list("id", flat=True))


def tree_lock(root_key: int, patience: str | None = None) -> AbstractContextManager[None]:
    """The transaction in which a tree grows or changes its flags. It comes before any row lock."""
    return locked((Lock.TREE, root_key), patience=patience)


def in_lock_order(fanouts: QuerySet[Fanout]) -> QuerySet[Fanout]:
    """The same fan-outs, locked in id order, as settles lock them, before they are updated."""
    ordered = fanouts.order_by("id").select_for_update(no_key=True)
    return Fanout.all_tenants.filter(id__in=each_of(ordered.values_list("id", flat=True)))


def flag(fanout: Fanout, reason: Fanout.Stop) -> int:
    """Mark a subtree as stopped. The first cancel or timeout stands. It needs the tree's lock.

    Returns how many fan-outs it marked.
    """
    final = [Fanout.Stop.CANCELLED, Fanout.Stop.TIMED_OUT]
    live = fanout.subtree().filter(ended_at=None).exclude(stop_reason__in=final)
    return in_lock_order(live).update(stop_reason=reason)


def end_stopped_runs(root_key: int, patience: str | None = None) -> tuple[int, int]:
    """One pass over a tree: how many runs were due to end, and how many of them it ended."""
    with tree_lock(root_key, patience):
        SQL.run("flag_due_stops", root=root_key)
    due = ended = 0
    with tree_lock(root_key, patience):
        # One reason at a time, since a second statement would lock fan-outs out of order.
        for reason, keys in SQL.rows("stopped_runs", StoppedRuns, root=root_key)[:1]:
            with planned_afresh():
                due, ended = len(keys), end_runs(keys, reason)
        if ids.is_job(root_key) and not due:
            SQL.run("end_idle_job", root=root_key)
    return due, ended


def end_runs(keys: list[int], stop_reason: str) -> int:
    """End runs with the outcome that their fan-out's flag calls for."""
    return _end_runs(keys, *OUTCOMES[stop_reason])


def end_decided(fanout_keys: list[int]) -> Query[Settled]:
    """Cancel the rest of fan-outs that have just reached their stopAfter, ahead of the sweeper."""
    status, reason = OUTCOMES[STOP_AFTER]
    return SQL.query("end_decided", Settled, fanouts=fanout_keys, status=status, reason=reason)


def _end_runs(keys: list[int], status: str, reason: str) -> int:
    """End those of these runs that are not locked, and return how many that was."""
    return SQL.rows("end_runs", Settled, keys=keys, status=status, reason=reason)[0].ended
