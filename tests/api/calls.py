"""What the API's tests share."""

import json
import socket
from contextlib import asynccontextmanager

import httpx2
import mcp
from mcp.client.streamable_http import streamable_http_client

from fanout_apps.tenants.accounts import create_key
from tests.support.processes import FANOUT


def bearer(tenant, role="dispatcher", **options):
    return {"Authorization": f"Bearer {create_key(tenant, role, **options)[1]}"}


def tasks(*inputs, capability="test.echo"):
    return [{"capabilityName": capability, "input": each} for each in inputs]


def problem(response, status, code):
    """The detail of a response that must be this problem document."""
    assert response.headers["content-type"] == "application/problem+json"
    document = response.json()
    assert (response.status_code, document["status"], document["code"]) == (status, status, code)
    assert document.keys() == {"type", "title", "status", "code", "detail"}
    return document["detail"]


def begin_request(server, line, *headers):
    """A socket on which a request's head has been sent."""
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=60)
    connection.sendall(
        "\r\n".join([f"{line} HTTP/1.1", "Host: localhost", *headers, "", ""]).encode()
    )
    return connection


@asynccontextmanager
async def mcp_over_http(url, key, **options):
    headers = {"Authorization": f"Bearer {key}"}
    async with (
        httpx2.AsyncClient(headers=headers, timeout=60, trust_env=False) as http,
        mcp.Client(streamable_http_client(f"{url}/mcp", http_client=http), **options) as host,
    ):
        yield host


def mcp_over_stdio(*arguments, **environment):
    command = mcp.StdioServerParameters(command=FANOUT, args=["mcp", *arguments], env=environment)
    return mcp.Client(command)


def text_of(result):
    assert result.structured_content is None
    [content] = result.content
    return content.text


async def use(host, tool, **arguments):
    result = await host.call_tool(tool, arguments)
    assert not result.is_error, text_of(result)
    return json.loads(text_of(result))
