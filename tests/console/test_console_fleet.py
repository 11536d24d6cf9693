"""Capabilities with their dispatch form, holds, and remote workers."""

import json
import re
from datetime import timedelta
from html import unescape

import pytest
from django.db.models import F

from fanout_apps.console.models import AuditRecord
from fanout_apps.fanouts.models import Capability, Run, Worker
from fanout_apps.fanouts.transitions import holds, settle
from fanout_apps.fanouts.transitions.settle import Kind, Setback
from fanout_apps.tenants.accounts import Limits, create_tenant, set_limits
from fanout_apps.tenants.models import ApiKey
from fanout_platform import Client
from tests.console.world import add_remote_worker, buttons, read, send
from tests.support.by_hand import HandWorker

DISPATCH = "act/dispatch/?id=own.work+in+acme/prod"
SEATS = {
    "type": "object",
    "properties": {"seats": {"type": "integer", "minimum": 1}, "name": {"type": "string"}},
    "required": ["seats"],
}


@pytest.fixture
def stranger(database):
    return Client.local(create_tenant("globex/prod").name)


def test_a_capability_is_shown_whole_and_dispatched_from_its_schema(tenant, operator, visit):
    options = {"rate": "5/m", "token_rate": "9000/m", "cache_edition": "1", "input_schema": SEATS}
    key, _ = add_remote_worker(tenant, "key", description="word " * 700 + "end.", **options)
    assert f"capabilities/{key}/" in read(operator, "capabilities/")
    page = read(operator, f"capabilities/{key}/")
    limits = ["5 starts in 1 min", "9,000 tokens in 1 min", "Outputs are reused", "on hold"]
    for words in ["word end.", "minimum", "enum", "acme/prod alone", *limits]:
        assert words in page
    assert 'value="own.work in acme/prod"' in page

    refusal = send(operator, DISPATCH, status=400, **{"input-seats": 0})
    assert "<p>input.seats does not fit own.work" in refusal
    page = send(operator, DISPATCH, name="By hand", **{"input-seats": 2, "input-name": "Ada"})
    run = Run.all_tenants.get()
    assert (run.input, run.fanout.name) == ('{"seats":2,"name":"Ada"}', "By hand")
    assert "by console:operator" in page
    assert f'capabilities/{key}/">own.work<' in read(operator, f"go/{run.public_id}")
    assert AuditRecord.objects.last().outcome == f"Dispatched {run.fanout}."

    read(visit("sibling", create_tenant("acme/test"), operate=True), DISPATCH[:-4] + "test", 404)
    set_limits("acme", Limits(capabilities=["test.*"]))
    for address in (f"capabilities/{key}/", DISPATCH):
        read(operator, address, 404)


@pytest.mark.parametrize(
    ("schema", "typed", "stored"),
    [
        ({}, {"input": '{"a": [1]}'}, '{"a":[1]}'),
        ({}, {}, "null"),
        ({"type": "string"}, {"input": "12"}, '"12"'),
        (
            {"properties": {"a": False, "b": {"anyOf": [True]}, "c": {"type": ["string", "null"]}}},
            {"input-b": "1", "input-c": "null"},
            '{"b":1,"c":null}',
        ),
    ],
)
def test_any_schema_makes_a_form(tenant, operator, schema, typed, stored):
    add_remote_worker(tenant, "key", input_schema=schema)
    send(operator, DISPATCH, **typed)
    assert Run.all_tenants.get().input == stored


def offer(tenant, properties):
    """The schema is stored directly, since no remote worker may declare a lone surrogate."""
    key, _ = add_remote_worker(tenant, "key")
    Capability.objects.filter(id=key).update(input_schema=json.dumps({"properties": properties}))


@pytest.mark.parametrize("odd", ["a\ud800", "a\0", "a\nb", " "])
def test_a_form_offers_values_that_a_browser_could_not_send_back(tenant, operator, odd):
    members = {"pick": {"enum": ["plain", odd]}, "note": {"type": "string", "default": odd}}
    offer(tenant, members)
    page = read(operator, DISPATCH)
    assert "\0" not in page
    chosen = unescape(re.findall('<option value="(.*?)"', page, re.S)[-1])
    send(operator, DISPATCH, **{"input-pick": chosen})
    assert {"note": odd} | json.loads(Run.all_tenants.get().input) == {"pick": odd, "note": odd}


