"""Deleting finished work past an age, a few whole trees at a time.

Web and worker processes take turns at applying each organization's retention.
"""

import logging
import math
import random
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from pathlib import Path

from django.conf import settings
from django.db.models.functions import Now

from fanout_apps.fanouts.cache import outputs
from fanout_apps.fanouts.dispatch import KEY_LIFETIME
from fanout_apps.fanouts.models import Fanout
from fanout_apps.fanouts.statements import database_time
from fanout_apps.telemetry.models import CONSUMER_PREFIX
from fanout_apps.tenants.models import Tenant
from fanout_apps.upkeep.deleting import delete_trees, do_chores, finished_trees, tally
from fanout_platform.contracts.fanouts import AUTOMATIC_KEY
from fanout_platform.db.connections import borrowed_connection, use_own_pool
from fanout_platform.db.statements import Statements
from fanout_platform.errors import Unavailable

logger = logging.getLogger(__name__)

SQL = Statements(Path(__file__).with_suffix(".sql"))
TURN_SECONDS = 10
FIRST_PAGE, PAGE = 5, 1000  # most passes find nothing, and should read next to nothing
TREES_AT_ONCE, RUNS_AT_ONCE = 50, 5000  # a larger tree goes alone
# Staff can set a retention, and must not be able to cover their tracks with a short one.
SHORTEST_HISTORY = timedelta(days=90)


@dataclass
class Pruning:
    """One pass. It may be interrupted at any moment, and any number may run at once."""

    tenant_keys: list[int]
    age: timedelta
    forget_keys: bool = False
    dry_run: bool = False
    forget_cache: bool = False
    deadline: float = math.inf
    counts: Counter[str] = field(default_factory=Counter)

    def run(self) -> Counter[str]:
        self.now = database_time()
        self.cutoff = self.now - self.age
        for tenant_key in self.tenant_keys:
            for roots in self._batches(tenant_key):
                if self.dry_run:
                    self.counts += tally(finished_trees(roots, self.cutoff))
                else:
                    self.counts += delete_trees(tenant_key, roots, self.cutoff)
            if self.forget_cache and not self.dry_run:
                outputs.delete_stored_before(tenant_key, self.cutoff)
        if not self.dry_run:
            self._delete_what_has_no_tree()
        return self.counts

    def _batches(self, tenant_key: int) -> Iterator[list[int]]:
        roots: list[int] = []
        runs = 0
        for root in filter(self._may_go, self._old_fanouts(tenant_key)):
            if roots and (len(roots) == TREES_AT_ONCE or runs + root.descendants > RUNS_AT_ONCE):
                yield roots
                roots, runs = [], 0
            if time.monotonic() > self.deadline:
                return
            roots.append(root.id)
            runs += root.descendants
        if roots:
            yield roots

    def _old_fanouts(self, tenant_key: int) -> Iterator[Fanout]:
        """Keys rise with time, so the walk can end where the young ones begin."""
        fanouts = Fanout.all_tenants.filter(tenant_id=tenant_key).order_by("id")
        times = ("created_at", "start_at", "ended_at")
        rows = fanouts.only("root", "descendants", "idempotency_key", *times)
        after, size = 0, FIRST_PAGE
        while page := list(rows.filter(id__gt=after)[:size]):
            yield from page
            if len(page) < size or page[-1].created_at >= self.cutoff:
                return
            after, size = page[-1].id, PAGE

    def _may_go(self, fanout: Fanout) -> bool:
        if fanout.id != fanout.root_id or not fanout.ended_at or fanout.ended_at >= self.cutoff:
            return False
        began = min(fanout.start_at or fanout.created_at, fanout.ended_at)
        since = fanout.ended_at if fanout.is_job else began
        key, promised = fanout.idempotency_key, since > self.now - KEY_LIFETIME
        if key and promised and not (self.forget_keys or key.startswith(AUTOMATIC_KEY)):
            self.counts["kept_for_keys"] += 1
            return False
        return True

    def _delete_what_has_no_tree(self) -> None:
        old = {"tenants": self.tenant_keys, "cutoff": self.cutoff, "most": RUNS_AT_ONCE}
        while SQL.column("delete_loose_events", int, **old):
            pass
        after = 0
        while deleted := SQL.column(
            "delete_needless_outbox_rows", int, after=after, webhooks=CONSUMER_PREFIX, **old
        ):
            after = max(deleted)


def prune_audit_log(age: timedelta, tenant_keys: list[int] | None = None) -> None:
    """Prune the log of these tenants' organizations, or with no tenants the whole log."""
    SQL.run("delete_audit_records", age=max(age, SHORTEST_HISTORY), tenants=tenant_keys)


def prune_logins(age: timedelta = SHORTEST_HISTORY) -> None:
    """django-axes clears failed logins by itself, but not its log of the others."""
    if not settings.FANOUT_STANDALONE:  # the logins are the project's
        return
    from axes.models import AccessLog
    from django.contrib.sessions.models import Session

    Session.objects.filter(expire_date__lt=Now()).delete()
    AccessLog.objects.filter(attempt_time__lt=Now() - max(age, SHORTEST_HISTORY)).delete()


def apply_forever() -> None:
    use_own_pool()
    while True:
        time.sleep(TURN_SECONDS * random.uniform(0.5, 1))
        try:
            with borrowed_connection():
                apply_retention()
                outputs.delete_expired()
                do_chores(time.monotonic() + TURN_SECONDS)
        except Unavailable as outage:  # the sweeper and the indexer report these
            logger.debug("Retention waits: %s", outage.detail)
        except Exception:
            logger.exception("Retention could not be applied")


def apply_retention() -> None:
    """Prune for one turn, unless it is another process's."""
    limited = Tenant.objects.filter(organization__retention__isnull=False)
    if not limited.exists() or not SQL.column("take_turn", datetime, seconds=TURN_SECONDS):
        return
    deadline, by_age = time.monotonic() + TURN_SECONDS, defaultdict(list)
    # The order is random, so that a backlog that outlasts a turn does not starve the same tenants.
    for key, age in limited.order_by("?").values_list("id", "organization__retention"):
        if age:
            by_age[age].append(key)
    prune_logins()
    for age, keys in by_age.items():
        prune_audit_log(age, keys)
        if (counts := Pruning(keys, age, forget_cache=True, deadline=deadline).run())["runs"]:
            logger.debug("Pruned %(runs)d runs in %(trees)d trees", counts)
