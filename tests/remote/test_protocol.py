"""The worker protocol, one message at a time, against a real web process."""

import dataclasses
import os
import threading
import uuid
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import timedelta

import httpx2
import jsonschema_rs
import pytest
from django.apps import apps
from django.contrib.auth.models import User
from django.db.models.functions import Now

from fanout_apps.agents.tools.capabilities import find_capabilities
from fanout_apps.api.openapi import document
from fanout_apps.api.workers.claims import Cutoff
from fanout_apps.console.viewer import Viewer
from fanout_apps.engine.journal import THREADS, Journal, Waiter
from fanout_apps.engine.store import WRITERS
from fanout_apps.fanouts import catalog as the_catalog
from fanout_apps.fanouts.models import Capability, Run, Throttle, Worker
from fanout_apps.fanouts.traffic import backlog
from fanout_apps.tenants.accounts import create_tenant
from fanout_apps.tenants.models import TenantOwned
from fanout_platform import Client, FanoutError, admin
from fanout_platform.contracts import workers
from fanout_platform.contracts.base import Role
from fanout_platform.contracts.journal import CARRIERS, attempt_id
from fanout_platform.contracts.signals import SIGNAL
from fanout_platform.db.transactions import Lock, atomic, locked
from fanout_platform.sdk.capabilities import Capability as Declared
from tests.api.calls import bearer, problem
from tests.support.by_hand import HandWorker, tasks
from tests.support.processes import Processes
from tests.support.waiting import eventually

MB = 2**20
TEXT = [{"start": 0, "lines": [{"at": 1.8e9, "text": "hello\n"}]}]
ENTRIES = [
    {"kind": "progress", "summary": "half"},
    {"kind": "spend", "reportId": str(uuid.uuid4()), "costUsd": 1},
    {"kind": "budget"},
    {"kind": "step", "name": "plan", "value": 1},
    {"kind": "load"},
    {"kind": "dispatch", "request": {"tasks": tasks(1, "own")}},
    {"kind": "sleep", "place": "1", "seconds": 60},
    {"kind": "receive", "place": "2", "name": "go", "prompt": "Go?"},
    {"kind": "refuse", "place": "none", "cause": "no"},
    {"kind": "withdraw", "place": "none"},
    {"kind": "check", "digest": "d", "seconds": 60},
    {"kind": "offer", "digest": "d", "seconds": 60, "output": 1},
    {"kind": "log", "chunks": TEXT},
    {"kind": "reserve", "callId": str(uuid.uuid4()), "costsUsd": [2, 1]},
    {"kind": "release", "callId": str(uuid.uuid4())},
]
OUTCOMES = [
    {"kind": "completed", "output": 1},
    {"kind": "deferred", "seconds": 60, "hold": True},
    {"kind": "parked", "waitIds": [1]},
    {"kind": "failed", "error": "no"},
    {"kind": "stopped"},
    {"kind": "keyed"},
]


@pytest.fixture(scope="module")
def http(django_db_setup, tmp_path_factory):
    """Its leases outlast the tests, whose workers send few heartbeats."""
    started = Processes(tmp_path_factory.mktemp("server"), dict(os.environ))
    server = started.server(FANOUT_LEASE_SECONDS=600)
    with httpx2.Client(base_url=server.url, timeout=60, trust_env=False) as http:
        yield http
    started.close()
    assert "Traceback" not in server.log.read_text()


