"""Firing: a schedule's fan-out, its outcome and its next time are stored in one commit.

That commit holds the schedule's row, so a time fires once whichever hosts try it and die.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import NamedTuple

from fanout_apps.executions.start import admit_execution
from fanout_apps.fanouts import ids
from fanout_apps.fanouts.dispatch import (
    NewFanout,
    Rules,
    admit_as_root,
    insert,
    names_in,
    new_root,
    read_rules,
)
from fanout_apps.fanouts.events import record_action, recording_refusals
from fanout_apps.fanouts.models import Fanout
from fanout_apps.fanouts.queries.lookups import find_fanout
from fanout_apps.fanouts.statements import database_time
from fanout_apps.fanouts.transitions.control import end_stopped_runs, flag, tree_lock
from fanout_apps.fanouts.transitions.sweep import PATIENCE
from fanout_apps.schedules.models import Schedule
from fanout_apps.tenants.scope import tenant_scope
from fanout_platform.contracts.executions import StartRequest
from fanout_platform.contracts.fanouts import DispatchRequest
from fanout_platform.contracts.schedules import Firing, still_running
from fanout_platform.data import payloads
from fanout_platform.data.cron import Cron
from fanout_platform.db.statements import Statements
from fanout_platform.db.transactions import locked
from fanout_platform.errors import Conflict, FanoutError

SQL = Statements(Path(__file__).with_suffix(".sql"))

IN_THE_EVENT = ("schedule", "dueAt", "missedSince", "actor")
# A supervisor cancels this many earlier firings in one turn. With more, the schedule stays due.
MOST_CANCELLED = 10

ReadRules = Callable[[int, frozenset[str]], Rules]


class Unfinished(NamedTuple):
    schedule: int
    root: int


def admit(schedule: Schedule, rules_for: ReadRules = read_rules) -> NewFanout:
    """Check the body against the catalog and the tenant's limits as they are now."""
    tenant_id, body = schedule.tenant_id, payloads.loads(schedule.body)
    if schedule.kind == "execution":
        start = StartRequest.parse(body)
        return new_root(schedule.caller, admit_execution(tenant_id, start), start, depth=0)
    request = DispatchRequest.parse(body)
    batch = admit_as_root(tenant_id, request.tasks, rules_for(tenant_id, names_in(request.tasks)))
    return new_root(schedule.caller, batch, request)


def fire_due(keys: Sequence[int]) -> None:
    """Fire those of these schedules that are due, and that nobody else is firing or changing."""
    with locked(patience=PATIENCE):
        now = database_time()
        due = Schedule.all_tenants.filter(id__in=keys, next_at__lte=now)
        if not (schedules := list(due.select_for_update(skip_locked=True))):
            return
        unfinished, rules_for = _unfinished(schedules, MOST_CANCELLED + 1), cache(read_rules)
        firings, admitted = {}, {}
        for schedule in schedules:
            earlier = unfinished[schedule.id]
            try:
                new = _prepare(schedule, earlier[:MOST_CANCELLED], rules_for, PATIENCE)
            except FanoutError as refusal:
                firings[schedule] = _advance(schedule, now)
                firings[schedule].prevented_by(refusal)
            else:
                if len(earlier) <= MOST_CANCELLED:
                    firings[schedule], admitted[schedule] = _advance(schedule, now), new
        made = insert(list(admitted.values())) if admitted else []
        for schedule, fanout_id in zip(admitted, made, strict=True):
            assert fanout_id  # an insert leaves out only those whose idempotency key is taken
            is_execution = schedule.kind == "execution"
            firings[schedule].naming(ids.as_execution_id(fanout_id) if is_execution else fanout_id)
        _record(firings)


def fire_now(schedule: Schedule, actor: str, idempotency_key: str | None) -> Fanout:
    """Fire a schedule whose row the caller has locked. A skip or a refusal is raised."""
    new = _prepare(schedule, _unfinished([schedule])[schedule.id], read_rules, None)
    new.options.idempotency_key = idempotency_key
    [fanout_id] = insert([new])
    if fanout_id is None:
        raise key_is_taken(idempotency_key)
    started = find_fanout(fanout_id)
    firing = Firing(outcome="started", at=started.created_at).naming(started.callers_id)
    _record({schedule: firing}, actor=actor)
    return started


def key_is_taken(key: str | None) -> Conflict:
    return Conflict(
        "idempotency_conflict",
        f"The idempotencyKey {key!r} was used for other work. Use a new key for new work.",
    )


def note_failure(key: int) -> None:
    """Show that a schedule could not be fired. It stays due, so no time is lost."""
    with locked(patience=PATIENCE):
        firing = Firing(
            outcome="refused",
            at=database_time(),
            code="internal_error",
            detail="It could not be fired, and will be tried again. A worker's log has the cause.",
        )
        Schedule.all_tenants.filter(id=key).update(last_firing=payloads.dumps(firing.wire()))


def _advance(schedule: Schedule, now: datetime) -> Firing:
    """Move the schedule past `now`."""
    assert schedule.next_at
    cron = Cron(schedule.cron, schedule.timezone)
    firing = Firing.due(cron, schedule.next_at, now)
    schedule.next_at = cron.after(now)
    return firing


def _unfinished(schedules: list[Schedule], most: int | None = None) -> dict[int, list[Fanout]]:
    """By schedule, the roots of the earlier work that its `overlap` is about."""
    keys = [each.id for each in schedules if each.overlap != "allow"]
    rows = SQL.rows("unfinished", Unfinished, keys=keys, most=most) if keys else []
    roots = Fanout.all_tenants.in_bulk([row.root for row in rows])
    found = defaultdict(list)
    for row in rows:
        if root := roots.get(row.root):  # it may have ended and been pruned just now
            found[row.schedule].append(root)
    return found


def _prepare(
    schedule: Schedule, unfinished: list[Fanout], rules_for: ReadRules, patience: str | None
) -> NewFanout:
    """Admit the body and apply `overlap`. Nothing is cancelled for a body that is refused."""
    if unfinished and schedule.overlap == "skip":
        raise still_running(unfinished[0].callers_id)
    with tenant_scope(schedule.tenant_id):
        with recording_refusals():
            new = admit(schedule, rules_for)
        for root in unfinished:
            with tree_lock(root.id, patience):
                flag(root, Fanout.Stop.CANCELLED)
                record_action(schedule.caller, "cancelled", root)
            end_stopped_runs(root.id, patience)  # the sweep ends any that are locked
    return new


def _record(firings: dict[Schedule, Firing], actor: str | None = None) -> None:
    """`actor` is who ran it by hand."""
    rows: list[dict[str, object]] = []
    for schedule, firing in firings.items():
        wire = firing.wire()
        about = wire | {"schedule": schedule.name, "actor": actor}
        rows.append(
            {
                "id": schedule.id,
                "tenant": schedule.tenant_id,
                "next_at": schedule.next_at,
                "firing": payloads.dumps(wire),
                "uuid": ids.parse_fanout_id(firing.fanout_id or firing.execution_id or ""),
                "event": {name: about[name] for name in IN_THE_EVENT if about.get(name)},
            }
        )
    SQL.run("record", fired=json.dumps(rows, default=str))
