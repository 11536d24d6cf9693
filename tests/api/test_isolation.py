"""Tenants and roles, for every operation. A new kind of id fails until `work` makes one."""

from concurrent.futures import ThreadPoolExecutor
from operator import attrgetter

import pytest

from fanout_apps.tenants.accounts import create_tenant
from fanout_platform import Client
from fanout_platform.contracts import OPERATIONS, workers
from fanout_platform.contracts.base import Role
from tests.api.calls import bearer, problem, tasks
from tests.api.work import id_fields, make_work, send

every_operation = pytest.mark.parametrize("operation", OPERATIONS, ids=attrgetter("name"))


@pytest.fixture
def ours(client, catalog):
    return make_work(client)


@pytest.fixture
def other(catalog):
    return Client.local(create_tenant("acme/other").name)


@every_operation
def test_another_tenants_id_is_one_that_never_existed(http, ours, other, operation):
    theirs = make_work(other)
    before = other.list(), other.executions.list(), other.approvals.list()
    key = bearer("acme/prod", operation.role, logs=True)
    places = [(name, "".join(theirs[name])) for name in id_fields(operation)]
    if "cursor" in operation.request.model_fields:
        places += [("cursor", "".join(each)) for each in theirs.values()]
    for name, foreign in places:
        unknown = foreign[:4] + "0" * 32
        stolen, missing = (
            send(http, key, operation, ours, **{name: [each] if name.endswith("_ids") else each})
            for each in (foreign, unknown)
        )
        assert stolen.status_code == missing.status_code
        assert stolen.text.replace(foreign, unknown) == missing.text
    own = send(http, key, operation, ours)
    assert own.status_code not in (400, 404, 500), own.text
    assert not any("".join(each) in own.text for each in theirs.values())
    assert (other.list(), other.executions.list(), other.approvals.list()) == before


def test_idempotency_keys_are_each_tenants_own(http, other):
    theirs = other.dispatch(tasks(1), idempotency_key="k").fanout_id
    ours = http.post("/v1/fanouts", json={"tasks": tasks(1), "idempotencyKey": "k"})
    assert ours.json()["fanoutId"] != theirs


@every_operation
def test_roles(http, ours, operation):
    for role in Role:
        response = send(http, bearer("acme/prod", role, logs=True), operation, ours)
        reads = operation.name in workers.READS if role is Role.WORKER else operation.read_only
        if operation.role is role or reads:
            assert response.status_code not in (401, 403)
        else:
            assert f"--role {operation.role}" in problem(response, 403, "forbidden")


def test_only_searches_are_posted_by_readers():
    posted = {each.name for each in OPERATIONS if each.verb == "POST" and each.read_only}
    assert posted <= {"agent.memory.recall", "agent.graph.query"}


def test_no_tenant_lingers_in_a_thread_even_after_an_error(http, client, other):
    work = {
        "acme/prod": client.dispatch(tasks(1)).fanout_id,
        "acme/other": other.dispatch(tasks(1)).fanout_id,
    }
    keys = {tenant: bearer(tenant) for tenant in work}

    def visit(tenant):
        for owner, fanout_id in work.items():
            response = http.get(f"/v1/fanouts/{fanout_id}?waitSeconds=0.01", headers=keys[tenant])
            assert response.status_code == (200 if owner == tenant else 404)
        listed = http.get("/v1/fanouts", headers=keys[tenant]).json()["fanouts"]
        assert [each["fanoutId"] for each in listed] == [work[tenant]]

    with ThreadPoolExecutor(12) as threads:
        list(threads.map(visit, [*work] * 50))
