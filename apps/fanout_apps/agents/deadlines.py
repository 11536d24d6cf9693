"""`max_wallclock_seconds`, measured on the database's clock from a run's first attempt."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import datetime, timedelta

from django.db.models import Q
from django.db.models.functions import Now

from fanout_apps.agents.budgets import SYNTHESIS_SHARE, exceeded
from fanout_apps.agents.journal import Journal
from fanout_apps.agents.models import Meter
from fanout_apps.fanouts import ids
from fanout_apps.fanouts.models import Approval, Event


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
    """A retry starts the clock again, as it does a fan-out's, and it stops for approvals."""
    retries = Event.objects.filter(
        fanout_id=ids.fanout_key_of(meter.run_id), run_id=meter.run_id, kind="agent.run.retried"
    )
    since = max([meter.started_at, *retries.values_list("at", flat=True)])
    below = Q(run_id=meter.run_id) | Q(run__fanout__ancestor_runs__contains=[meter.run_id])
    approvals = Approval.objects.filter(below, root_id=root).order_by("requested_at")
    used = timedelta()
    for asked, decided in approvals.values_list("requested_at", "decided_at"):
        used += max(asked - since, timedelta())
        since = max(since, decided or now)
    return (used + now - since).total_seconds()
