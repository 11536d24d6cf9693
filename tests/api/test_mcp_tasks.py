"""MCP's Tasks extension, with its official client and on the wire."""

import json
from datetime import timedelta
from pathlib import Path

import pytest

from fanout_apps.fanouts.models import Approval, Capability, Fanout
from fanout_apps.tenants.accounts import create_tenant
from fanout_platform import admin
from tests.api.calls import bearer, tasks
from tests.support.processes import kill
from tests.support.waiting import eventually

HOST = Path(__file__).parents[1] / "node/follow_task.js"
TASKS = {"extensions": {"io.modelcontextprotocol/tasks": {}}}
DISPATCH, START = "agent_subagent_dispatch", "agent_execution_start"


@pytest.fixture
def rpc(http):
    """Gives a request's result, or else its error."""

    def send(method, *, declares=TASKS, headers=None, **params):
        meta = {"protocolVersion": "2026-07-28", "clientCapabilities": declares}
        params["_meta"] = {f"io.modelcontextprotocol/{name}": each for name, each in meta.items()}
        routing = {
            "Accept": "application/json, text/event-stream",
            "MCP-Protocol-Version": meta["protocolVersion"],
            "Mcp-Method": method,
            "Mcp-Name": params.get("name") or params["taskId"],
        }
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        reply = http.post("/mcp", json=body, headers=routing | (headers or {})).json()
        return reply.get("result") or reply["error"]

    return send


def job(*inputs, **options):
    return {"tasks": tasks(*inputs), "idempotencyKey": json.dumps(inputs)[:200], **options}


def read(result):
    assert not result["isError"], result
    return json.loads(result["content"][0]["text"])


def test_the_official_client_follows_a_dispatch_across_a_restart_and_cancels_one(
    processes, api_key, client, hand
):
    web = processes.server()

    def host(action, arguments):
        process = processes.start("node", HOST, f"{web.url}/mcp", api_key, action, arguments)

        def printed(kind):
            has_ended, lines = process.poll() is not None, process.log.read_text().splitlines()
            found = [json.loads(line) for line in lines if line.startswith(f'{{"type":"{kind}"')]
            assert found or not has_ended, lines
            return found and found[0]

        return lambda kind: eventually(lambda: printed(kind), timeout=60)

    following = host("follow", json.dumps(job(1, 2, waitSeconds=50)))
    following("task")
    kill([web])
    following("outage")
    hand.complete(hand.claim(), ["one", "two"])
    processes.server(web.port)
    outcome = following("outcome")
    assert outcome["status"] == "completed"
    assert [child["summary"] for child in read(outcome["result"])["children"]] == ["one", "two"]

    cancelling = host("cancel", json.dumps(job(3)))
    assert cancelling("outcome")["status"] == "cancelled"
    assert client.status(cancelling("task")["taskId"]).cancelled_children == 1


def test_a_task_shows_progress_and_ends_with_what_the_tool_would_give(rpc, hand):
    arguments = job(*range(30), maxBytes=1500)
    task = rpc("tools/call", name=DISPATCH, arguments=arguments)
    assert (task["resultType"], task["status"], task["ttlMs"]) == ("task", "working", None)
    assert rpc("tools/call", name=DISPATCH, arguments=arguments)["taskId"] == task["taskId"]

    first, *others = hand.claim()
    hand.fail([first])
    polled = rpc("tasks/get", taskId=task["taskId"])
    assert (polled["status"], polled["statusMessage"]) == ("working", "1 of 30 children have ended")
    assert rpc("tasks/update", taskId=task["taskId"], inputResponses={})["resultType"] == "complete"

    hand.complete(others)
    assert rpc("tasks/cancel", taskId=task["taskId"])["resultType"] == "complete"  # too late
    done = rpc("tasks/get", taskId=task["taskId"])
    assert (done["status"], done["createdAt"]) == ("completed", task["createdAt"])
    aggregate = read(done["result"])
    assert (aggregate["status"], bool(aggregate["nextCursor"])) == ("partial", True)
    assert aggregate == read(rpc("tools/call", name=DISPATCH, arguments=arguments))


def test_only_a_host_that_declares_it_and_would_wait_gets_a_task(rpc, catalog):
    undeclared = rpc("tools/call", name=DISPATCH, arguments=job(1), declares={})
    unwaited = rpc("tools/call", name=DISPATCH, arguments=job(2, waitSeconds=0))
    assert read(undeclared)["status"] == read(unwaited)["status"] == "pending"
    assert rpc("tools/call", name=DISPATCH, arguments={"tasks": 1})["isError"]
    for method in ("tasks/get", "tasks/update", "tasks/cancel"):
        assert rpc(method, taskId=read(unwaited)["fanoutId"], declares={})["code"] == -32021


def test_a_task_is_its_tenants_own_and_a_reader_cannot_cancel_it(rpc, tenant, catalog):
    task_id = rpc("tools/call", name=DISPATCH, arguments=job(1))["taskId"]
    stranger, reader = bearer(create_tenant("other/prod").name), bearer(tenant.name, "reader")
    for method in ("tasks/get", "tasks/update", "tasks/cancel"):
        foreign = rpc(method, taskId=task_id, headers=stranger)
        unknown = rpc(method, taskId=(other := f"fan_{'0' * 32}"))
        assert foreign["code"] == rpc(method, taskId="nonsense")["code"] == -32602
        assert foreign["message"].replace(task_id, other) == unknown["message"]
    assert "role dispatcher" in rpc("tasks/cancel", taskId=task_id, headers=reader)["message"]
    assert rpc("tasks/get", taskId=task_id, headers=reader)["status"] == "working"


def test_a_task_goes_with_its_pruned_work(rpc, catalog):
    task_id = rpc("tools/call", name=DISPATCH, arguments=job(1))["taskId"]
    rpc("tasks/cancel", taskId=task_id)
    assert rpc("tasks/get", taskId=task_id)["status"] == "cancelled"
    admin.prune(older_than=timedelta(0), forget_keys=True)
    assert not Fanout.all_tenants.exists()
    assert rpc("tasks/get", taskId=task_id)["code"] == -32602


def test_an_execution_stays_working_until_a_person_decides(rpc, client, worker):
    Capability.objects.filter(name="test.echo").update(requires_approval=True)
    arguments = {"stages": [{"tasks": tasks("yes")}], "idempotencyKey": "staged", "waitSeconds": 50}
    task_id = rpc("tools/call", name=START, arguments=arguments)["taskId"]
    approval = eventually(Approval.all_tenants.first)

    waiting = rpc("tasks/get", taskId=task_id)
    assert waiting["status"] == "working"
    assert approval.public_id in waiting["statusMessage"]

    client.approvals.decide(approval.public_id, decision="approve")
    done = eventually(lambda: rpc("tasks/get", taskId=task_id).get("result"))
    assert (read(done)["executionId"], read(done)["status"]) == (task_id, "completed")
