"""Logins, under Fanout's own settings."""

import pytest
from django.contrib.auth.models import Permission, User

from fanout_apps.console.models import AuditRecord
from tests.console.conftest import PASSWORD
from tests.console.test_console_settings import log_in
from tests.console.world import HOSTILE, act, read

EVERYTHING = {"is_active": "on", "is_staff": "on", "is_superuser": "on"}


@pytest.fixture
def root(visit, settings):
    settings.PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
    return visit("root", superuser=True)


def address(name, page="change"):
    return f"/admin/auth/user/{User.objects.get(username=name).pk}/{page}/"


def save(root, name, memberships=(), **fields):
    [inline] = root.get(address(name)).context["inline_admin_formsets"]
    rows = {"TOTAL_FORMS": len(memberships), "INITIAL_FORMS": 0}
    rows |= {f"{n}-{k}": v for n, row in enumerate(memberships) for k, v in row.items()}
    form = {f"{inline.formset.prefix}-{key}": value for key, value in rows.items()}
    return root.post(address(name), form | fields | {"username": name})


def test_every_change_to_staff_is_audited(tenant, root, visit):
    visit("ann")
    save(root, "ann", [{"organization": tenant.organization_id, "approve": "on"}], **EVERYTHING)
    password = {"password1": PASSWORD, "password2": PASSWORD, "usable_password": "true"}
    root.post(address("ann", "password"), password)
    root.post(address("ann", "delete"), {"post": "yes"})
    records = AuditRecord.objects.filter(actor="console:root", target="ann").order_by("id")
    assert list(records.values_list("action", "outcome", "organization__name")) == [
        ("Change login", "Superuser status: on.", None),
        ("Grant access", "ann may read, approve.", "acme"),
        ("Change login", "Password changed.", None),
        ("Delete login", "Deleted.", None),
    ]


def test_the_last_superuser_cannot_leave(root, visit):
    for name in EVERYTHING:
        rest = {key: value for key, value in EVERYTHING.items() if key != name}
        assert "Nobody else could manage" in save(root, "root", **rest).text
    assert "Nobody else could manage" in root.post(address("root", "delete"), {"post": "yes"}).text
    visit("heir", superuser=True)
    everyone = {"_selected_action": list(User.objects.values_list("pk", flat=True))}
    root.post("/admin/auth/user/", everyone | {"action": "delete_selected", "post": "yes"})
    assert User.objects.filter(is_active=True, is_staff=True, is_superuser=True).count() == 2
    assert save(root, "root", is_active="on").status_code == 302


def test_djangos_permissions_are_not_offered_and_give_nothing(root, visit):
    page = root.get(address("root")).text
    assert 'name="is_superuser"' in page
    for gone in ('name="user_permissions"', 'name="groups"', "/auth/group/"):
        assert gone not in page
    ann = visit("ann")
    User.objects.get(username="ann").user_permissions.set(Permission.objects.all())
    assert ann.get(address("ann")).status_code == 403


def test_a_superuser_unlocks_a_login(root, operator):
    User.objects.create_superuser("ann", password=PASSWORD)
    for name in ("ann", HOSTILE) * 5:
        log_in(name, "wrong")
    assert log_in("ann", PASSWORD).status_code == 429
    page = read(root, "staff/")
    assert ("act/unlock/?id=ann" in page, "&lt;img" in page, "<img src=x" in page) == (1, 1, 0)
    assert "unlock" not in read(operator, "staff/")
    assert "ann: Unlocked." in act(root, "unlock", "ann").text
    assert "was not locked" in act(root, "unlock", "ann").text
    assert log_in("ann", PASSWORD).status_code == 302
