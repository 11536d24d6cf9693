"""The API as part of a Django project: with APIClient, runserver and the project's middleware."""

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import httpx2
import pytest
from asgiref.sync import async_to_sync
from django.test import AsyncClient
from rest_framework.test import APIClient

from fanout_apps.fanouts.models import Fanout
from fanout_platform import Client
from fanout_platform.data.payloads import MB
from tests.api.calls import bearer, begin_request, problem, tasks
from tests.support.processes import Processes, free_port
from tests.support.waiting import eventually

ROOT = Path(__file__).parents[2]
PROJECT = {"DJANGO_SETTINGS_MODULE": "tests.api.project_settings", "PYTHONPATH": str(ROOT)}
PING = {"jsonrpc": "2.0", "id": 1, "method": "ping"}


@pytest.fixture(scope="module")
def server(django_db_setup, tmp_path_factory):
    """The project's web process. Two leaked connections would use up its pool."""
    started = Processes(tmp_path_factory.mktemp("project"), os.environ | PROJECT)
    server = started.server(FANOUT_POOL_SIZE=2)
    yield server
    started.close()
    assert "Traceback" not in server.log.read_text()


def test_api_client_dispatches_waits_and_streams(api_key, catalog):
    api = APIClient(headers={"Authorization": f"Bearer {api_key}"})
    started = api.post("/v1/fanouts", {"tasks": tasks(1, 2), "waitSeconds": 0.05}, format="json")
    assert (started.status_code, started.data["status"]) == (201, "pending")
    path = f"/v1/fanouts/{started.data['fanoutId']}"
    assert api.post(f"{path}/cancel").status_code == 200
    assert api.get(path, {"waitSeconds": 30}).json()["status"] == "cancelled"
    lines = api.get(f"{path}/results").getvalue().splitlines()
    assert [json.loads(line)["input"] for line in lines] == [1, 2]
    array = api.get(f"{path}/results", {"format": "json"}).getvalue()
    assert json.loads(array) == list(map(json.loads, lines))


def test_results_stream_under_a_projects_own_asgi_server(api_key, client, catalog):
    """Django reads the whole of a body that is not async into memory before it sends any."""
    path = f"/v1/fanouts/{client.dispatch(tasks(1, 2)).fanout_id}/results?format=json"

    async def read():
        response = await AsyncClient().get(path, headers={"Authorization": f"Bearer {api_key}"})
        assert response.is_async
        return b"".join([chunk async for chunk in response])

    assert [each["input"] for each in json.loads(async_to_sync(read)())] == [1, 2]


def test_api_client_meets_the_same_guards(tenant, catalog):
    api, body = APIClient(), {"tasks": tasks(1)}
    problem(api.get("/v1/fanouts"), 401, "unauthorized")
    problem(api.get("/v1/nothing"), 404, "not_found")
    problem(api.options("/healthz"), 405, "method_not_allowed")
    problem(api.post("/v1/fanouts", CONTENT_LENGTH=str(65 * MB)), 413, "too_large")
    problem(api.post("/mcp", PING, format="json", headers=bearer(tenant.name)), 501, "needs_asgi")
    reader = bearer(tenant.name, "reader", rate=1)
    codes = [
        api.post("/v1/fanouts", body, format="json", headers=reader).data["code"] for _ in range(50)
    ]
    assert codes[0] == "forbidden"
    assert "rate_limited" in codes


def test_runserver_serves_the_api_and_the_console(processes, api_key, client, catalog):
    address = f"127.0.0.1:{free_port()}"
    command = ["runserver", address, "--noreload"]
    runserver = processes.start(sys.executable, ROOT / "manage.py", *command, **PROJECT)

    def get(path):
        assert runserver.poll() is None, runserver.log.read_text()
        with suppress(httpx2.TransportError):
            return httpx2.get(f"http://{address}{path}", timeout=60, trust_env=False)

    assert eventually(lambda: get("/readyz"), timeout=60).headers["X-Seen"] == "GET /readyz"
    assert get("/admin/static/console/console.css").status_code == 200
    problem(get("/v1/fanouts"), 401, "unauthorized")
    with Client(f"http://{address}", api_key) as remote, ThreadPoolExecutor() as threads:
        waiting = threads.submit(remote.dispatch, tasks(1, "x" * 3 * MB), wait_seconds=100)
        fanout_id = eventually(Fanout.all_tenants.first).public_id
        events = remote.watch(fanout_id)
        assert next(events).event == "progress"
        client.cancel(fanout_id)
        assert [each.event for each in events][-1] == "finished"
        assert waiting.result().status == "cancelled"
        assert [run.input for run in remote.results(fanout_id)] == [1, "x" * 3 * MB]


def test_middleware_sees_every_kind_of_request(http, catalog):
    def seen(verb, path, status, **options):
        response = http.request(verb, path, **options)
        assert (response.status_code, response.headers["X-Seen"]) == (status, f"{verb} {path}")
        assert response.headers["Set-Cookie"].startswith("seen=yes")
        return response

    started = seen("POST", "/v1/fanouts", 201, json={"tasks": tasks("x" * MB)})
    assert started.headers["X-Role"] == "dispatcher"
    path, wait = f"/v1/fanouts/{started.json()['fanoutId']}", {"waitSeconds": 0.05}
    poll, stream = seen("GET", path, 200, params=wait), seen("GET", f"{path}/results", 200)
    assert poll.headers["Content-Encoding"] == stream.headers["Content-Encoding"] == "gzip"
    assert (poll.json()["status"], stream.json()["input"]) == ("pending", "x" * MB)
    with http.sse(f"{path}/watch") as source:  # gzip would hold its first event back
        assert source.response.headers["Content-Encoding"] != "gzip"
        assert next(iter(source)).event == "progress"
    unknown = path[:-4] + ("0000" if path[-4:] != "0000" else "1111")
    problem(seen("GET", unknown, 404, params=wait), 404, "not_found")
    problem(seen("GET", "/v1/fanouts", 401, headers={"Authorization": ""}), 401, "unauthorized")
    accept = {"Accept": "application/json, text/event-stream"}
    assert '"result"' in seen("POST", "/mcp", 200, json=PING, headers=accept).text
    assert seen("GET", "/healthz", 200).json() == {"status": "ok"}


def test_middleware_sees_a_request_whose_body_is_refused_unread(server, database):
    with begin_request(server, "POST /v1/fanouts", f"Content-Length: {65 * MB}") as connection:
        head = connection.recv(2000)
    assert head.startswith(b"HTTP/1.1 413")
    assert b"x-seen: POST /v1/fanouts" in head


def test_middleware_can_answer_in_place_of_the_api(http, catalog):
    for path, body in {"/v1/fanouts": {"tasks": tasks(1)}, "/mcp": PING}.items():
        response = http.post(path, json=body, headers={"X-Blocked": "1"})
        assert (response.status_code, response.text) == (403, "blocked")
    assert not Fanout.all_tenants.exists()


def test_a_large_request_counts_once_against_the_rate(http, tenant, catalog):
    """A key of one request a second may send five at once."""
    headers = bearer(tenant.name, rate=1)
    body = json.dumps({"tasks": tasks(1)}) + " " * 2 * MB
    codes = [http.post("/v1/fanouts", content=body, headers=headers).status_code for _ in range(5)]
    assert codes == [201] * 5


def test_a_quoted_slash_leads_to_no_other_operation(http, client, catalog):
    fanout_id = client.dispatch(tasks(1)).fanout_id
    assert "/results" in problem(http.get(f"/v1/fanouts/{fanout_id}%2Fresults"), 404, "not_found")
