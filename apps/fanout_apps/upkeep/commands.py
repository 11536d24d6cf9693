"""The deletions that an operator asks for: pruning, and deleting a tenant."""

import time
from collections import Counter
from contextlib import suppress
from datetime import timedelta

from django.db.models.functions import Now

from fanout_apps.fanouts.cache import outputs
from fanout_apps.fanouts.models import Fanout
from fanout_apps.fanouts.transitions.control import finish_stopping, flag, tree_lock
from fanout_apps.schedules.models import Schedule
from fanout_apps.telemetry.models import Webhook
from fanout_apps.tenants.callers import find_tenant
from fanout_apps.tenants.models import ApiKey, Tenant
from fanout_apps.upkeep import deleting
from fanout_apps.upkeep.retention import Pruning, prune_audit_log, prune_logins
from fanout_platform.contracts.admin import Deleted
from fanout_platform.db.transactions import atomic
from fanout_platform.errors import Unavailable

COUNTED = ("trees", "fanouts", "runs", "kept_for_keys")
PAUSE_SECONDS = 0.05


def prune(
    age: timedelta, tenant: str | None, forget_keys: bool, dry_run: bool, forget_cache: bool
) -> Deleted:
    tenants = Tenant.objects.order_by("id") if tenant is None else [find_tenant(tenant)]
    counts = Pruning([each.id for each in tenants], age, forget_keys, dry_run, forget_cache).run()
    if not dry_run:
        outputs.delete_expired()
    if tenant is None and not dry_run:
        prune_audit_log(age)
        prune_logins(age)
    return _finish(counts, dry_run)


def delete_tenant(name: str) -> Deleted:
    """If it is interrupted, doing it again finishes it."""
    tenant = find_tenant(name)
    ApiKey.all_tenants.filter(tenant=tenant, revoked_at=None).update(revoked_at=Now())
    Webhook.all_tenants.filter(tenant=tenant).delete()
    Schedule.all_tenants.filter(tenant=tenant).delete()
    counts: Counter[str] = Counter()
    while True:
        _cancel_all(tenant)
        counts += Pruning([tenant.id], timedelta(0), forget_keys=True, forget_cache=True).run()
        if _delete_if_empty(tenant):
            return _finish(counts)
        time.sleep(PAUSE_SECONDS)


def _finish(counts: Counter[str], dry_run: bool = False) -> Deleted:
    """Chores that must wait for Neo4j are left to the retention thread."""
    if not dry_run:
        with suppress(Unavailable):
            deleting.do_chores()
    counted = {name: counts[name] for name in COUNTED}
    return Deleted(**counted, graph_pending=deleting.graph_is_behind())


def _cancel_all(tenant: Tenant) -> None:
    """Cancelling fences every attempt, so that none can write to a tree that is gone."""
    live = Fanout.all_tenants.filter(tenant=tenant, ended_at=None).values("root_id")
    roots = list(Fanout.all_tenants.filter(id__in=live))
    for root in roots:
        with tree_lock(root.id):
            flag(root, Fanout.Stop.CANCELLED)
    for root in roots:
        finish_stopping(root.id)


@atomic()
def _delete_if_empty(tenant: Tenant) -> bool:
    """Locking the tenant's row makes a concurrent dispatch wait, and then fail its foreign key."""
    if not Tenant.objects.select_for_update().filter(id=tenant.id).first():
        return True
    if Fanout.all_tenants.filter(tenant=tenant).exists():
        return False
    deleting.leave_chores(tenant.id)
    deleting.delete_loose_rows(tenant.id)
    Tenant.objects.filter(id=tenant.id).delete()
    return True
