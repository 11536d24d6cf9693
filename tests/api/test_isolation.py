"""Tenants and roles, for every operation. One with a new kind of id fails until it is added here."""

from concurrent.futures import ThreadPoolExecutor
from operator import attrgetter

import pytest

from fanout_apps.tenants.accounts import create_tenant
from fanout_platform.client.wire import encode
from fanout_platform.contracts import OPERATIONS
from fanout_platform.contracts.base import Role
from tests.api.calls import bearer, problem, tasks

every_operation = pytest.mark.parametrize("operation", OPERATIONS, ids=attrgetter("name"))

CALLERS_OWN_REFERENCES = {"parent_message_id", "origin_id"}
# Values for the required fields that are not ids.
PLAIN = {"tasks": []}


def id_fields(operation):
    fields = operation.request.model_fields.keys() - CALLERS_OWN_REFERENCES
    return sorted(name for name in fields if name.endswith(("_id", "_ids")))


def make_work(client):
    """One id of each kind, by the name of the field that takes it."""
    fanout_id = client.dispatch(tasks(1, 2)).fanout_id
    run_id = next(client.results(fanout_id)).run_id
    return {"fanout_id": fanout_id, "run_id": run_id, "run_ids": [run_id]}


def send(http, headers, operation, given):
    required = [
        name for name, field in operation.request.model_fields.items() if field.is_required()
    ]
    fields = {name: (PLAIN | given)[name] for name in [*required, *id_fields(operation)]}
    path, body = encode(operation, operation.request.parse(fields))
    return http.request(operation.verb, path, content=body, headers=headers)


@pytest.fixture
def ours(client, catalog):
    return make_work(client)


@pytest.fixture
def other(catalog):
    from fanout_platform import Client

    return Client.local(create_tenant("acme/other").name)


@every_operation
def test_another_tenants_id_is_one_that_never_existed(http, ours, other, operation):
    theirs = make_work(other)
    before = other.list()
    key = bearer("acme/prod", operation.role)
    for name in id_fields(operation):
        foreign = "".join(theirs[name])
        unknown = foreign[:4] + "0" * (len(foreign) - 4)
        stolen = send(http, key, operation, ours | {name: theirs[name]})
        as_given = [unknown] if name.endswith("s") else unknown
        missing = send(http, key, operation, ours | {name: as_given})
        assert stolen.status_code == missing.status_code
        assert stolen.text.replace(foreign, unknown) == missing.text
    own = send(http, key, operation, ours)
    assert own.status_code not in (400, 404, 500), own.text
    assert not any("".join(each) in own.text for each in theirs.values())
    assert other.list() == before


def test_another_tenants_cursor_and_idempotency_key_lead_nowhere(http, other):
    theirs = other.dispatch(tasks(1), idempotency_key="k").fanout_id
    problem(http.get("/v1/fanouts", params={"cursor": theirs}), 404, "not_found")
    ours = http.post("/v1/fanouts", json={"tasks": tasks(1), "idempotencyKey": "k"})
    assert ours.json()["fanoutId"] != theirs


@every_operation
def test_roles(http, ours, operation):
    for role in Role:
        response = send(http, bearer("acme/prod", role), operation, ours)
        if operation.role in (role, Role.READER):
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