class Remote:
    """A worker that a test moves by hand. Each reply is checked against the OpenAPI document."""

    def __init__(self, http, tenant, key=None, **options):
        self.http, self.id, self.claims = http, str(uuid.uuid4()), 0
        self.key = key or bearer(tenant, "worker", **options)

    def send(self, operation, **body):
        path = operation.path.format(worker_id=self.id)
        response = self.http.request(operation.verb, path, json=body or None, headers=self.key)
        if response.is_success:
            described = document()["paths"][operation.path][operation.verb.lower()]["responses"]
            schema = described[str(response.status_code)]["content"]["application/json"]["schema"]
            components = {"components": document()["components"]}
            jsonschema_rs.validate(schema | components, response.json())
        return response

    def register(self, name="own", since=None, **declared):
        about = {"workerId": self.id, "name": "box:1", "slots": 100, "since": since}
        return self.send(workers.REGISTER, **about, capabilities=[{"name": name, **declared}])

    def try_claim(self, **options):
        self.claims += 1
        return self.send(workers.CLAIM, **{"number": self.claims, "slots": 100, **options})

    def claim(self, seconds=30):
        attempts = self.try_claim(waitSeconds=seconds).raise_for_status().json()["attempts"]
        return [each["attemptId"] for each in attempts]

    def journal(self, attempt, *entries):
        return self.send(workers.JOURNAL, entries=[{"attemptId": attempt, **e} for e in entries])

    def settle(self, attempt, **outcome):
        return self.send(workers.SETTLE, outcomes=[{"attemptId": attempt, **outcome}])


@pytest.fixture
def remote_for(http, tenant):
    def registered(tenant=tenant.name, key=None, **declared):
        remote = Remote(http, create_tenant(tenant).name, key)
        remote.register(**declared).raise_for_status()
        return remote

    return registered


@pytest.fixture
def ours(remote_for):
    return remote_for()


@pytest.fixture
def attempt(ours, client):
    client.map("own", ["first"])
    return ours.claim()[0]


def everything():
    backlog.flush()
    owned = [m for m in apps.get_models() if issubclass(m, TenantOwned) and not m._meta.proxy]
    rows = {model: list(model.all_tenants.order_by("pk").values()) for model in owned}
    return rows | {m: list(m.objects.order_by("pk").values()) for m in (Capability, Throttle)}


def test_every_entry_and_option_has_a_way_over_http():
    assert CARRIERS.keys() == WRITERS.keys()
    columns = {each.name for each in dataclasses.fields(Declared) if hasattr(Capability, each.name)}
    assert columns <= workers.Declaration.model_fields.keys()


def test_a_tenants_capability_exists_for_it_alone(remote_for, client, tenant, catalog):
    first = remote_for(inputSchema={"type": "integer"}, concurrency=1)
    second = remote_for("acme/other", description="Theirs")
    other, third = Client.local("acme/other"), Client.local(create_tenant("else/where").name)

    def listed(client):
        entries = client.capabilities().capabilities
        return [(each.description, each.workers) for each in entries if each.name == "own"]

    assert (listed(client), listed(other), listed(third)) == ([("", 1)], [("Theirs", 1)], [])
    for caller, code in ((client, "invalid_input"), (third, "unknown_capability")):
        with pytest.raises(FanoutError, match=code):
            caller.map("own", ["text"])
    [tool] = find_capabilities(tenant.id, ["own"])
    assert tool.tenant_id == tenant.id
    with pytest.raises(FanoutError, match="unknown_capability"):
        find_capabilities(third.transport.caller.tenant_id, ["own"])

    client.dispatch(tasks(2, "own") + tasks(1))
    other.map("own", ["a", "b", "c"])
    held = first.claim()
    assert (len(held), len(second.claim())) == (1, 3)
    assert first.claim(0) == second.claim(0) == []  # the installation's run is left

    first.settle(held[0], kind="deferred", seconds=600, hold=True)
    assert [hold.limit_key for hold in admin.list_holds()] == ["acme/prod own"]
    other.map("own", ["d"])
    assert (len(second.claim()), first.claim(0)) == (1, [])
    admin.lift_hold("acme/prod own")
    assert len(first.claim()) == 1

    viewer = Viewer(staff := User.objects.create(username="staff"))
    apps.get_model("fanout_console.Membership").objects.create(
        user=staff, organization=create_tenant("else/where").organization
    )
    assert {each.name for each in viewer.capabilities.values()} == catalog.keys()

    admin.delete_tenant("acme/other")
    for model in (Capability, Throttle, Worker):
        assert [row.tenant_id for row in model.objects.exclude(tenant=None)] == [tenant.id]


