"""The dispatches and joins of running attempts, made for many of them at once.

A function that takes a batch gives, for each member, its answer or its refusal.
"""

import json
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from typing import NamedTuple
from uuid import UUID

from fanout_apps.fanouts import dispatch, ids
from fanout_apps.fanouts.events import recording_refusals
from fanout_apps.fanouts.models import Fanout
from fanout_apps.fanouts.queries.aggregate import read_small
from fanout_apps.fanouts.statements import SQL
from fanout_apps.fanouts.transitions.control import STOP_AFTER, end_runs
from fanout_apps.fanouts.transitions.journal import AttemptKey, revoked
from fanout_apps.tenants.callers import Caller
from fanout_apps.tenants.scope import tenant_scope
from fanout_platform.contracts.fanouts import Aggregate
from fanout_platform.contracts.limits import budget_spent, check_depth, check_descendants
from fanout_platform.db.transactions import Lock, locked
from fanout_platform.errors import Conflict, FanoutError
from fanout_platform.sdk.entries import Dispatch, Join, Joined
from fanout_platform.sdk.replays import StoredTask, check_same_tasks


class Parent(NamedTuple):
    """Where a run stands in its tree, and the tasks that it has dispatched under one key."""

    root_id: int | None  # None if the run has been deleted
    depth: int
    ancestor_runs: list[int]
    earlier: UUID | None
    capabilities: list[str] | None
    labels: list[str | None] | None
    inputs: list[str] | None


class Fence(NamedTuple):
    n: int
    has_dispatched: bool


class Ancestor(NamedTuple):
    id: int
    depth: int
    descendants: int
    deadline: datetime | None
    paused: bool
    stop_reason: str | None
    verdict: str | None
    priority: int
    stage_parallel: int | None
    has_stop_after: bool
    fresh: bool


class RunsBelow(NamedTuple):
    run: int
    runs: int


class JoinRow(NamedTuple):
    fanout_key: int | None  # None unless the run dispatched it
    finished: bool | None  # None if the attempt has been fenced
    abandoned: list[str]


@dataclass(eq=False)
class Nested:
    """One attempt's dispatch, on its way from being asked for to its `answer`."""

    caller: Caller
    key: AttemptKey
    entry: Dispatch
    answer: str | FanoutError | None = None
    stop_reason: str | None = None


class Admitted(NamedTuple):
    nested: Nested
    parent: Parent
    limits: dispatch.Allowance
    batch: dispatch.Batch

    @property
    def ancestor_runs(self) -> list[int]:
        return [*self.parent.ancestor_runs, self.nested.key.run]


def dispatch_all(asked: Sequence[Nested]) -> list[str | FanoutError]:
    # A try whose connection broke may commit while this one waits. The next round then finds it.
    while unanswered := [each for each in asked if each.answer is None]:
        if admitted := _admit(unanswered):
            _grow_trees(admitted)
    for each in asked:
        if each.stop_reason:  # it must end now, or it would store the refusal as its own failure
            end_runs([each.key.run], each.stop_reason)
        if isinstance(each.answer, FanoutError):
            _record_refusal(each, each.answer)
    return [each.answer for each in asked if each.answer]


def dispatch_one(caller: Caller, key: AttemptKey, entry: Dispatch) -> str:
    if isinstance(answer := dispatch_all([Nested(caller, key, entry)])[0], FanoutError):
        raise answer
    return answer


def _admit(asked: list[Nested]) -> list[Admitted]:
    """Answer the replays and the refusals, and give the rest."""
    runs, keys = [each.key.run for each in asked], [each.entry.key for each in asked]
    parents = SQL.rows("parents", Parent, runs=runs, keys=keys)
    read_rules, admitted = cache(dispatch.read_rules), []
    for each, parent in zip(asked, parents, strict=True):
        tenant_id, tasks, mismatch = each.caller.tenant_id, each.entry.request.tasks, None
        try:
            if not parent.root_id:
                raise revoked()
            if parent.earlier and not (mismatch := _mismatch(each, parent)):
                each.answer = ids.fanout_id(parent.earlier)
                continue
            rules = read_rules(tenant_id, dispatch.names_in(tasks), internal=each.entry.internal)
            batch = dispatch.admit(tenant_id, tasks, rules)
            check_depth(rules.limits, parent.depth + 1)
            if mismatch:
                # If these tasks were refused and the run gave their key to others, they must be
                # refused in the same way again.
                check_descendants(rules.limits, _descendants_beside(parent), len(batch))
                raise mismatch
            admitted.append(Admitted(each, parent, rules.limits, batch))
        except FanoutError as refusal:
            each.answer = refusal
    return admitted


def _mismatch(nested: Nested, parent: Parent) -> Conflict | None:
    columns = parent.capabilities or (), parent.labels or (), parent.inputs or ()
    stored = list(map(StoredTask, *columns))
    try:
        check_same_tasks(nested.entry.key, stored, nested.entry.request.tasks)
    except Conflict as mismatch:
        return mismatch
    return None


def _descendants_beside(parent: Parent) -> int:
    earlier = Fanout.all_tenants.get(uuid=str(parent.earlier))
    if ids.is_job(earlier.root_id):
        [runs] = _sizes_of_records(earlier.ancestor_runs[:1]).values()
        return runs - earlier.descendants
    top = Fanout.all_tenants.filter(id__in=earlier.ancestor_keys, depth=1).first() or earlier
    return top.descendants - earlier.descendants


