"""An execution is one thing to webhooks and metrics, though its driver is stored as a fan-out."""

import json

from fanout_apps.fanouts.models import Event, Outbox
from fanout_platform import admin
from tests.executions import steps
from tests.support.processes import family, kill
from tests.support.waiting import eventually
from tests.telemetry import observed


def test_an_execution_sends_its_gate_and_its_end(client, tenant, processes, receiver, tmp_path):
    processes.worker(steps.__file__)
    admin.create_webhook(tenant.name, receiver.url)
    change = {"path": str(tmp_path / "changed"), "line": "a payload"}
    stages = [{"tasks": [{"capabilityName": "file.append", "input": change}]}]
    waiting = client.executions.start(stages=stages, name="nightly", wait_seconds=60)
    client.approve(waiting.approval_id)
    client.executions.wait(waiting.execution_id)

    eventually(lambda: not Outbox.all_tenants.filter(consumer__startswith="webhook"))
    gate, end = sorted((json.loads(post.body) for post in receiver.posts), key=lambda m: m["type"])
    assert (gate["type"], end["type"]) == ("approval.requested", "execution.finished")
    assert gate["data"]["approvalId"] == waiting.approval_id
    assert gate["data"]["executionId"] == end["data"]["executionId"] == waiting.execution_id
    assert (end["data"]["status"], end["data"]["name"]) == ("completed", "nightly")
    assert not any(b"a payload" in post.body for post in receiver.posts)
    metrics = client.metrics()
    figures = ("completed_runs", "unexplained_starts", "collected_fanouts")
    assert [metrics.figure(name).value for name in figures] == [1, 0, 0]


def test_lease_events_name_the_execution(client, processes):
    doomed = processes.worker(observed.__file__, FANOUT_LEASE_SECONDS=3)
    tasks = [{"capabilityName": "seen.hang_once", "input": None}]
    started = client.executions.start(stages=[{"tasks": tasks}])
    eventually(lambda: Event.all_tenants.filter(kind="agent.run.parked"))
    eventually(lambda: client.metrics().figure("running_runs").value)
    kill(family(doomed))
    processes.worker(observed.__file__)
    [stage] = client.executions.wait(started.execution_id).stages

    events = client.events(stage.fanout_id).events
    assert [(each.kind, each.data["executionId"]) for each in events if each.run_id] == [
        ("agent.lease.expired", started.execution_id),
        ("agent.task.reclaimed", started.execution_id),
    ]
