"""Reopening a finished tree for the runs that did not succeed."""

import hashlib
from decimal import Decimal

from fanout_apps.fanouts import events
from fanout_apps.fanouts.control import finish_stopping
from fanout_apps.fanouts.dispatching import line_up
from fanout_apps.fanouts.lookups import find_child_keys, find_fanout
from fanout_apps.fanouts.models import Event, Fanout
from fanout_apps.fanouts.statements import SQL
from fanout_apps.fanouts.statuses import read_status
from fanout_apps.fanouts.stopping import in_lock_order, tree_lock
from fanout_apps.tenants.callers import Caller
from fanout_platform import payloads
from fanout_platform.contracts.control import RetryOptions, RetryRequest
from fanout_platform.contracts.fanouts import Status
from fanout_platform.errors import Conflict, not_found


def retry(caller: Caller, request: RetryRequest) -> Status:
    root = find_fanout(request.fanout_id)
    if root.root.depth == 0:
        execution = root.root.callers_id
        raise Conflict("not_root", f"Retry its execution: fanout executions retry {execution}")
    if root.parent_run_id:
        raise Conflict("not_root", f"Only a root can be retried. Retry {root.root.public_id}.")
    keys = find_child_keys(root, request.run_ids) if request.run_ids else None
    # Runs below a failed one must have ended before they can be reopened.
    finish_stopping(root.id)
    with tree_lock(root.id):
        tree = list(in_lock_order(root.subtree()).order_by("id"))
        if not tree:  # it has just been pruned
            raise not_found("fan-out", request.fanout_id)
        if not is_repeat(root, request):
            renew(tree[0], request.max_cost_usd, request.timeout_seconds)
            announce(caller, root, request, reopen(tree, keys))
    return read_status(request.fanout_id)


def is_repeat(root: Fanout, request: RetryOptions) -> bool:
    """Whether this very request has been carried out. It needs the tree's lock."""
    if not (key := request.idempotency_key):
        return False
    retries = Event.objects.filter(fanout=root, kind="agent.subagent.retried")
    earlier = retries.filter(data__idempotencyKey=key).values_list("data", flat=True).first()
    if earlier and earlier["digest"] != _digest(request):
        raise Conflict(
            "idempotency_conflict",
            f"The idempotencyKey {key!r} was used for a retry with other options. Use a new key.",
        )
    return bool(earlier)


def announce(caller: Caller, root: Fanout, request: RetryOptions, runs: int) -> None:
    """Log the retry, which is also how its key is remembered, and wake the workers."""
    key = request.idempotency_key
    keyed = {"idempotencyKey": key, "digest": _digest(request)} if key else {}
    events.record_action(caller, "retried", root, runs=runs, **keyed)
    SQL.run("announce_tree", root=root.id)


def _digest(request: RetryOptions) -> str:
    return hashlib.sha256(payloads.dumps(request.model_dump()).encode()).hexdigest()[:16]


def renew(root: Fanout, max_cost_usd: float | None, timeout_seconds: float | None) -> None:
    if not root.ended_at:
        raise Conflict(
            "not_finished", f"{root.public_id} is still {root.status}. Wait for it, or cancel it."
        )
    if max_cost_usd:
        root.max_cost_usd = Decimal(str(max_cost_usd))
    if root.max_cost_usd is not None and root.cost_usd >= root.max_cost_usd:
        raise Conflict(
            "budget_exceeded",
            f"It has spent ${float(root.cost_usd):g} already. Retry with a maxCostUsd above that.",
        )
    root.timeout_seconds = timeout_seconds or root.timeout_seconds
    root.save(update_fields=["max_cost_usd", "timeout_seconds"])


def reopen(tree: list[Fanout], keys: list[int] | None) -> int:
    """Reopen runs of `tree[0]`, then those that they dispatched. Parents come first in `tree`."""
    reopened: set[int] = set()
    for fanout in tree:
        is_top = fanout is tree[0]
        if is_top or fanout.parent_run_id in reopened:
            runs = SQL.run(
                "reopen",
                fanout=fanout.id,
                tenant=fanout.tenant_id,
                keys=keys if is_top else None,
                lineage=[*fanout.ancestor_keys, fanout.id],
            )
            reopened.update(run.id for run in runs)
            line_up(fanout.id)
    return len(reopened)
