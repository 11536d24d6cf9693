"""One run of real processes with known kills, fetches and refusals, and every figure after it."""

from datetime import datetime

import httpx2
import pytest

from fanout_apps.fanouts.models import Event
from fanout_apps.telemetry.figures import TITLES
from fanout_apps.tenants.accounts import create_tenant
from fanout_platform import Client
from tests.support.processes import family, kill
from tests.support.waiting import eventually
from tests.telemetry import observed


class Coordinator:
    """Speaks plain HTTP, and counts the bytes that come back."""

    def __init__(self, server, key):
        headers = {"Authorization": f"Bearer {key}"}
        self.http = httpx2.Client(base_url=server.url, headers=headers, timeout=90)
        self.bytes = 0

    def get(self, path, **query):
        return self._counted(self.http.get(f"/v1/{path}", params=query))

    def dispatch(self, capability, width, **options):
        tasks = [{"capabilityName": capability, "input": None}] * width
        return self._counted(self.http.post("/v1/fanouts", json={"tasks": tasks, **options}))

    def _counted(self, response):
        self.bytes += len(response.content) if response.is_success else 0
        return response.json()


def test_each_figure_equals_its_known_value(processes, server, api_key, client, tenant):
    coordinator = Coordinator(server, api_key)
    doomed = processes.worker(observed.__file__, FANOUT_LEASE_SECONDS=3)
    hung = coordinator.dispatch("seen.hang_once", 3)["fanoutId"]
    eventually(lambda: client.metrics().figure("running_runs").value == 3)
    for _ in range(3):
        coordinator.get(f"fanouts/{hung}/aggregate")
    client.pause(hung)
    client.resume(hung)
    kill(family(doomed))
    processes.worker(observed.__file__)
    assert coordinator.get(f"fanouts/{hung}/aggregate", waitSeconds=60)["status"] == "completed"

    reports = coordinator.dispatch("seen.report", 10, waitSeconds=60)["children"]
    for index in (0, 1, 1, 2):
        coordinator.get(f"runs/{reports[index]['runId']}")
    coordinator.get(f"runs/{reports[0]['runId']}/siblings")
    for capability, width in ("seen.busybody", 4), ("seen.dive", 1), ("seen.raise", 2):
        started = coordinator.dispatch(capability, width)["fanoutId"]
        assert "children" in coordinator.get(f"fanouts/{started}/aggregate", waitSeconds=60)
    for _ in range(2):
        assert coordinator.dispatch("seen.report", 101)["code"] == "width_exceeded"
    client.pause(hung)  # it has ended, so this does not count
    for tokens, after_aggregate in (700, True), (900, True), (50_000, False):
        turn = {"inputTokens": tokens, "seconds": tokens / 100, "afterAggregate": after_aggregate}
        Event.all_tenants.bulk_create([Event(tenant=tenant, kind="agent.model.called", data=turn)])

    # 5 dispatches, 7 aggregates, 4 results and 5 lists of siblings
    eventually(lambda: Event.all_tenants.filter(kind__endswith=".read").count() == 21)
    metrics = Client(server.url, api_key).metrics(window_seconds=1000)

    relay = 10 * observed.OUTPUT_BYTES + (3 + 4 + 1) * len("null")
    restarts = sorted(
        (client.result(each.run_id).started_at - expiry(each)).total_seconds()
        for each in client.events(hung).events
        if each.kind == "agent.lease.expired"
    )
    known = {
        "collected_fanouts": 5,
        "coordinator_bytes": coordinator.bytes / 5,
        "coordinator_tokens": coordinator.bytes / 5 / 4,
        "relay_bytes": relay / 5,
        "relay_tokens": relay / 5 / 4,
        "saved_ratio": 1 - coordinator.bytes / relay,
        "turn_after_aggregate_tokens": 800,
        "turn_after_aggregate_seconds": 8,
        "aggregate_calls": 1,  # of 4, 0, 1, 1 and 1
        "fan_back_ratio": 3 / 20,
        "sibling_reads": 5 / 5,
        "expired_leases": 3,
        "reclaimed_runs": 3,
        "restart_median_seconds": restarts[1],
        "restart_longest_seconds": restarts[2],
        "overdue_fanouts": 0,
        "unexplained_starts": 0,
        "checked_runs": 22,
        "operator_actions": 2,
        "fanouts 1": 5,
        "fanouts 2": 1,
        "fanouts 3": 1,
        "descendants 50": 3,  # of 3, 10, 4, 3 and 2
        "descendants 95": 10,
        "descendants 100": 10,
        "refusals": 3,
        "refusals_by_code depth_exceeded": 1,
        "refusals_by_code width_exceeded": 2,
        "queue_depth": 0,
        "queue_age_seconds": 0,
        "running_runs": 0,
        "waiting_runs": 0,
        "completed_runs": 20,
        "failed_runs": 2,
        "runs_per_second": 22 / 1000,
        "spend_usd": 1,
        "cached_runs": 0,
        "saved_usd": 0,
        "model_tokens input": 400,
        "model_tokens output": 40,
        "outbox_backlog recall": 22,  # no indexer runs
        "outbox_backlog graph": 22,
        "outbox_backlog webhook": 0,
        "outbox_lag_seconds webhook": 0,
    }
    found = {" ".join([each.name, *each.labels.values()]): each.value for each in metrics.figures}
    assert 0 < found.pop("outbox_lag_seconds recall") < 180
    assert 0 < found.pop("outbox_lag_seconds graph") < 180
    assert found == pytest.approx(known)
    assert {each.name for each in metrics.figures} == set(TITLES)
    unhealthy = {each.name for each in metrics.figures if each.healthy is False}
    assert (unhealthy, metrics.healthy) == ({"saved_ratio", "refusals"}, False)

    stranger = Client.local(create_tenant("other/prod").name).metrics()
    assert stranger.healthy
    assert not any(each.value for each in stranger.figures)


def expiry(event):
    return datetime.fromisoformat(event.data["leaseExpiredAt"])
