"""Retrying: running unsuccessful runs again, and redoing the work that used their outcomes."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime
from decimal import Decimal
from typing import NamedTuple

from django.db.models import F, Q, QuerySet

from fanout_apps.fanouts import events, ids
from fanout_apps.fanouts.cache.lookups import look_up_again
from fanout_apps.fanouts.dispatch import line_up
from fanout_apps.fanouts.models import Approval, Event, Fanout, Run, Step
from fanout_apps.fanouts.queries import feed
from fanout_apps.fanouts.queries.failures import runs_by_cause
from fanout_apps.fanouts.queries.lookups import each_of, find_child_keys, find_fanout
from fanout_apps.fanouts.queries.status import scheduling, status_of
from fanout_apps.fanouts.statements import SQL
from fanout_apps.fanouts.transitions import waits
from fanout_apps.fanouts.transitions.control import (
    announce_tree,
    finish_stopping,
    flag,
    in_lock_order,
    tree_lock,
)
from fanout_apps.tenants.callers import Caller
from fanout_platform.contracts.control import Retried, RetryOptions, RetryRequest
from fanout_platform.data import payloads
from fanout_platform.db.transactions import planned_afresh
from fanout_platform.errors import Conflict, not_found


class Unsuccessful(NamedTuple):
    fanout_id: int
    keys: list[int]


def retry(caller: Caller, request: RetryRequest) -> Retried:
    target = find_fanout(request.fanout_id)
    keys = find_child_keys(target, request.run_ids) if request.run_ids else None
    retried = reopen(caller, target, request, keys)
    target = find_fanout(request.fanout_id)
    return Retried.from_row(status_of(target), **scheduling(target), retried=retried)


def reopen(caller: Caller, target: Fanout, request: RetryOptions, keys: list[int] | None) -> int:
    """Retry a fan-out at any depth, or only some of its children. Returns how many runs reopen."""
    # Runs below a failed one must have ended before they can be reopened.
    finish_stopping(target.root_id)
    with tree_lock(target.root_id), planned_afresh():
        locked = in_lock_order(_within_reach(target, keys, deep=request.deep))
        tree = {each.id: each for each in locked.order_by("depth", "id")}
        if not tree:  # it has just been pruned
            raise not_found("fan-out", target.callers_id)
        if (earlier := _done_before(target, request)) is not None:
            return earlier
        _renew([tree[key] for key in (*target.ancestor_keys, target.id)], request)
        plan = Plan(tree)
        wanted = runs_by_cause(target, request.cause) if request.cause else {target.id: keys}
        plan.choose(wanted, deep=request.deep)
        retried = plan.carry_out()
        if target.open_until and not request.cause and not plan.chosen[target.id]:
            _take_input_again(target)
        key = request.idempotency_key
        keyed = {"idempotencyKey": key, "digest": _digest(request)} if key else {}
        if retried or key or target.open_until:
            events.record_action(caller, "retried", target, runs=retried, **keyed)
        announce_tree(target.root_id)
    return retried


def _take_input_again(job: Fanout) -> None:
    """Reopen a stopped job that has no run to retry."""
    SQL.run("reopen", fanout=job.id, tenant=job.tenant_id, keys=[], lineage=[job.id])


def _within_reach(target: Fanout, keys: list[int] | None, *, deep: bool) -> QuerySet[Fanout]:
    """The tree. A job may have millions of fan-outs, so of that only what a retry can touch."""
    tree = Fanout.objects.filter(root_id=target.root_id)
    if not ids.is_job(target.root_id):
        return tree
    records = target.ancestor_runs[:1] or keys
    if records is None:
        in_lock_order(tree.filter(id=target.id))  # so that it cannot end with one more failure
        records = SQL.rows("unsuccessful_runs", Unsuccessful, fanouts=[target.id])[0].keys
        if deep:
            below = tree.filter(Q(failed__gt=0) | Q(cancelled__gt=0), depth__gt=1)
            records += below.values_list("ancestor_runs__0", flat=True)
    return tree.filter(Q(id=target.root_id) | Q(ancestor_runs__0__in=each_of(records)))


def _done_before(target: Fanout, request: RetryOptions) -> int | None:
    """How many runs this very request reopened, if it has been carried out."""
    if not (key := request.idempotency_key):
        return None
    retries = Event.objects.filter(fanout=target, kind="agent.subagent.retried")
    earlier = retries.filter(data__idempotencyKey=key).values_list("data", flat=True).first()
    if earlier and earlier["digest"] != _digest(request):
        raise Conflict(
            "idempotency_conflict",
            f"The idempotencyKey {key!r} was used for a retry with other options. Use a new key.",
        )
    return int(earlier["runs"]) if earlier else None


def _digest(request: RetryOptions) -> str:
    options = request.model_dump(
        exclude={each for each in ("deep", "cause") if not getattr(request, each)}
    )
    return hashlib.sha256(payloads.dumps(options).encode()).hexdigest()[:16]


def _renew(lineage: list[Fanout], request: RetryOptions) -> None:
    """Check that the last fan-out of a lineage can be retried, and set its budget and timeout."""
    target = lineage[-1]
    if any(each.is_replaced for each in lineage):
        raise Conflict(
            "replaced",
            f"An earlier retry replaced {target.callers_id}, so nothing would use its outcome. "
            f"To see what took its place, run: fanout tree {lineage[0].callers_id}",
        )
    _check_finished(target)
    if request.max_cost_usd:
        target.max_cost_usd = Decimal(str(request.max_cost_usd))
    for each in lineage:
        if each.max_cost_usd is not None and each.cost_usd >= each.max_cost_usd:
            raise Conflict(
                "budget_exceeded",
                f"{each.callers_id} has spent ${float(each.cost_usd):g} already. Retry it with "
                f"{'' if each is target else 'deep and '}a maxCostUsd above that.",
            )
    target.timeout_seconds = request.timeout_seconds or target.timeout_seconds
    target.save(update_fields=["max_cost_usd", "timeout_seconds"])


def _check_finished(fanout: Fanout) -> None:
    if not fanout.ended_at:
        raise Conflict(
            "not_finished",
            f"{fanout.callers_id} is still {fanout.status}. Wait for it, or cancel it.",
        )


class Plan:
    """Which runs of a locked tree start again, and what each of them must forget first."""

    def __init__(self, tree: dict[int, Fanout]) -> None:
        self.tree = tree  # parents come first
        self.dispatched: dict[int, list[Fanout]] = defaultdict(list)  # by parent run
        for fanout in tree.values():
            if fanout.parent_run_id and not fanout.is_replaced:
                self.dispatched[fanout.parent_run_id].append(fanout)
        delegating = Run.objects.filter(id__in=each_of(self.dispatched)).exclude(delegated_to=None)
        self.delegated = set(delegating.values_list("delegated_to", flat=True))
        self.unsuccessful = _unsuccessful_runs(tree)
        self.chosen: dict[int, set[int]] = defaultdict(set)  # run keys, by fan-out

    def choose(self, wanted: Mapping[int, list[int] | None], *, deep: bool) -> None:
        """`wanted` has run keys by fan-out, where None stands for all of its runs."""
        for target, keys in wanted.items():
            some = None if keys is None else set(keys)
            self._choose_below(self.tree[target], some, deep=deep, is_target=True)
        if not any(self.chosen.values()):
            return
        for target in wanted:
            self._choose_above(self.tree[target])
        for fanout in reversed(self.tree.values()):
            is_used = fanout.used_since or fanout.uuid in self.delegated
            if self.chosen[fanout.id] and fanout.parent_run_id and is_used:
                self.chosen[ids.fanout_key_of(fanout.parent_run_id)].add(fanout.parent_run_id)

    def _choose_above(self, target: Fanout) -> None:
        """Nothing can run below a run that has failed, so that one starts again too, with the work
        that its failure cut short."""
        on_the_way = [self.tree[key] for key in (*target.ancestor_keys, target.id)]
        for run, own in zip(target.ancestor_runs, on_the_way[1:], strict=True):
            if run in self.unsuccessful[above := ids.fanout_key_of(run)]:
                self.chosen[above].add(run)
                for other in self.dispatched[run]:
                    if _was_cut_short(other, beside=own):
                        self._choose_below(other, None, deep=False)

    def _choose_below(
        self, fanout: Fanout, keys: set[int] | None, *, deep: bool, is_target: bool = False
    ) -> None:
        failed = self.unsuccessful[fanout.id]
        if fanout.verdict == "completed" and not is_target:  # it has all the successes it needs
            failed = set()
        self.chosen[fanout.id] |= failed if keys is None else failed & keys
        first = ids.first_run_key(fanout.id)
        everyone = range(first, first + fanout.total) if keys is None else keys
        for run in everyone if deep else self.chosen[fanout.id]:
            if run in self.unsuccessful[fanout.id] and run not in self.chosen[fanout.id]:
                continue  # it stays cancelled, so nothing could run below it
            for nested in self.dispatched.get(run, ()):
                self._choose_below(nested, None, deep=deep)

    def carry_out(self) -> int:
        """Reopen the chosen runs, and return how many that was."""
        replaced: set[int] = set()
        reopened = 0
        for fanout in self.tree.values():
            lineage = [*fanout.ancestor_keys, fanout.id]
            if not (keys := sorted(self.chosen[fanout.id])) or replaced.intersection(lineage):
                continue
            _check_finished(fanout)
            for run in keys:
                if self.dispatched.get(run):
                    replaced.update(self._forget_what_is_outdated(run))
            if not fanout.depth:  # an execution that was rejected asks again
                rejected = Approval.objects.filter(run_id__in=keys, status="rejected")
                rejected.update(superseded=True)
            requeue(fanout, keys, self.tree[fanout.root_id])
            reopened += len(keys)
        return reopened

    def _forget_what_is_outdated(self, run: int) -> list[int]:
        """Drop all that a run stored after it first used an outcome that will now change.

        Returns the fan-outs that were dropped, which the run will dispatch again.
        """
        own = self.dispatched[run]
        uses = [self._used_by_code(each) for each in own if self.chosen[each.id]]
        since = min(filter(None, uses), default=None)
        to_join = Q(joined_at=None) | Q(joined_at__gte=since) if since else Q(joined_at=None)
        # Multiplying by 0 keeps a NULL, which marks a fan-out whose joins are not recorded.
        Fanout.objects.filter(to_join, parent_run_id=run).update(
            joined_at=None, awaited_by=F("awaited_by") * 0
        )
        if not since:
            return []
        Step.objects.filter(run_id=run, stored_at__gt=since).delete()
        waits.forget_since(run, since)
        gates = Approval.objects.filter(run_id=run, before_start=False, requested_at__gt=since)
        gates.update(superseded=True)
        Run.objects.filter(id=run).update(delegated_to=None)
        outdated = [each for each in own if each.created_at > since]
        for fanout in outdated:
            _replace(fanout)
        return [fanout.id for fanout in outdated]

    def _used_by_code(self, fanout: Fanout) -> datetime | None:
        """A run that only handed its outcome over to a fan-out need not run its code again."""
        return fanout.joined_at if fanout.uuid in self.delegated else fanout.used_since


def requeue(fanout: Fanout, keys: list[int], root: Fanout) -> None:
    """Put ended runs back in the queue. Their fan-out and its unfinished runs must be locked."""
    lineage = [*fanout.ancestor_keys, fanout.id]
    waits.forget_unanswered(keys)
    SQL.run("reopen", fanout=fanout.id, tenant=fanout.tenant_id, keys=keys, lineage=lineage)
    look_up_again(fanout, keys)
    feed.unlist(fanout, keys, root)
    line_up(fanout.id, keys)


def _was_cut_short(fanout: Fanout, beside: Fanout) -> bool:
    """Whether it was stopped before its parent could use it. An earlier stage was used already."""
    came_before = fanout.used_since and fanout.used_since <= beside.created_at
    was_stopped = bool(fanout.stop_reason) and not fanout.verdict
    return was_stopped and not (fanout is beside or fanout.joined_at or came_before)


def _unsuccessful_runs(tree: dict[int, Fanout]) -> dict[int, set[int]]:
    """The keys of failed and cancelled runs, by fan-out."""
    with_failures = [each.id for each in tree.values() if each.failed + each.cancelled]
    found: dict[int, set[int]] = defaultdict(set)
    for row in SQL.rows("unsuccessful_runs", Unsuccessful, fanouts=with_failures):
        found[row.fanout_id] = set(row.keys)
    root = next(iter(tree.values()))
    if root.outcome not in (None, "completed"):  # a failed execution's driver still completes
        found[root.id].add(ids.first_run_key(root.id))
    return found


def _replace(fanout: Fanout) -> None:
    """Keep a fan-out as history, but free its dispatch key and its share of the descendant cap."""
    Fanout.objects.filter(id=fanout.id).update(dispatch_key=None)
    above = Fanout.objects.filter(id__in=fanout.ancestor_keys)
    above.update(descendants=F("descendants") - fanout.descendants)
    if not fanout.ended_at or fanout.descendants > fanout.total:
        flag(fanout, Fanout.Stop.CANCELLED)
