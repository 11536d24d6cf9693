"""Fan-outs by their counters alone: one, a list or a tree."""

from functools import partial
from typing import Any, cast

from django.db.models import Q, Sum

from fanout_apps.fanouts import ids
from fanout_apps.fanouts.answers import Watch, when_ended
from fanout_apps.fanouts.models import Approval, Fanout
from fanout_apps.fanouts.models.fanout import in_state
from fanout_apps.fanouts.queries import lookups
from fanout_apps.fanouts.queries.lookups import find_fanout
from fanout_apps.tenants.callers import Caller
from fanout_platform.contracts.fanouts import (
    ExecutionStatus,
    FanoutList,
    ListRequest,
    Status,
    StatusRequest,
)
from fanout_platform.contracts.insight import PagedRequest, Tree, TreeNode


def status(caller: Caller, request: StatusRequest) -> Status | Watch[Status]:
    read = partial(read_status, request.fanout_id)
    return when_ended(request.fanout_id, request.wait_seconds, read)


def read_status(fanout_id: str) -> Status:
    return status_of(find_fanout(fanout_id))


def list_fanouts(caller: Caller, request: ListRequest) -> FanoutList:
    filters = request.model_dump(include={"name", "parent_message_id"}, exclude_none=True)
    roots = Fanout.objects.filter(parent_run=None, depth=1, **filters)
    if request.status:
        roots = roots.filter(in_state(request.status))
    if request.cursor:
        roots = roots.filter(id__lt=find_fanout(request.cursor).id)
    page, cursor = lookups.newest_first(roots, request.limit)
    return FanoutList(fanouts=[status_of(fanout) for fanout in page], next_cursor=cursor)


def shown_status(fanout: Fanout) -> ExecutionStatus:
    """At depth 0, the status of the execution.

    That differs from its driver's, which completes whether or not the execution succeeded.
    """
    shown = fanout.state
    if not fanout.depth:
        if Approval.all_tenants.filter(root=fanout, status="pending").exists():
            return "waiting"
        if shown == "completed" and fanout.outcome:
            shown = fanout.outcome
    return cast(ExecutionStatus, shown)


def counts(fanout: Fanout) -> dict[str, Any]:
    """The fields that every view of a fan-out starts with."""
    return {
        "fanout_id": fanout.public_id,
        "status": shown_status(fanout),
        "total_children": fanout.total,
        "completed_children": fanout.completed,
        "failed_children": fanout.failed,
    }


def scheduling(fanout: Fanout) -> dict[str, Any]:
    """The fields of `Scheduling` that a fan-out uses."""
    is_limited = fanout.max_parallel < fanout.most_runs
    fields = {
        "priority": fanout.priority,
        "start_at": fanout.start_at,
        "stop_after": fanout.stop_after,
        "max_parallel": fanout.max_parallel if is_limited else fanout.stage_parallel,
        "max_cost_usd": fanout.max_cost_usd and float(fanout.max_cost_usd),
        "timeout_seconds": fanout.timeout_seconds,
        "deadline": fanout.deadline,
    }
    return {name: value for name, value in fields.items() if value}


def savings(fanout: Fanout) -> dict[str, Any]:
    """The fields `cached_children` and `saved_usd`, or none if there was no hit.

    Like its cost, the money covers all that is below it. An execution's children are its stages'.
    """
    own, total, dollars = fanout.cached, fanout.cached, fanout.saved_usd
    if fanout.descendants > fanout.total:
        children = Q(depth=max(fanout.depth, 1)) & (Q(id=fanout.id) | ~Q(dispatch_key=None))
        sums = fanout.subtree().aggregate(
            own=Sum("cached", filter=children, default=0),
            total=Sum("cached", default=0),
            dollars=Sum("saved_usd", default=0),
        )
        own, total, dollars = sums["own"], sums["total"], sums["dollars"]
    return {"cached_children": own, "saved_usd": float(dollars)} if total else {}


def status_of(fanout: Fanout) -> Status:
    return Status.from_row(
        fanout,
        **counts(fanout),
        **scheduling(fanout),
        cancelled_children=fanout.cancelled,
        paused=fanout.is_paused,
    )


def tree(caller: Caller, request: PagedRequest) -> Tree:
    subtree = find_fanout(request.fanout_id).subtree().order_by("id")
    with_parents = subtree.select_related("parent_run__fanout").defer(
        "parent_run__input", "parent_run__output"
    )
    rows, cursor = lookups.by_position(with_parents, request.cursor, request.limit)
    return Tree(fanouts=[_node(fanout) for fanout in rows], next_cursor=cursor)


def _node(fanout: Fanout) -> TreeNode:
    parent = fanout.parent_run
    return TreeNode.from_row(
        fanout,
        **counts(fanout),
        cancelled_children=fanout.cancelled,
        parent_fanout_id=ids.fanout_id(parent.fanout.uuid) if parent else None,
        parent_run_id=parent.public_id if parent else None,
        **({"replaced": True} if fanout.is_replaced else {}),
    )
