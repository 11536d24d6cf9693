"""Every operation is in every interface."""

import asyncio
import inspect
from operator import attrgetter
from pathlib import Path

import pytest

from fanout_apps.api import reference
from fanout_platform import AsyncClient, Client
from fanout_platform.cli.registry import Commands
from fanout_platform.contracts import OPERATIONS, jobs, schedules
from tests.api.calls import mcp_over_http

NOT_ON_MCP = {
    "agent.subagent.pause",
    "agent.subagent.resume",
    "agent.subagent.update",
    "agent.subagent.events",
    "agent.subagent.logs",
    "agent.subagent.status",
    "agent.subagent.results",
    "agent.subagent.watch",
    "agent.execution.retry",
    "agent.execution.list",
    "agent.execution.record",
    "agent.approval.list",
    "agent.approval.decide",
    "agent.metrics.get",
    *(each.name for each in jobs.OPERATIONS),
    *(each.name for each in schedules.OPERATIONS),
}

every_operation = pytest.mark.parametrize("operation", OPERATIONS, ids=attrgetter("name"))


def test_rest(http):
    paths = http.get("/v1/openapi.json").json()["paths"]
    for operation in OPERATIONS:
        assert paths[operation.path][operation.verb.lower()]["operationId"] == operation.name
        assert operation.verb in http.put(operation.path).headers["allow"]


def test_mcp(server, api_key):
    async def listed():
        async with mcp_over_http(server.url, api_key) as host:
            return {tool.name: tool for tool in (await host.list_tools()).tools}

    tools = asyncio.run(listed())
    for operation in OPERATIONS:
        if operation.name not in NOT_ON_MCP:
            tool = tools.pop(operation.name.replace(".", "_"))
            aliases = {field.alias for field in operation.request.model_fields.values()}
            assert tool.input_schema["properties"].keys() == aliases
            assert (operation.command in ("dispatch", "executions start")) == (
                "idempotencyKey" in tool.input_schema.get("required", ())
            )
            assert tool.annotations.read_only_hint == (operation.role == "reader")
            assert tool.output_schema is None
    assert not tools


@every_operation
def test_the_command(operation):
    command = Commands()
    for word in operation.command.split():
        command = command.get_command(command.make_context(word, [], resilient_parsing=True), word)
    assert {parameter.name for parameter in command.params} >= set(operation.request.model_fields)


@every_operation
@pytest.mark.parametrize("kind", [Client, AsyncClient])
def test_the_clients(operation, kind):
    method = attrgetter(operation.command.replace(" ", "."))(kind("http://127.0.0.1", "key"))
    assert inspect.signature(method).parameters.keys() == operation.request.model_fields.keys()


def test_the_reference_page():
    written = (Path(__file__).parents[2] / "docs/reference.md").read_text()
    assert written == reference.page(), "Run: make reference"
    for operation in OPERATIONS:
        assert f"`{operation.name}`" in written