@pytest.mark.parametrize("name", ["test.echo", "agent.run", "agent.execution.new"])
def test_a_name_of_the_installations_is_refused(http, tenant, catalog, name):
    remote = Remote(http, tenant.name)
    before = everything()
    assert name in problem(remote.register(name), 409, "capability_taken")
    assert (everything(), Worker.objects.count()) == (before, 0)


def test_a_name_that_the_installation_takes_later_is_its_own(http, ours, client, tenant):
    client.map("own", ["queued"])
    [key] = the_catalog.publish([workers.Declaration(name="own", description="Shared")])
    client.map("own", ["new"])
    assert [each.description for each in client.capabilities().capabilities] == ["Shared"]
    restarted = Remote(http, tenant.name)
    assert restarted.register(timeout=1).json()["hidden"] == ["own"]
    assert [each["input"] for each in restarted.try_claim().json()["attempts"]] == ["queued"]
    assert (len(HandWorker([key]).claim()), Capability.objects.get(id=key).timeout) == (1, 600)


def test_a_declaration_dated_ahead_shuts_out_no_deploy(remote_for):
    remote_for(since="2999-01-01T00:00:00Z", timeout=1)
    remote_for(timeout=2)
    remote_for(since="2021-01-01T00:00:00Z", timeout=3)
    assert Capability.objects.get().timeout == 2


def test_only_its_holder_writes_for_an_attempt(http, remote_for, ours, attempt, client, catalog):
    client.dispatch(tasks(1))
    installations = attempt_id(*HandWorker(catalog.values()).claim()[0])
    beside, foreign = remote_for(key=ours.key), remote_for("acme/other")
    posing = [Remote(http, name) for name in ("acme/prod", "acme/other")]
    before = everything()
    for remote, target in (
        (beside, attempt),
        (foreign, attempt),
        (ours, installations),
        (ours, attempt[:-1] + "2"),
        (ours, attempt[:-1] + "0"),
    ):
        problem(remote.journal(target, *ENTRIES), 409, "attempt_revoked")
        for outcome in OUTCOMES:
            problem(remote.settle(target, **outcome), 409, "attempt_revoked")
    for remote in posing:
        remote.id = ours.id
        for refused in (
            remote.try_claim(),
            remote.journal(attempt, ENTRIES[0]),
            remote.settle(attempt, **OUTCOMES[0]),
            remote.send(workers.HELD),
            remote.send(workers.RETIRE),
            remote.send(workers.HEARTBEAT, workerIds=[ours.id]),
        ):
            problem(refused, 404, "unknown_worker")
        problem(remote.register(), 409, "repeated")
    assert everything() == before
    assert not any("refusal" in each for each in ours.journal(attempt, *ENTRIES).json()["answers"])


def test_a_run_joins_and_parks_only_on_what_is_its_own(ours, attempt, client):
    root = client.map("own", [1]).fanout_id
    [other] = ours.claim()
    [waited] = ours.journal(other, {"kind": "sleep", "place": "1", "seconds": 9}).json()["answers"]
    before = everything()
    problem(ours.journal(attempt, {"kind": "join", "fanoutId": root}), 400, "not_nested")
    for awaited in ({"fanoutId": root}, {"fanoutId": "x"}, {"waitIds": [waited["waitId"]]}):
        problem(ours.settle(attempt, kind="parked", **awaited), 400, "not_nested")
    assert everything() == before


def test_a_repeat_is_refused_and_changes_nothing(ours, attempt, client):
    once = [each for each in ENTRIES if each["kind"] in ("spend", "step", "log")]
    dispatch = ENTRIES[5]
    first = ours.journal(attempt, dispatch, *once).json()["answers"]
    before = everything()
    for entry in [*once, ENTRIES[3] | {"value": "other"}]:
        problem(ours.journal(attempt, entry), 409, "repeated")
    assert ours.journal(attempt, dispatch).json()["answers"] == first[:1]
    problem(ours.try_claim(number=1), 409, "repeated")
    problem(ours.register(timeout=1), 409, "repeated")
    assert everything() == before
    ours.settle(attempt, kind="completed", output="first").raise_for_status()
    before = everything()
    problem(ours.settle(attempt, kind="completed", output="second"), 409, "attempt_revoked")
    problem(ours.journal(attempt, *ENTRIES), 409, "attempt_revoked")
    assert everything() == before