def _sizes_of_records(runs: list[int]) -> dict[int, int]:
    """A job has no cap on descendants. Each of its runs has one, and counts against it itself."""
    rows = SQL.rows("runs_below", RunsBelow, runs=runs) if runs else []
    return {run: below + 1 for run, below in rows}


def _grow_trees(admitted: list[Admitted]) -> None:
    """Under the trees' locks, insert all that still fits under their caps, in key order."""
    admitted.sort(key=lambda each: each.nested.key)
    asked = [{**each.nested.key._asdict(), "key": each.nested.entry.key} for each in admitted]
    above = {ids.fanout_key_of(run) for each in admitted for run in each.ancestor_runs}
    with locked(*{(Lock.TREE, each.parent.root_id or 0) for each in admitted}):
        fences = dict(SQL.rows("lock_parents", Fence, asked=json.dumps(asked)))
        ancestors = {row.id: row for row in SQL.rows("lock_ancestors", Ancestor, keys=list(above))}
        in_jobs = [each for each in admitted if ids.is_job(each.parent.root_id or 0)]
        records = _sizes_of_records([each.ancestor_runs[0] for each in in_jobs])
        added: Counter[int] = Counter()
        new: dict[Nested, dispatch.NewFanout] = {}
        for number, each in enumerate(admitted, 1):
            try:
                if number not in fences:
                    raise revoked()
                if not fences[number]:
                    new[each.nested] = _place(each, ancestors, added, records)
            except FanoutError as refusal:
                each.nested.answer = refusal
        if new:
            SQL.run("add_descendants", keys=list(added), counts=list(added.values()))
        made = dispatch.insert(list(new.values())) if new else []
    for nested, fanout_id in zip(new, made, strict=True):
        nested.answer = fanout_id


def _place(
    admitted: Admitted, ancestors: dict[int, Ancestor], added: Counter[int], records: dict[int, int]
) -> dispatch.NewFanout:
    """Find room for one fan-out beside those already `added`, and count it there too."""
    nested, parent, limits, batch = admitted
    lineage = [ancestors[ids.fanout_key_of(run)] for run in admitted.ancestor_runs]
    own = lineage[-1]
    if own.stop_reason and own.stop_reason != Fanout.Stop.BUDGET_EXCEEDED:
        nested.stop_reason = STOP_AFTER if own.verdict else own.stop_reason
        raise revoked()
    if any(each.stop_reason == Fanout.Stop.BUDGET_EXCEEDED for each in lineage):
        raise budget_spent()
    existing = sum(each.descendants + added[each.id] for each in lineage if each.depth == 1)
    check_descendants(limits, records.get(top := admitted.ancestor_runs[0], existing), len(batch))
    if top in records:
        records[top] += len(batch)
    added.update({each.id: len(batch) for each in lineage})
    placement = dispatch.Placement(
        depth=parent.depth + 1,
        root=parent.root_id,
        parent_run=nested.key.run,
        ancestor_runs=admitted.ancestor_runs,
        dispatch_key=nested.entry.key,
        awaited_by=0 if parent.depth else None,
        deadline=own.deadline,
        paused=own.paused,
        priority=own.priority,
        fresh=own.fresh,
        below_stop_after=any(each.has_stop_after for each in lineage),
    )
    request = nested.entry.request
    if own.stage_parallel:
        request = request.model_copy(update={"max_parallel": own.stage_parallel})
    with dispatch.traced(nested.caller, len(batch)) as sender:
        return dispatch.NewFanout(sender, batch, request, placement)


def _record_refusal(nested: Nested, refusal: FanoutError) -> None:
    run = nested.key.run
    recording = recording_refusals(ids.fanout_key_of(run), run)
    with suppress(FanoutError), tenant_scope(nested.caller.tenant_id), recording:
        raise refusal


def is_own(key: AttemptKey, fanout_id: str) -> bool:
    """Whether this run dispatched that fan-out, and no retry has replaced it."""
    own = Fanout.objects.filter(parent_run_id=key.run, dispatch_key__isnull=False)
    uuid = ids.parse_uuid("fan", fanout_id)
    return uuid is not None and own.filter(uuid=uuid).exists()


def join_all(asked: Sequence[tuple[AttemptKey, Join]]) -> list[Joined | Conflict | None]:
    """Once a join is `finished`, no retry reopens its fan-out until the run has ended."""
    given = [
        {**key._asdict(), "n": number, "uuid": ids.parse_uuid("fan", entry.fanout_id)}
        for number, (key, entry) in sorted(enumerate(asked), key=lambda each: each[1][0])
    ]
    rows = SQL.rows("join", JoinRow, asked=json.dumps(given, default=str))
    reads = {
        number: (row.fanout_key, entry.read)
        for number, ((_, entry), row) in enumerate(zip(asked, rows, strict=True))
        if row.fanout_key and row.finished and entry.read
    }
    aggregates = dict(zip(reads, read_small(list(reads.values())), strict=True))
    return [_joined(row, aggregates.get(number)) for number, row in enumerate(rows)]


def _joined(row: JoinRow, aggregate: Aggregate | None) -> Joined | Conflict | None:
    if not row.fanout_key:
        return None
    return revoked() if row.finished is None else Joined(row.finished, row.abandoned, aggregate)
