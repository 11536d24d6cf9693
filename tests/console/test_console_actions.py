import re

import pytest
from django.test import Client as Visitor

from fanout_apps.schedules.models import Schedule
from fanout_apps.tenants.callers import authenticate
from fanout_apps.tenants.models import Tenant
from fanout_platform.errors import Unauthorized
from tests.console.world import REVIEWING, act, audited, read, report, secret_in
from tests.support.by_hand import HandWorker


def test_an_action_waits_for_its_confirmation_and_is_audited(client, catalog, operator):
    fanout = client.map("test.echo", [1]).fanout_id
    assert "Yes, cancel" in read(operator, f"act/cancel/?id={fanout}")
    forger = Visitor(enforce_csrf_checks=True)
    forger.cookies = operator.cookies
    assert act(forger, "cancel", fanout).status_code == 403
    assert (client.status(fanout).status, audited()) == ("pending", [])

    act(operator, "cancel", fanout)
    assert (client.status(fanout).status, audited()) == ("cancelled", [("Cancel", fanout, False)])
    assert client.events(fanout).events[0].data["actor"] == "console:operator"
    assert "console:operator" in read(operator, "audit/")


def test_one_refusal_in_bulk_does_not_stop_the_rest(client, catalog, operator):
    busy, ended = (client.map("test.echo", [1]).fanout_id for _ in range(2))
    client.cancel(ended)
    assert "is still pending" in act(operator, "retry", busy, ended).text
    assert client.status(ended).status == "pending"
    assert audited() == [("Retry", busy, True), ("Retry", ended, False)]
    act(operator, "pause", busy, ended)
    assert [client.status(each).paused for each in (busy, ended)] == [True, True]
    assert "Select at least one" in act(operator, "resume").text


def test_actions_on_runs_touch_only_those_selected(client, catalog, operator):
    fanout = client.map("test.echo", [1, 2, 3]).fanout_id
    runs = [each.run_id for each in client.results(fanout)]
    assert "No run is selected" in act(operator, "cancel-runs", fanout).text
    act(operator, "cancel-runs", fanout, run_ids=runs[:2])
    assert [each.status for each in client.results(fanout)] == ["cancelled", "cancelled", "pending"]
    client.cancel(fanout)
    assert (
        "greater than 0" in act(operator, "retry-runs", fanout, run_ids=runs, max_cost_usd=-1).text
    )
    act(operator, "retry-runs", fanout, run_ids=runs[1])
    assert [each.status for each in client.results(fanout)] == ["cancelled", "pending", "cancelled"]


def test_a_retry_that_leaves_failures_below_points_to_the_deep_option(client, catalog, operator):
    hand = HandWorker(catalog.values())
    root = client.map("test.echo", [1]).fanout_id
    [parent] = hand.claim()
    hand.dispatch(parent, 1)
    hand.fail(hand.claim())
    hand.complete([parent])
    page = act(operator, "retry", root).text
    assert "Every run had succeeded" not in page
    assert "Also redo failures below runs that succeeded" in page
    assert "Retried 1 run." in act(operator, "retry", root, deep="on").text
    hand.complete(hand.claim())
    assert "Every run had succeeded" in act(operator, "retry", root).text


def test_an_execution_is_rejected_retried_and_cancelled(client, processes, operator):
    processes.worker(REVIEWING)
    started = client.executions.start(workload="audit", input=report("r"), wait_seconds=60)

    def at_rest():
        return client.executions.get(started.execution_id, wait_seconds=60)

    act(operator, "reject", started.approval_id, note="not today")
    assert at_rest().status == "rejected"
    assert "rejected by console:operator: not today" in read(operator, f"go/{started.execution_id}")
    assert "already rejected" in act(operator, "approve", started.approval_id).text
    act(operator, "retry", started.execution_id)
    assert at_rest().status == "waiting"
    for address in (f"go/{started.execution_id}", f"act/approve/?id={at_rest().approval_id}"):
        assert "rejected before by console:operator: not today" in read(operator, address)
    act(operator, "cancel", started.execution_id)
    assert at_rest().status == "cancelled"
    assert "Cancelled by console:operator" in read(operator, f"go/{started.execution_id}")


def test_a_key_is_shown_once_and_can_be_revoked(tenant, operator):
    secret = secret_in(act(operator, "create-key", tenant.name, role="dispatcher"))
    key = authenticate(secret).actor
    for address in (f"go/{key}", "audit/"):
        assert key in read(operator, address)
        assert secret not in read(operator, address)
    for name, actor in [("nightly", key), ("other", "key_other")]:
        Schedule.all_tenants.bulk_create([Schedule(tenant=tenant, name=name, saved_by=actor)])
    act(operator, "revoke-key", key)
    assert "saved are kept: nightly." in read(operator, "audit/")
    with pytest.raises(Unauthorized):
        authenticate(secret)


def test_a_key_reads_logs_only_if_that_is_ticked(tenant, operator):
    for ticked in ({}, {"logs": "on"}):
        secret = secret_in(act(operator, "create-key", tenant.name, role="reader", **ticked))
        assert authenticate(secret).may_read_logs == bool(ticked)
        assert ("reads logs" in read(operator, "tenants/acme/prod/")) == bool(ticked)


def test_a_key_cannot_do_more_than_its_maker(tenant, visit):
    manager = visit("manager", tenant, manage=True)
    roles = ("reader", "dispatcher", "approver")
    answers = [act(manager, "create-key", tenant.name, role=role).status_code for role in roles]
    assert answers == [200, 400, 400]


def test_a_webhook_shows_its_secret_once_and_its_url_to_managers(tenant, operator, visit):
    form = {"url": "http://localhost/token", "events": "execution.finished"}
    secret = secret_in(act(operator, "create-webhook", tenant.name, **form))
    page = read(operator, "tenants/acme/prod/")
    assert (secret[:6], secret in page, form["url"] in page) == ("whsec_", False, True)
    assert form["url"] not in read(visit("reader", tenant), "tenants/acme/prod/")
    act(operator, "delete-webhook", re.search("hook_[0-9a-f]+", page)[0])
    assert "No webhooks" in read(operator, "tenants/acme/prod/")


def test_limits_follow_the_rules_of_the_command(tenant, operator):
    limits = {"width": 1000, "depth": 3, "descendants": 250}
    said = act(operator, "limits", "acme", **limits).text
    assert "width from 100 to 1000, descendants from 250 to 2500" in said
    assert "100000" in act(operator, "limits", "acme", **limits | {"width": 10**6}).text
    tenant.organization.refresh_from_db()
    assert tenant.organization.width == 1000
    limits |= {"width": 1000, "descendants": 2500}
    assert "to 30d" in act(operator, "limits", "acme", **limits, retention="30d").text
    assert "from 30d to no limit" in act(operator, "limits", "acme", **limits).text


def test_only_a_superuser_makes_an_organization(operator, visit):
    for name in ("acme/test", "globex/prod", "acme/no spaces"):
        act(operator, "create-tenant", "new", name=name)
    act(visit("root", superuser=True), "create-tenant", "new", name="initech/prod")
    assert {each.name for each in Tenant.objects.all()} == {
        "acme/prod",
        "acme/test",
        "initech/prod",
    }


def test_an_action_never_leads_off_the_site(operator):
    for elsewhere in ("//example.com", "https://example.com", "javascript:alert(1)"):
        assert operator.post(f"/admin/act/sweep/?id=all&next={elsewhere}").url == "/admin/"