def test_a_stale_item_costs_its_batch_nothing(ours, attempt, client):
    cancelled = client.map("own", [1])
    [stale] = ours.claim()
    client.cancel(cancelled)
    held = ours.send(workers.HELD).json()["attempts"]
    assert {e["attemptId"]: e["stopping"] for e in held} == {attempt: False, stale: True}
    both = [{"attemptId": each, "kind": "completed", "output": 1} for each in (stale, attempt)]
    refused, taken = ours.send(workers.SETTLE, outcomes=both).json()["answers"]
    assert (refused["refusal"]["code"], taken) == ("attempt_revoked", {})
    ours.settle(stale, kind="stopped").raise_for_status()
    runs = Run.all_tenants.order_by("id").values_list("status", "stopping")
    assert list(runs) == [("completed", False), ("cancelled", False)]


def test_a_bad_message_is_refused_whole(http, ours, attempt):
    def dispatch(**options):
        return {"kind": "dispatch", "request": {"tasks": [], **options}}

    deep = []
    for _ in range(101):
        deep = [deep]
    fresh, before = Remote(http, "acme/prod", ours.key), everything()
    for entry in (
        {"kind": "unknown"},
        {"kind": "step", "name": "nul \0", "value": 1},
        {"kind": "step", "name": "é" * 1201, "value": 1},
        {"kind": "step", "name": "deep", "value": deep},
        {"kind": "spend", "reportId": "1"},
        ENTRIES[1] | {"costUsd": -1},
        ENTRIES[0] | {"attemptId": "att_ffffffffffffffff_1"},
        {"kind": "sleep", "place": "1"},
        {"kind": "sleep", "place": "1", "seconds": 1e300},
        {"kind": "receive", "place": "1", "valueSchema": {"$ref": "other.json"}},
        {"kind": "log", "chunks": [{"start": 0, "lines": [{"at": 1e300, "text": "a"}]}]},
        dispatch(idempotencyKey="k"),
        dispatch(priority=1),
        dispatch() | {"internal": True},
    ):
        assert ours.journal(attempt, ENTRIES[0], entry).status_code == 400, entry
    for declared in (
        {"name": "no spaces"},
        {"rate": "often"},
        {"timeout": 1e300},
        {"limitKey": "\0"},
        {"inputSchema": {"type": "number?"}},
        {"since": "0001-01-01T00:00:00+14:00"},
    ):
        problem(fresh.register(**declared), 400, "invalid_request")
    done = {"attemptId": attempt, "kind": "completed", "output": 1}
    for outcomes in ([], [done, done], [done | {"kind": "expired"}], [done | {"kind": "parked"}]):
        problem(ours.send(workers.SETTLE, outcomes=outcomes), 400, "invalid_request")
    problem(ours.journal(attempt, *ENTRIES[:1] * 1001), 400, "invalid_request")
    cut = http.post(f"/v1/workers/{ours.id}/settle", content=b'{"outcomes":[', headers=ours.key)
    problem(cut, 400, "invalid_json")
    for size in (16 * MB, 21 * MB):
        problem(ours.settle(attempt, kind="completed", output="x" * size), 413, "too_large")
    problem(ours.journal(attempt, ENTRIES[3] | {"value": "x" * 16 * MB}), 413, "too_large")
    assert everything() == before


