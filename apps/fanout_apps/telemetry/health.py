"""The one verdict on whether work is going well, which the console, doctor and metrics all give.

It reads what is open and the last hour's few troubles, so history adds nothing to its cost.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple, get_args
from uuid import UUID

from django.db.models import Q, QuerySet
from django.db.models.functions import Now

from fanout_apps.fanouts import ids, outbox
from fanout_apps.fanouts.catalog import usable_by
from fanout_apps.fanouts.models import Worker
from fanout_apps.fanouts.queries.stuck import StuckRow, find_stuck
from fanout_apps.fanouts.queries.wording import NO_REMOTE_WORKER, WORDING, lifting, worded
from fanout_apps.telemetry.models import Webhook
from fanout_apps.tenants.models import Tenant
from fanout_platform.contracts.health import Health, HealthCode, Severity, Trouble
from fanout_platform.db.statements import Statements

SQL = Statements(Path(__file__).with_suffix(".sql"))
RECENT = timedelta(hours=1)
LAGGING_SECONDS = 600
SHOWN_IDS, SHOWN_NAMES, MOST_OF_A_KIND = 3, 5, 10
SAMPLED_FANOUTS, LEAST_FAILURES, FAILING_SHARE = 100, 10, 0.2
SEVERITIES: dict[HealthCode, Severity] = {
    "no_worker": "failed",
    "lease_expired": "failed",
    "idle": "notice",
}
CRASHED = "Its runs were put back. Look in its log, and at its memory if that was SIGKILL."
LOST = "A sweep puts its runs back in the queue. Look at its host and its network."
INDEXER = (
    "Runs are not affected, but the outbox grows until its work is indexed or pruned. "
    "Run one, or one more, of: fanout indexer"
)
WEBHOOKS = "Deliveries are tried again until they succeed. For the cause: fanout webhooks list"


class Refusal(NamedTuple):
    tenant_id: int
    refusals: int
    cause: str  # of the latest


class Failures(NamedTuple):
    tenant_id: int
    failed: int
    ended: int
    worst: list[UUID]


def assess(
    tenants: Collection[Tenant], *, everything: bool = False, stuck: list[StuckRow] | None = None
) -> Health:
    """Judge these tenants' work, and the workers that can serve them.

    With `everything`, all workers count. `stuck` spares a query if the caller has those rows.
    """
    names = {tenant.id: tenant.name for tenant in tenants}
    troubles = [
        *_stuck_work(find_stuck(names) if stuck is None else stuck, names),
        *_workers(Q() if everything else _serving(tenants)),
        *_failing_runs(names),
        *_refusals(names),
        *_deliveries(names),
    ]
    if any(each.code == "no_worker" for each in troubles):
        troubles = [each for each in troubles if each.code != "idle"]
    troubles.sort(key=lambda each: get_args(HealthCode).index(each.code))
    severities = {each.severity for each in troubles}
    if "failed" in severities:
        return Health(state="failing", reasons=troubles)
    return Health(state="degraded" if "warning" in severities else "healthy", reasons=troubles)


def _trouble(
    code: HealthCode,
    detail: str,
    remedy: str,
    count: int,
    public_ids: Sequence[str] = (),
    tenant: str | None = None,
) -> Trouble:
    return Trouble(
        code=code,
        severity=SEVERITIES.get(code, "warning"),
        detail=detail,
        remedy=remedy,
        count=count,
        ids=list(public_ids[:SHOWN_IDS]),
        tenant=tenant,
    )


def _stuck_work(rows: list[StuckRow], names: dict[int, str]) -> Iterator[Trouble]:
    """What people hold up on purpose, by a pause or an approval, is no trouble."""
    groups: dict[tuple[HealthCode, str, str], list[StuckRow]] = defaultdict(list)
    for row in rows:
        if row.code != "paused" and row.code != "awaiting_approval":
            groups[row.code, *_about(row, names[row.tenant_id])].append(row)
    for (code, detail, remedy), held in groups.items():
        owners = {names[row.tenant_id] for row in held}
        tenant = owners.pop() if len(owners) == 1 else None
        public_ids = [row.callers_id for row in held[:SHOWN_IDS]]
        yield _trouble(code, detail, remedy, len(held), public_ids, tenant)


def _about(row: StuckRow, tenant: str) -> tuple[str, str]:
    match row.code:
        case "no_worker":
            return worded(
                "no_worker", row.capability, wording=NO_REMOTE_WORKER if row.is_remote else None
            )
        case "lease_expired":
            return WORDING["lease_expired"]
        case "rate_limited":
            detail = f"{row.held_key} is on hold, because a run was told to back off."
            return detail, lifting(row.held_key)
        case "tenant_limit":
            remedy = WORDING["tenant_limit"][1].format(organization=tenant.partition("/")[0])
            return f"{tenant} is at its limit of runs at once, and work waits behind it.", remedy
    return (
        "Work has been queued for over a minute, behind a limit or busy workers.",
        "To see which, run: fanout explain ID",
    )


def _serving(tenants: Collection[Tenant]) -> Q:
    return Q(capability_ids__overlap=list(usable_by(tenants)))


def _workers(among: Q) -> Iterator[Trouble]:
    crashed = Worker.objects.filter(among, ended_at__gt=Now() - RECENT).exclude(crash=None)
    by_cause = defaultdict(list)
    for name, crash in _named(crashed):
        by_cause[crash].append(name)
    for crash, workers in list(by_cause.items())[:MOST_OF_A_KIND]:
        yield _trouble("worker_crashed", _of_workers(workers, crash), CRASHED, len(workers))
    if lost := [name for name, _ in _named(Worker.objects.lost().filter(among))]:
        detail = _of_workers(lost, "fell silent without stopping")
        yield _trouble("worker_lost", detail, LOST, len(lost))
    if not Worker.live.filter(among).exists():
        remedy = "Start one: fanout worker --capabilities FILE_OR_MODULE"
        yield _trouble("idle", "No worker is live, so new work would wait.", remedy, 1)


def _named(workers: QuerySet[Worker]) -> Iterator[tuple[str, str]]:
    for name, tenant, crash in workers.order_by("-seen_at").values_list("name", "tenant", "crash"):
        yield f"{name} (remote)" if tenant else name, crash or ""


def _of_workers(names: list[str], fate: str) -> str:
    if len(names) == 1:
        return f"The worker {names[0]} {fate} in the last hour."
    listed = ", ".join(names[:SHOWN_NAMES]) + (", …" if len(names) > SHOWN_NAMES else "")
    return f"Each of {len(names):,} workers {fate} in the last hour: {listed}."


def _failing_runs(names: dict[int, str]) -> Iterator[Trouble]:
    rows = SQL.rows("failures", Failures, tenants=list(names), recent=RECENT, most=SAMPLED_FANOUTS)
    for tenant, failed, ended, worst in rows:
        if failed >= LEAST_FAILURES and failed > FAILING_SHARE * ended:
            public_ids = list(map(ids.fanout_id, worst))
            detail = f"{failed:,} of {ended:,} recent runs have failed."
            remedy = f"For the causes, see: fanout explain {public_ids[0]}"
            yield _trouble("runs_failing", detail, remedy, failed, public_ids, names[tenant])


def _refusals(names: dict[int, str]) -> Iterator[Trouble]:
    for tenant, count, cause in SQL.rows("refusals", Refusal, tenants=list(names), recent=RECENT):
        what = "a dispatch" if count == 1 else f"{count:,} dispatches"
        detail = f"A limit refused {what} in the last hour."
        yield _trouble("refused", detail, cause, count, tenant=names[tenant])


def _deliveries(names: dict[int, str]) -> Iterator[Trouble]:
    """A webhook's URL and its error may hold a token, so only its id is given."""
    failing = Webhook.all_tenants.filter(tenant__in=names).exclude(last_error=None).order_by("id")
    for public_id, tenant in failing.values_list("public_id", "tenant"):
        detail = f"The webhook {public_id} is failing."
        yield _trouble("webhook_failing", detail, WEBHOOKS, 1, [public_id], names[tenant])
    for kind, lags in sorted(lags_by_kind(names).items()):
        if count := sum(lag.waiting for lag in lags if lag.oldest_seconds > LAGGING_SECONDS):
            who, remedy = ("A webhook", WEBHOOKS) if kind == "webhook" else (kind, INDEXER)
            detail = f"{who.capitalize()} is over 10 minutes behind, with {count:,} to go."
            yield _trouble("lagging", detail, remedy, count)


def lags_by_kind(tenant_ids: Collection[int]) -> dict[str, list[outbox.Lag]]:
    """Each webhook is a consumer of its own, and all are of one kind."""
    lags: dict[str, list[outbox.Lag]] = defaultdict(list, recall=[], graph=[], webhook=[])
    for consumer, lag in outbox.lag(*tenant_ids).items() if tenant_ids else ():
        lags[consumer.partition(":")[0]].append(lag)
    return lags
