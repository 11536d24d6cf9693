"""Limits on turns, cost and time.

Before each model call, the most that it can cost is reserved against every budget above it.
"""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from typing import NamedTuple
from uuid import UUID

from django.db.models import BigIntegerField, BooleanField, ExpressionWrapper, F, Q, Value
from django.db.models.functions import Now

from fanout_apps.agents.journal import Journal, Placed, tree_locks
from fanout_apps.agents.models import Meter, Reservation
from fanout_apps.fanouts import ids
from fanout_apps.fanouts.models import Approval, Event, Fanout, Run
from fanout_apps.fanouts.transitions.journal import AttemptKey, fenced, lock_attempts, revoked
from fanout_platform.contracts.limits import first_affordable
from fanout_platform.errors import FanoutError, LimitExceeded
from fanout_platform.workloads import Budget

# Of a workload's budget, the analysts leave this much and one turn for the synthesis.
SYNTHESIS_SHARE = Decimal("0.2")


class Ask(NamedTuple):
    journal: Placed
    call: UUID
    costs_usd: Sequence[Decimal]  # of the longest answer, and of ever shorter ones
    leave_share: bool = False
    is_turn: bool = True


@dataclass
class Reserved:
    """A live call is still in flight, so its answer may yet free some. A lost one never will."""

    live_calls: int = 0
    live_usd: Decimal = Decimal(0)
    lost_usd: Decimal = Decimal(0)


class CostBudget(NamedTuple):
    name: str
    at_best: Decimal  # what will be left if the calls in flight cost nothing
    reserved: Reserved


def exceeded(detail: str) -> LimitExceeded:
    return LimitExceeded("budget_exceeded", detail)


def start_meter(key: AttemptKey, owner: str, budget: Budget) -> None:
    with fenced(key):
        limits = budget.model_dump() | {"owner": owner}
        Meter.objects.get_or_create(run_id=key.run, defaults=limits)


def limits_cost(journal: Journal) -> bool:
    meters = Meter.objects.filter(run__in=journal.lineage, max_cost_usd__isnull=False)
    above = Fanout.objects.filter(id__in=[*journal.fanout.ancestor_keys, journal.fanout.id])
    return meters.exists() or above.exclude(max_cost_usd=None).exists()


def limits_calls(journal: Journal) -> bool:
    meters = Meter.objects.filter(run__in=journal.lineage, max_turns__isnull=False)
    return meters.exists() or limits_cost(journal)


def reserve_all(asks: list[Ask]) -> list[int | FanoutError | None]:
    """Reserve for each ask the first cost that fits, and give its index or the refusal.

    None means to wait for calls in flight, and ask again.
    """
    with tree_locks(each.journal for each in asks):
        current = lock_attempts([each.journal.key for each in asks])
        ledger = Ledger(asks)
        answers = [
            ledger.answer(each) if each.journal.key in current else revoked() for each in asks
        ]
        # An ask whose reply was lost comes again, and may by then have another answer.
        Reservation.all_tenants.filter(id__in=[each.call for each in asks]).delete()
        Reservation.all_tenants.bulk_create(ledger.granted)
    return answers