def test_no_schema_makes_a_check_endless(remote_for, http, tenant):
    again, deep, key = {"items": {"$ref": "#"}}, 1, bearer(tenant.name)
    for _ in range(60):
        deep = [deep]
    schema = {"type": "array", "allOf": [again, again]}
    ours = remote_for(inputSchema=schema)
    for value, is_taken in ((1, False), (deep, True)):
        body = {"tasks": [{"capabilityName": "own", "input": value}], "idempotencyKey": "k"}
        sent = http.post("/v1/fanouts", json=body, headers=key)
        assert sent.is_success == is_taken, sent.text
    [run] = ours.try_claim(waitSeconds=30).json()["attempts"]
    ours.journal(run["attemptId"], {"kind": "receive", "place": "1", "valueSchema": schema})
    for value, is_taken in ((1, False), (deep, True)):
        body = {"name": "default", "value": value}
        sent = http.post(SIGNAL.path.format(run_id=run["runId"]), json=body, headers=key)
        assert sent.is_success == is_taken, sent.text


def test_a_tenants_schemas_are_limited_in_all(http, tenant):
    def register(prefix):
        large = {"description": "x" * (MB - 100)}
        declared = [{"name": f"{prefix}{n}", "outputSchema": large} for n in range(9)]
        remote = Remote(http, tenant.name)
        return remote.send(
            workers.REGISTER, workerId=remote.id, name="box", slots=1, capabilities=declared
        )

    register("a").raise_for_status()
    problem(register("b"), 413, "too_large")
    assert (Capability.objects.count(), Worker.objects.count()) == (9, 1)


def test_a_small_message_gets_no_huge_reply(ours, attempt):
    ours.journal(attempt, {"kind": "step", "name": "large", "value": "x" * 4 * MB})
    loads = [{"kind": "load", "name": "large"}] * 8
    *loaded, noted = ours.journal(attempt, *loads, ENTRIES[0]).json()["answers"]
    codes = [each.get("refusal", {}).get("code") for each in loaded]
    assert (codes, noted) == ([None] * 4 + ["reply_full"] * 4, {})
    problem(ours.journal(attempt, ENTRIES[7], ENTRIES[7]), 400, "invalid_request")


def test_a_report_id_is_its_runs_own(remote_for, ours, attempt):
    theirs = remote_for("acme/other")
    Client.local("acme/other").map("own", [1])
    ours.journal(attempt, ENTRIES[1]).raise_for_status()
    theirs.journal(theirs.claim()[0], ENTRIES[1]).raise_for_status()
    assert list(Run.all_tenants.values_list("cost_usd", flat=True)) == [1, 1]


def await_a_blocked_statement(database):
    def count():
        with database.cursor() as cursor:
            cursor.execute("SELECT count(*) FROM pg_locks WHERE NOT granted")
            return cursor.fetchone()[0]

    eventually(count)


def test_one_tenants_slow_entry_holds_up_no_others(remote_for, ours, attempt, tenant, database):
    theirs = remote_for("acme/other")
    Client.local("acme/other").map("own", [1])
    [other] = theirs.claim()
    with ThreadPoolExecutor(2) as threads, atomic():
        list(Run.all_tenants.filter(tenant=tenant).select_for_update())
        slow = threads.submit(ours.journal, attempt, ENTRIES[0])
        await_a_blocked_statement(database)
        threads.submit(theirs.journal, other, ENTRIES[0]).result(10).raise_for_status()
    slow.result().raise_for_status()


def test_a_tenants_writer_ends_when_idle_and_comes_back(monkeypatch):
    def doubling(items):
        return [2 * each for each in items]

    monkeypatch.setattr("fanout_apps.engine.journal.IDLE_SECONDS", 0.01)
    journal = Journal(None)
    for n in (1, 2):
        journal.add(doubling, Waiter(Cutoff(), n, answer := Future()), tenant=1)
        assert answer.result(30) == 2 * n
        eventually(lambda: "doubling" not in [each.name for each in threading.enumerate()])


def test_one_tenants_registrations_hold_up_no_others(http, ours, tenant, database):
    theirs = Remote(http, create_tenant("acme/other").name)
    crowd = [Remote(http, tenant.name, ours.key) for _ in range(THREADS + 4)]
    with ThreadPoolExecutor(len(crowd) + 1) as threads, locked((Lock.CATALOG, tenant.id)):
        slow = [threads.submit(each.register) for each in crowd]
        await_a_blocked_statement(database)
        threads.submit(theirs.register).result(10).raise_for_status()
    assert {each.result().status_code for each in slow} == {201}