@pytest.mark.parametrize("odd", ["a\ud800", "a\0", "a\nb"])
def test_an_object_whose_names_no_field_can_have_is_entered_as_json(tenant, operator, odd):
    offer(tenant, {odd: {"type": "integer"}})
    send(operator, DISPATCH, status=400, input=json.dumps({odd: "one"}))
    send(operator, DISPATCH, input=json.dumps({odd: 1}))
    assert json.loads(Run.all_tenants.get().input) == {odd: 1}


def test_failures_and_times_are_of_the_viewers_own_runs(client, stranger, catalog, operator):
    hand, page = HandWorker(catalog.values()), f"capabilities/{catalog['test.echo']}/"
    assert "None of its runs has ended" in read(operator, page)
    client.map("test.echo", range(7))
    claimed = hand.claim()
    hand.complete(claimed[:5])
    hand.fail(claimed[5:6], "the disk is full")
    for seconds, attempt in enumerate(claimed[:5], start=1):
        run = Run.all_tenants.filter(id=attempt.run)
        run.update(started_at=F("completed_at") - timedelta(seconds=seconds))
    stranger.map("test.echo", [1])
    hand.fail(hand.claim(), "their secret")
    response = operator.get(f"/admin/{page}")
    sample = response.context["sample"]
    assert sample.counts == {"completed": 5, "failed": 1}
    assert list(sample.seconds.values()) == [3, 5, 5]
    assert ("the disk is full" in response.text, "their secret" in response.text) == (True, False)


def test_a_shared_hold_names_no_stranger_and_takes_a_superuser_to_lift(
    client, stranger, catalog, operator, visit
):
    assert "Nothing is on hold" in read(operator, "holds/")
    hand, theirs = HandWorker(catalog.values()), stranger.map("test.echo", [1]).fanout_id
    asked = Setback(*hand.claim()[0], Kind.DEFERRED, "later", 3600, hold=True)
    settle.hold(asked).run()
    settle.set_back([asked]).run()
    ours = client.map("test.echo", [1, 2]).fanout_id
    assert all("See holds" in buttons(operator, each) for each in ("", f"go/{ours}"))
    page = read(operator, "holds/")
    assert ("2 of your runs are queued" in page, theirs in page, "globex" in page) == (
        True,
        False,
        False,
    )
    assert "Lift" not in buttons(operator, "holds/")

    root = visit("root", superuser=True)
    assert all(words in read(root, "holds/") for words in ("3 runs are queued", theirs))
    lift = buttons(root, "holds/")["Lift"]
    assert operator.post(f"/admin/{lift}").status_code == 403
    assert hand.claim() == []
    assert "Lifted" in send(root, lift)
    assert len(hand.claim()) == Run.all_tenants.count()
    assert "no longer on hold" in send(root, lift)


def test_a_remote_worker_and_its_hold_are_its_organizations_own(tenant, stranger, operator):
    assert "Made the worker key" in send(operator, "act/create-key/?id=acme/prod", role="worker")
    assert ApiKey.all_tenants.get().role == "worker"
    key, _ = add_remote_worker(tenant, "laptop")
    add_remote_worker(create_tenant("globex/prod"), "their secret")
    page = read(operator, "workers/")
    for words in ("laptop", "Remote, for acme/prod", f"capabilities/{key}/"):
        assert words in page
    assert f"go/{Worker.objects.get(tenant=tenant).key_id}" in page
    assert "their secret" not in page + read(operator, "holds/")
    send(operator, buttons(operator, "holds/")["Lift"])
    assert [each.limit_key for each in holds.list_all()] == ["globex/prod their secret"]
    set_limits("acme", Limits(capabilities=["test.*"]))
    assert "laptop" in read(operator, "workers/")
