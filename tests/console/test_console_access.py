"""Who may see and do what, on every page and action."""

import re
from types import SimpleNamespace
from urllib.parse import quote

import pytest
from django.contrib.auth.models import User
from django.db import connection
from django.test import Client as Visitor

from fanout_apps.console.actions import ACTIONS
from fanout_apps.console.models import AuditRecord, Membership
from fanout_apps.console.urls import PAGES
from fanout_apps.tenants.accounts import Limits, create_tenant, set_limits
from tests.console.world import (
    HOSTILE,
    LISTS,
    REVIEWING,
    actions,
    details,
    every_page,
    populate,
    read,
)

UNTARGETED = {"sweep": "all", "create-tenant": "new"}
FOR_SUPERUSERS = ("grant", "remove-member", "unlock")


@pytest.fixture
def reviewer(catalog, processes):
    return processes.worker(REVIEWING)


def test_every_page_is_for_staff_alone(database):
    customer = Visitor()
    customer.force_login(
        User.objects.create(username="c"), "django.contrib.auth.backends.ModelBackend"
    )
    for visitor in (Visitor(), customer):
        for route, _, _ in PAGES:
            response = visitor.get(f"/admin/{re.sub('<.*?>', 'x', route)}")
            assert response.url.startswith("/admin/login/"), route


def test_another_organization_is_as_if_it_did_not_exist(reviewer, tenant, operator, visit):
    theirs = populate(create_tenant("globex/prod"), "their secret")
    unknown = SimpleNamespace(
        **{name: re.sub("globex|(?<=_)....|(?=/$)", "0000", v) for name, v in vars(theirs).items()}
    )

    def said(response):
        return response.status_code, response.text.partition('id="region"')[2].partition("</p>")[0]

    for real, invented in zip(details(theirs), details(unknown), strict=True):
        answer = said(operator.get(f"/admin/{real}", follow=True))
        assert answer == said(operator.get(f"/admin/{invented}", follow=True))
        assert answer[0] == 404, real
    assert {*actions(theirs), *UNTARGETED, *FOR_SUPERUSERS} == set(ACTIONS)
    for address, form in actions(theirs).values():
        read(operator, address, 404)
        assert operator.post(f"/admin/{address}", form).status_code == 404
    assert not AuditRecord.objects.filter(actor="console:operator").exists()

    for visitor in (operator, visit("stranger")):
        for address in LISTS:
            assert not re.search("their secret|globex|fan_|exe_|apr_", read(visitor, address))
        for address in ("charts/", "charts/?window=24+h"):
            assert not any(each.peak for each in visitor.get(f"/admin/{address}").context["charts"])
        assert not any(each.value for each in visitor.get("/admin/metrics/").context["figures"])
    read(operator, "charts/?tenant=globex/prod", 404)
    assert "not one of the available" in read(operator, "fanouts/?tenant=globex/prod")
    assert operator.get("/admin/auth/user/").status_code == 403
    names = "app_label=fanout_console&model_name=membership&field_name=user"
    assert operator.get(f"/admin/autocomplete/?{names}").status_code == 403

    member = visit("member", create_tenant("globex/prod"))
    assert all(each.peak for each in member.get("/admin/charts/").context["charts"])
    assert "their secret" in read(member, "")


def test_each_action_needs_its_own_permission_in_that_organization(reviewer, tenant, visit):
    world = populate(tenant, "work")
    untargeted = {name: (f"act/{name}/?id={target}", {}) for name, target in UNTARGETED.items()}
    for lacking in ("operate", "approve", "manage"):
        others = {each: each != lacking for each in ("operate", "approve", "manage")}
        visitor = visit(lacking, tenant, **others)
        for name, (address, form) in (actions(world) | untargeted).items():
            refused = ACTIONS[name].permission == lacking
            read(visitor, address, 403 if refused else 200)
            assert not refused or visitor.post(f"/admin/{address}", form).status_code == 403

    reader = visit("reader", tenant)
    for address in [*LISTS, *details(world)]:
        assert "/admin/act/" not in read(reader, address)
    powers = {"operate": True, "approve": True, "manage": True}
    elsewhere = create_tenant("globex/prod").organization
    Membership.objects.create(
        user=User.objects.get(username="reader"), organization=elsewhere, **powers
    )
    for address, form in actions(world).values():
        assert reader.post(f"/admin/{address}", form).status_code == 403
    assert not AuditRecord.objects.filter(actor__startswith="console:").exists()


