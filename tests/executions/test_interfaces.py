"""One execution with a gate, as users of the command, of HTTP and of MCP go through it."""

import asyncio
import json
import subprocess

import pytest

from fanout_apps.tenants.accounts import create_key
from fanout_platform import AsyncClient, Client, FanoutError
from fanout_platform.contracts.base import Role
from tests.api.calls import mcp_over_http, use
from tests.support.processes import FANOUT, free_port
from tests.support.waiting import eventually


def fanout(*words, exits=0):
    command = [FANOUT, *words, "--tenant", "acme/prod"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == exits, done.stderr
    return done.stdout + done.stderr


def guarded(path):
    task = {"capabilityName": "file.append", "input": {"path": str(path), "line": "\x1b[2J"}}
    return [{"tasks": [task]}, {"tasks": [{"capabilityName": "test.echo", "input": "report"}]}]


def test_the_command(client, worker, processes, tmp_path):
    stages = json.dumps(guarded(tmp_path / "file"))
    shown = fanout("executions", "start", "--stages", stages, "--wait-seconds", "120", exits=1)
    key, status = shown.split()[:2]
    assert status == "waiting"
    waiter = processes.start(FANOUT, "wait", key, "--tenant", "acme/prod")
    eventually(lambda: "waits for an approval" in waiter.log.read_text())

    [approval] = client.approvals.list().approvals
    listed = fanout("approvals", "list", "--within", key)
    assert approval.hash in listed
    assert f"fanout approve {approval.approval_id} --tenant acme/prod\n" in listed
    assert '"line": "\\u001b[2J"' in listed
    assert "approved by" in fanout("approve", approval.approval_id, "--note", "fine")
    assert "already_decided" in fanout("reject", approval.approval_id, exits=2)
    assert waiter.wait(60) == 0
    assert '"report"' in waiter.log.read_text()
    assert key in fanout("executions", "list", "--status", "completed")


def test_mcp(client, worker, server, api_key, tmp_path):
    body = {"stages": guarded(tmp_path / "file"), "waitSeconds": 50}

    async def conversation():
        async with mcp_over_http(server.url, api_key) as host:
            assert not [tool for tool in (await host.list_tools()).tools if "approv" in tool.name]
            first, again, other = [
                await use(host, "agent_execution_start", idempotencyKey=key, **body)
                for key in "aab"
            ]
            assert first["executionId"] == again["executionId"]
            ended = await use(host, "agent_execution_cancel", executionId=other["executionId"])
            assert ended["status"] == "cancelled"
            assert not (tmp_path / "file").exists()
            await asyncio.to_thread(client.approve, again["approvalId"])
            key = first["executionId"]
            return await use(host, "agent_execution_get", executionId=key, waitSeconds=50)

    done = asyncio.run(conversation())
    assert (done["status"], done["output"]) == ("completed", "report")


def test_http(tenant, worker, processes, tmp_path):
    url = f"http://127.0.0.1:{(port := free_port())}"
    processes.start(FANOUT, "serve", "--port", port)
    (_, dispatcher), (approver, secret) = (
        create_key(tenant.name, role) for role in (Role.DISPATCHER, Role.APPROVER)
    )
    with Client(url, dispatcher) as client:
        waiting = client.executions.start(stages=guarded(tmp_path / "file"), wait_seconds=120)
        with pytest.raises(FanoutError, match=r"forbidden.*approver"):
            client.approve(waiting.approval_id)

        async def approve():
            async with AsyncClient(url, secret) as theirs:
                [shown] = (await theirs.approvals.list()).approvals
                return await theirs.approve(shown.approval_id, hash=shown.hash)

        assert asyncio.run(approve()).decided_by == approver.public_id
        assert client.executions.wait(waiting.execution_id, timeout=60).output == "report"