def test_an_output_may_be_larger_than_any_input(ours, attempt, client):
    ours.settle(attempt, kind="completed", output=[0] * 2_200_000).raise_for_status()
    assert Run.all_tenants.values_list("output_bytes", flat=True).get() == 4_400_001


def test_roles(http, ours, attempt, tenant):
    for role in set(Role) - {Role.WORKER}:
        other = Remote(http, tenant.name, bearer(tenant.name, role))
        for operation in workers.OPERATIONS:
            assert "--role worker" in problem(other.send(operation), 403, "forbidden")
    problem(http.get("/metrics", headers=ours.key), 403, "forbidden")
    problem(http.post("/mcp", json={}, headers=ours.key), 403, "forbidden")


def test_a_claim_waits_for_work_until_it_is_replaced_or_revoked(ours, client):
    def waiting():
        number = ours.claims + 1
        claim = threads.submit(ours.claim, 60)
        eventually(Worker.objects.filter(last_claim__gte=number).exists)
        return claim

    with ThreadPoolExecutor(2) as threads:
        replaced, latest = waiting(), waiting()
        assert replaced.result(30) == []
        client.map("own", [1])
        assert len(latest.result(30)) == 1
        revoked = waiting()
        admin.delete_key(ours.key["Authorization"].split()[1])
        client.map("own", [2])
        assert revoked.result(30) == []
    problem(ours.send(workers.HEARTBEAT, workerIds=[ours.id]), 401, "unauthorized")
    assert Run.all_tenants.get(lease_expires_at__lte=Now() + timedelta(seconds=300)).input == "1"


def test_a_key_past_its_rate_keeps_its_leases(http, tenant):
    (slow := Remote(http, tenant.name, rate=1)).register()
    eventually(lambda: slow.send(workers.HELD).status_code == 429, every=0)
    for _ in range(10):
        slow.send(workers.HEARTBEAT, workerIds=[slow.id]).raise_for_status()


def test_a_retired_worker_claims_nothing(ours, client):
    client.map("own", [1])
    ours.send(workers.RETIRE).raise_for_status()
    problem(ours.try_claim(), 404, "unknown_worker")
    assert [reason.code for reason in client.explain(client.list()[0]).reasons] == ["no_worker"]


def claim_exactly(remote, count):
    held = []
    while len(held) < count:  # a first claim is small, since it knows nothing of the inputs' sizes
        held += remote.try_claim(slots=count - len(held), waitSeconds=30).json()["attempts"]
    return held


def test_a_large_settle_claims_nothing_under_the_hold_that_it_asks_for(client, ours):
    client.dispatch(tasks(60, "own"))
    *done, refused = (each["attemptId"] for each in claim_exactly(ours, 30))
    outcomes = [{"attemptId": each, "kind": "completed", "output": 1} for each in done]
    outcomes.append({"attemptId": refused, "kind": "deferred", "seconds": 600, "hold": True})
    reply = ours.send(workers.SETTLE, outcomes=outcomes, claim={"slots": 30}).json()
    assert reply["claimed"]["attempts"] == []


@pytest.mark.parametrize("declared", [{}, {"concurrency": 30}], ids=["plain", "limit"])
def test_a_large_settle_claims_the_next_runs_once(client, remote_for, declared):
    remote = remote_for(**declared)
    client.dispatch(tasks(90, "own"))
    held = claim_exactly(remote, 30)
    outcomes = [{"attemptId": e["attemptId"], "kind": "completed", "output": 1} for e in held]

    def settle():
        return remote.send(workers.SETTLE, outcomes=outcomes, claim={"slots": 30})

    assert len(settle().json()["claimed"]["attempts"]) == 30
    assert settle().json()["code"] == "attempt_revoked"
    statuses = list(Run.all_tenants.order_by("id").values_list("status", flat=True))
    assert statuses == ["completed"] * 30 + ["running"] * 30 + ["pending"] * 30