def test_only_a_superuser_changes_memberships(tenant, operator, visit):
    root, member = visit("root", superuser=True), visit("member")
    form = {"login": "member", "organization": "acme", "approve": "on"}
    own = Membership.objects.get().id
    for name in FOR_SUPERUSERS:
        assert operator.post(f"/admin/act/{name}/?id={own}", form).status_code == 403
    for field in ("login", "organization"):
        refusal = root.post("/admin/act/grant/?id=new", form | {field: "nobody"})
        assert (refusal.status_code, "nobody" in refusal.text) == (400, True)
    assert "acme/prod" not in read(member, "tenants/")

    granted = root.post("/admin/act/grant/?id=new&next=/admin/staff/", form, follow=True)
    assert "member may read, approve in acme." in granted.text
    assert "acme/prod" in read(member, "tenants/")
    assert [each.user.username for each in member.get("/admin/staff/").context["page"].rows] == [
        "member"
    ]
    theirs = Membership.objects.get(user__username="member")
    root.post(f"/admin/act/remove-member/?id={theirs.id}")
    assert "acme/prod" not in read(member, "tenants/")
    assert AuditRecord.objects.filter(action="Remove", target="member in acme").exists()
    read(root, "act/remove-member/?id=x", 404)


def test_text_stays_text_on_every_page(reviewer, tenant, operator):
    world = populate(tenant, HOSTILE)
    given = quote(HOSTILE)
    echoing = [
        *(f"fanouts/?{name}={given}" for name in ("q", "tenant", "before")),
        f"executions/?name={given}&status={given}",
        f"approvals/?status={given}",
        f"tenants/?name={given}",
        f"audit/?q={given}",
        f"fanouts/{world.fanout}/?label={given}&causes={given}&status={given}&from={given}",
        f"act/retry-runs/?id={world.fanout}&run={given}&next=/{given}",
    ]
    visited = set()
    for address in [*every_page(world), *echoing]:
        response = operator.get(f"/admin/{address}", follow=True)
        assert response.status_code == 200, address
        assert "<img src=x" not in response.text, address
        visited.add(response.resolver_match.url_name)
    assert visited | {"go"} == {name for _, _, name in PAGES}
    for address, form in actions(world).values():
        answer = operator.post(f"/admin/{address}", form | {"note": HOSTILE}, follow=True)
        assert answer.status_code in (200, 400), address
        assert "<img src=x" not in answer.text, address
    assert "&lt;img src=x" in read(operator, "audit/")
    for address in ("fanouts/?q=%00", "go/%00", "tenants/%00/", "runs/x/", "act/x/"):
        read(operator, address, 404)


def test_the_number_of_queries_does_not_grow_with_the_data(reviewer, tenant, visit):
    others = [create_tenant(f"acme/other{n}") for n in range(3)]
    root = visit("root", superuser=True)

    seen = []

    def note(execute, statement, *rest):
        seen.append(statement)
        return execute(statement, *rest)

    def counts(world):
        found = []
        for address in every_page(world):
            seen.clear()
            with connection.execute_wrapper(note):
                read(root, address)
            assert not re.search('"__count" FROM "fanout_(run|fanout|event)"', " ".join(seen))
            assert 0 < len(seen) < 40, address
            found.append(len(seen))
        return found

    few = counts(populate(tenant, "work"))
    for other in others:
        populate(other, "work")
    world = populate(tenant, "work", width=15)
    assert dict(zip(every_page(world), counts(world), strict=True)) == dict(
        zip(every_page(world), few, strict=True)
    )


def test_staff_see_only_the_capabilities_that_they_may_run(reviewer, tenant, operator):
    assert "docs.review" in read(operator, "workers/")
    set_limits("acme", Limits(capabilities=["test.*"]))
    for address in ("workers/", "capabilities/", "fanouts/"):
        assert "docs.review" not in read(operator, address)