class Ledger:
    """The budgets above some runs, with all that is reserved in their trees, which are locked."""

    def __init__(self, asks: list[Ask]) -> None:
        # What is reserved at and below each run, and each fan-out.
        self.by_run: defaultdict[int, Reserved] = defaultdict(Reserved)
        self.by_fanout: defaultdict[int, Reserved] = defaultdict(Reserved)
        self.granted: list[Reservation] = []
        earlier = Reservation.all_tenants.filter(
            root_id__in={each.journal.fanout.root_id for each in asks}
        ).exclude(id__in=[each.call for each in asks])
        is_live = Q(run__status="running", run__attempts=F("attempt"))
        for row in earlier.values_list(
            "lineage", "cost_usd", ExpressionWrapper(is_live, BooleanField())
        ):
            self._count(*row)
        # Spend is read last. A user's agent reports it and then releases, under no lock.
        runs = {run for each in asks for run in each.journal.lineage}
        self.meters = {each.run_id: each for each in Meter.all_tenants.filter(run__in=runs)}
        self.spent = _spent(
            [run for run, meter in self.meters.items() if meter.max_cost_usd is not None]
        )
        capped = Fanout.all_tenants.filter(id__in=set(map(ids.fanout_key_of, runs)))
        self.capped = capped.exclude(max_cost_usd=None).in_bulk()

    def answer(self, ask: Ask) -> int | FanoutError | None:
        try:
            return self._reserve(ask)
        except LimitExceeded as refusal:
            return refusal

    def _reserve(self, ask: Ask) -> int | None:
        journal, (run, attempt) = ask.journal, ask.journal.key
        meters = [self.meters[each] for each in journal.lineage if each in self.meters]
        shared = [each for each in meters if ask.leave_share and each.run_id != run]
        turn_is_free = [
            self._has_turn(each, spare=each in shared) for each in meters if ask.is_turn
        ]
        budgets = list(self._cost_budgets(journal, meters, shared))
        choice = first_affordable(ask.costs_usd, [(each.at_best, each.name) for each in budgets])
        cost_usd = ask.costs_usd[choice]
        fits = all(cost_usd <= each.at_best - each.reserved.live_usd for each in budgets)
        if not (fits and all(turn_is_free)):
            return None
        self._count(journal.lineage, cost_usd, True)
        self.granted.append(
            Reservation(
                id=ask.call,
                tenant_id=journal.fanout.tenant_id,
                root_id=journal.fanout.root_id,
                lineage=journal.lineage,
                run_id=run,
                attempt=attempt,
                cost_usd=cost_usd,
            )
        )
        return choice

    def _count(self, lineage: list[int], cost_usd: Decimal, is_live: bool) -> None:
        for run in lineage:
            for total in (self.by_run[run], self.by_fanout[ids.fanout_key_of(run)]):
                if is_live:
                    total.live_calls += 1
                    total.live_usd += cost_usd
                else:
                    total.lost_usd += cost_usd

    def _has_turn(self, meter: Meter, *, spare: bool) -> bool:
        if meter.max_turns is None:
            return True
        left = meter.max_turns - meter.turns - spare
        if left <= 0:
            raise exceeded(f"{meter.owner} has no turn left of its max_turns of {meter.max_turns}.")
        return left > self.by_run[meter.run_id].live_calls

    def _cost_budgets(
        self, journal: Placed, meters: list[Meter], shared: list[Meter]
    ) -> Iterator[CostBudget]:
        def budget(
            name: str, cap: Decimal, spent: Decimal, spare: bool, reserved: Reserved
        ) -> CostBudget:
            usable = cap * (1 - SYNTHESIS_SHARE) if spare else cap
            left = usable - spent - reserved.lost_usd
            return CostBudget(f"{name} of ${float(cap):g}", left, reserved)

        for key in map(ids.fanout_key_of, journal.lineage):
            if (fanout := self.capped.get(key)) and (cap := fanout.max_cost_usd) is not None:
                yield budget(
                    "the maxCostUsd", cap, fanout.cost_usd, bool(shared), self.by_fanout[key]
                )
        for meter in meters:
            if (cap := meter.max_cost_usd) is not None:
                name, run = f"{meter.owner}'s max_cost_usd", meter.run_id
                yield budget(name, cap, self.spent[run], meter in shared, self.by_run[run])


def release(call: UUID) -> None:
    Reservation.objects.filter(id=call).delete()


@asynccontextmanager
async def within_deadline(journal: Journal, leave_share: bool) -> AsyncIterator[None]:
    """Stop the block when the time of this run, or of one above it, is up."""
    left, cause = await journal.query(_nearest_deadline, journal, leave_share)
    if left is not None and left <= 0:
        raise exceeded(cause)
    try:
        async with asyncio.timeout(left) as timeout:
            yield
    except TimeoutError:
        if timeout.expired():
            raise exceeded(cause) from None
        raise


def _spent(runs: list[int]) -> dict[int, Decimal]:
    """By each of these runs and all below it."""
    spent = dict(Run.all_tenants.filter(id__in=runs).values_list("id", "cost_usd"))
    nested = Fanout.all_tenants.filter(parent_run_id__in=runs)
    for run, cost_usd in nested.values_list("parent_run_id", "cost_usd"):
        spent[run] += cost_usd
    return spent


def _nearest_deadline(journal: Journal, leave_share: bool) -> tuple[float | None, str]:
    deadlines = []
    for meter in Meter.objects.filter(run__in=journal.lineage).annotate(now=Now()):
        if seconds := meter.max_wallclock_seconds:
            shared = leave_share and meter.run_id != journal.key.run
            usable = seconds * float(1 - SYNTHESIS_SHARE) if shared else seconds
            cause = f"{meter.owner} has no time left of its max_wallclock_seconds of {seconds:g}."
            used = _seconds_used(meter, journal.fanout.root_id, meter.now)
            deadlines.append((usable - used, cause))
    return min(deadlines, default=(None, ""))


def _seconds_used(meter: Meter, root: int, now: datetime) -> float:
    """The clock restarts at a retry, and stands still while an approval is pending."""
    retries = Event.objects.filter(
        fanout_id=ids.fanout_key_of(meter.run_id), run_id=meter.run_id, kind="agent.run.retried"
    )
    since = max([meter.started_at, *retries.values_list("at", flat=True)])
    key = Value(meter.run_id, BigIntegerField())  # a bare int would be sent in 32 bits
    below = Q(run_id=meter.run_id) | Q(run__fanout__ancestor_runs__contains=[key])
    approvals = Approval.objects.filter(below, root_id=root).order_by("requested_at")
    used = timedelta()
    for asked, decided in approvals.values_list("requested_at", "decided_at"):
        used += max(asked - since, timedelta())
        since = max(since, decided or now)
    return (used + now - since).total_seconds()
