"""The runs in a tree that did not succeed: how many, why, and what to do about them."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from django.db.models import F, Q

from fanout_apps.fanouts import ids
from fanout_apps.fanouts.catalog import title_of
from fanout_apps.fanouts.models import Fanout, Run
from fanout_apps.fanouts.queries.lookups import cursor_number
from fanout_apps.fanouts.statements import SQL
from fanout_platform.contracts.insight import Reason, ReasonCode
from fanout_platform.data.summaries import clip

SHOWN_CAUSES = 20
LIGHT = (
    *("parent_run", "dispatch_key", "ancestor_runs", "depth"),
    *("failed", "cancelled", "status", "stop_reason"),
)
RAISE_LIMIT = "Raise the limit with: fanout limits {organization} --%s N, and then: {retry}"
REMEDIES: dict[ReasonCode, str] = {
    "width_exceeded": RAISE_LIMIT % "width",
    "depth_exceeded": RAISE_LIMIT % "depth",
    "descendants_exceeded": RAISE_LIMIT % "descendants",
    "budget_exceeded": "Give it a higher budget: {retry} --max-cost-usd N",
    "timed_out": "Give it longer: {retry} --timeout-seconds N",
    "replay_mismatch": "Make every attempt dispatch the same tasks under the same keys, with "
    "ctx.step, and dispatch the work again.",
    "stop_after": "To run the rest too: {retry}",
    "rejected": "To ask again: {retry}",
    "cancelled": "To take them up again: {retry}",
    "failed": "For each attempt's cause, see: fanout events {fanout}. Once it is mended: {retry}",
}
OWN_BUDGET = "Raise the budget in the agent's input or in the workload, and start the work again."


class Cause(NamedTuple):
    """The runs of one capability that ended with the same kind of error, at the same place."""

    capability: str
    status: Literal["failed", "cancelled"]
    kind: str
    runs: int
    depth: int  # of the deepest
    summary: str  # of the first
    keys: list[int]  # of the first few
    secrets: list[int]
    number: int | None = None
    place: str | None = None
    later_causes: int = 0  # the groups that come after it
    later_runs: int = 0

    @property
    def public_id(self) -> str | None:
        return None if self.number is None else self.number.to_bytes(8, signed=True).hex()


class Causes(NamedTuple):
    reasons: list[Reason]  # if there is another page, the last counts what is left
    next_cursor: str | None


def failed_below(fanout: Fanout) -> int:
    """How many runs failed in the fan-outs below this one, or were cut off by their own timeout."""
    if fanout.descendants <= fanout.total:
        return 0
    return sum(
        each.failed + (each.cancelled if each.status == "timed_out" != fanout.stop_reason else 0)
        for each in _with_failures(fanout)
        if each.id != fanout.id
    )


def has_unsuccessful_below(fanout: Fanout) -> bool:
    """Whether any run failed or was cancelled in the fan-outs below this one."""
    return any(each.id != fanout.id for each in _with_failures(fanout))


def causes_of(fanout: Fanout, cursor: str | None = None, *, with_places: bool = False) -> Causes:
    """The failed and cancelled runs at and below a fan-out, by cause, with the commonest first."""
    start, within = cursor_number(cursor), _within(fanout)
    page = {"start": start, "limit": SHOWN_CAUSES}
    groups = SQL.rows("failures_by_cause", Cause, **within, **page) if within["fanouts"] else []
    is_alone = len(groups) == 1 and not start
    reasons = []
    for group in groups if start else [*_drivers_failure(fanout), *groups]:
        reason = Reason(
            code=(code := _code(group)),
            detail=_detail(group, fanout),
            remedy=_remedy(fanout, code, group, is_alone=is_alone),
            runs=group.runs,
            run_ids=list(map(ids.run_id, group.keys, group.secrets)),
        )
        if group.public_id:
            reason.cause = group.public_id
        if group.place and with_places:
            reason.place = group.place
        reasons.append(reason)
    if not (groups and groups[-1].later_causes):
        return Causes(reasons, None)
    cursor = str(start + SHOWN_CAUSES)
    rest = Reason(
        code="failed",
        detail=f"Runs ended for {groups[-1].later_causes:,} other causes.",
        remedy=f"To list them: fanout explain {fanout.callers_id} --cursor {cursor}",
        runs=groups[-1].later_runs,
        run_ids=[],
    )
    return Causes([*reasons, rest], cursor)


def keys_with_cause(
    fanout: Fanout, cause: str, start: int = 0, limit: int | None = None
) -> list[int]:
    """The runs of one group, at and below a fan-out, in order."""
    number = int.from_bytes(bytes.fromhex(cause), signed=True)
    page = {"start": start, "limit": limit}
    return SQL.column("runs_with_cause", int, **_within(fanout), **page, cause=number)


def runs_by_cause(fanout: Fanout, cause: str) -> dict[int, list[int]]:
    """The keys of all the runs of one group, by fan-out."""
    found = defaultdict(list)
    for key in keys_with_cause(fanout, cause):
        found[ids.fanout_key_of(key)].append(key)
    return found


def summary_of_causes(fanout: Fanout) -> str | None:
    """The commonest cause in a sentence or two, for a place that has no room for a list."""
    if not (causes := causes_of(fanout).reasons):
        return None
    total, first = sum(each.runs for each in causes), causes[0]
    share = "" if first.runs == total else f" Of them, {first.runs:,} had this cause."
    count = "1 run" if total == 1 else f"{total:,} runs"
    more = f"For every cause and its remedy, see: fanout explain {fanout.callers_id}"
    return f"{count} did not succeed.{share} {first.detail}\n{more}"


def _within(fanout: Fanout) -> dict[str, Any]:
    """The parameters of `unsuccessful_of`."""
    rows = list(_with_failures(fanout))
    return {"fanouts": [each.id for each in rows], "depths": [each.depth for each in rows]}


def _with_failures(fanout: Fanout) -> Iterator[Fanout]:
    """This fan-out and those below it, that have unsuccessful runs and were not replaced."""
    wanted = Q(failed__gt=0) | Q(cancelled__gt=0) | Q(dispatch_key=None)
    replaced: set[int] = set()
    for each in fanout.subtree().filter(wanted).only(*LIGHT).order_by("id"):
        if each.is_replaced and each.id != fanout.id:
            replaced.add(each.id)
        elif each.failed + each.cancelled and replaced.isdisjoint(each.ancestor_keys):
            yield each


def _drivers_failure(fanout: Fanout) -> Iterator[Cause]:
    """A refused stage or a rejected gate ends an execution, although no run in it has failed."""
    if fanout.outcome not in ("failed", "rejected") or not fanout.outcome_reason:
        return
    runs = Run.all_tenants.select_related("capability").only("secret", "capability__name")
    driver = runs.get(id=ids.first_run_key(fanout.id))
    stages = fanout.subtree().filter(depth=1).exclude(dispatch_key=None).order_by("id")
    if (last := stages.last()) and last.total and not last.completed:
        return  # the runs of that stage give the cause
    yield Cause(
        capability=driver.capability.name,
        status="failed",
        kind=fanout.outcome_reason.partition(":")[0],
        summary=clip(fanout.outcome_reason),
        runs=1,
        depth=0,
        keys=[driver.id],
        secrets=[driver.secret],
    )


def _remedy(fanout: Fanout, code: ReasonCode, group: Cause, *, is_alone: bool) -> str:
    if code == "budget_exceeded" and "maxCostUsd" not in group.summary:
        return OWN_BUDGET
    target = fanout
    if code in ("budget_exceeded", "timed_out"):  # a retry raises only its own fan-out's limits
        target = _owner_of_limit(code, group.keys[0]) or fanout
    is_below = group.depth > max(target.depth, 1)
    if code == "stop_after":  # a retry from above leaves a fan-out that has its successes alone
        target, is_below = Fanout.all_tenants.get(id=ids.fanout_key_of(group.keys[0])), False
    retry = f"fanout {'' if target.depth else 'executions '}retry {target.callers_id}"
    if code == "failed" and group.public_id and not is_alone:  # the others may not be mended yet
        retry += f" --cause {group.public_id}"
    elif is_below:
        retry += " --deep"
    return REMEDIES[code].format(
        retry=retry,
        organization=fanout.tenant.name.partition("/")[0],
        fanout=fanout.callers_id,
    )


def _owner_of_limit(code: ReasonCode, run: int) -> Fanout | None:
    """The fan-out above this run whose timeout or budget stopped it."""
    own = Fanout.all_tenants.get(id=ids.fanout_key_of(run))
    lineage = Fanout.all_tenants.filter(id__in=[*own.ancestor_keys, own.id]).order_by("id")
    if code == "timed_out":
        return lineage.filter(deadline=own.deadline).exclude(timeout_seconds=None).first()
    return lineage.exclude(max_cost_usd=None).order_by(F("max_cost_usd") - F("cost_usd")).first()


def _code(group: Cause) -> ReasonCode:
    if group.kind.startswith("rejected by "):
        return "rejected"
    return next((code for code in REMEDIES if code == group.kind), group.status)


def _detail(group: Cause, fanout: Fanout) -> str:
    title = title_of(group.capability, fanout.name)
    subject = title if title == group.capability else f"The {title}"
    if group.summary == "cancelled":
        return f"{subject} was cancelled."
    return f"{subject} {'failed' if group.status == 'failed' else 'was stopped'}: {group.summary}"
