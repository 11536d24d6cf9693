from datetime import timedelta

import pytest
from axes.models import AccessLog
from django.contrib.sessions.models import Session
from django.db.models.functions import Now

from fanout_apps.console.models import AuditRecord
from fanout_apps.upkeep import retention
from fanout_platform import admin
from tests.support.factories import TenantFactory

DAY = timedelta(days=1)
ALL = {f"{owner} {days}" for owner in ("acme", "other", "nobody") for days in (89, 91)}


def audited():
    return set(AuditRecord.objects.values_list("target", flat=True))


def logins():
    sessions = Session.objects.values_list("session_key", flat=True)
    return {*sessions, *AccessLog.objects.values_list("username", flat=True)}


@pytest.fixture(autouse=True)
def history(tenant):
    owners = {"acme": tenant.organization, "other": TenantFactory().organization, "nobody": None}
    for target in ALL:
        owner, days = target.split()
        at = Now() - int(days) * DAY
        AuditRecord.objects.create(organization=owners[owner], target=target, at=at, refused=False)
    for days in (89, 91):
        AccessLog.objects.create(username=days)
        AccessLog.objects.filter(username=days).update(attempt_time=Now() - days * DAY)
    Session.objects.create(session_key="live", expire_date=Now() + DAY)
    Session.objects.create(session_key="expired", expire_date=Now() - DAY)


def test_prune_takes_what_is_past_both_its_age_and_90_days():
    admin.prune("100d")
    assert (audited(), logins()) == (ALL, {"live", "89", "91"})
    admin.prune("0s")
    assert (audited(), logins()) == ({"acme 89", "other 89", "nobody 89"}, {"live", "89"})


def test_a_retention_takes_only_its_organizations_audit_log():
    admin.limits("acme", retention="1h")
    retention.apply_retention()
    assert (audited(), logins()) == (ALL - {"acme 91"}, {"live", "89"})


def test_a_dry_run_or_one_tenants_deletion_takes_none(tenant):
    admin.prune("0s", dry_run=True)
    admin.prune("0s", tenant=tenant.name)
    admin.delete_tenant(tenant.name)
    assert (audited(), len(logins())) == (ALL, 4)
