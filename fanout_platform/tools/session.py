"""A connection to one MCP server: a program that it starts, or an address."""

import asyncio
import os
import sys
from collections.abc import Awaitable
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import httpx2
from mcp import Client, MCPError, StdioServerParameters, types
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from fanout_platform.client.http import route_options
from fanout_platform.data import payloads
from fanout_platform.errors import FanoutError, Unavailable
from fanout_platform.workloads import HttpServer, Server

T = TypeVar("T")

CONNECT_SECONDS = 60
UNANSWERED = (types.CONNECTION_CLOSED, types.REQUEST_TIMEOUT)


@dataclass(frozen=True)
class Program:
    name: str
    command: str
    args: list[str]
    env: dict[str, str] = field(repr=False)
    folder: Path


@dataclass(frozen=True)
class Address:
    name: str
    url: str
    headers: dict[str, str] = field(repr=False)
    is_sse: bool = False  # the transport that Streamable HTTP replaced


# A target holds secrets, so it is never stored.
Target = Program | Address


def target_of(server: Server, folder: Path) -> Target:
    """A server in the workloads' format, with the variables that it names read."""
    if not isinstance(server, HttpServer):
        given = server.expanded(os.environ)
        return Program(given.name, given.command, list(given.args), dict(given.env), folder)
    if not server.bearer_env:
        return Address(server.name, server.url, {})
    token = os.environ.get(server.bearer_env, "").strip()
    if not (token and token.isascii() and token.isprintable()):
        cause = f"mcp.json: server {server.name!r} needs a token in {server.bearer_env}"
        raise FanoutError("invalid_workload", cause)
    return Address(server.name, server.url, {"Authorization": f"Bearer {token}"})


class Session:
    """A connection, which is kept open in an asyncio task of its own.

    In the caller's task, the client's task groups would cancel the caller when the server fails,
    and would wrap the exceptions that park or defer a run.
    """

    def __init__(self, target: Target) -> None:
        self.target = target
        self.client: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        self.closing = asyncio.Event()
        self.task = asyncio.create_task(self._stay_connected())

    def close(self) -> None:
        """Begin to disconnect. A program that does not then exit is killed."""
        self.closing.set()
        if not self.client.done():
            self.task.cancel()

    async def aclose(self) -> None:
        self.close()
        await asyncio.gather(self.task, return_exceptions=True)

    async def tools(self) -> list[types.Tool]:
        """Call this first, since only it waits for the connection."""
        try:
            return await self._ask(self._list(), CONNECT_SECONDS)
        except MCPError as error:
            raise self._failure(error) from error

    async def call(
        self, name: str, arguments: dict[str, Any], seconds: float, silence: float | None = None
    ) -> types.CallToolResult:
        """Raises MCPError if the answer is an error, and Unavailable if there is none."""
        return await self._ask(self._call_until_silent(name, arguments, silence), seconds)

    async def answers(self) -> bool:
        """Whether the server answers a request that does nothing. It waits for any time."""
        client = self.client.result()
        is_modern = client.protocol_version in MODERN_PROTOCOL_VERSIONS
        probe = types.DiscoverRequest() if is_modern else types.PingRequest()
        try:
            await self._ask(client.session.send_request(probe, types.Result), None)
        except MCPError as error:  # over HTTP, this may be a gateway's or a forgotten session's
            return isinstance(self.target, Program) or error.code == types.METHOD_NOT_FOUND
        except Unavailable:
            return False
        return True

    async def _list(self) -> list[types.Tool]:
        client = await asyncio.shield(self.client)
        pages = [await client.list_tools()]
        while cursor := pages[-1].next_cursor:
            pages.append(await client.list_tools(cursor=cursor))
        return [tool for page in pages for tool in page.tools]

    async def _call_until_silent(
        self, name: str, arguments: dict[str, Any], seconds: float | None
    ) -> types.CallToolResult:
        """Each progress report extends the timeout, and keeps a proxy from closing an idle call."""
        loop = asyncio.get_running_loop()

        async def wait_longer(progress: float, total: float | None, message: str | None) -> None:
            with suppress(RuntimeError):  # the call has ended meanwhile
                silence.reschedule(seconds and loop.time() + seconds)

        try:
            async with asyncio.timeout(seconds) as silence:
                client = self.client.result()
                return await client.call_tool(name, arguments, progress_callback=wait_longer)
        except TimeoutError:
            raise TimeoutError(f"no answer and no progress for {seconds} s") from None

    async def _ask(self, request: Awaitable[T], seconds: float | None) -> T:
        asked = asyncio.ensure_future(request)
        try:
            await asyncio.wait([asked, self.task], timeout=seconds, return_when="FIRST_COMPLETED")
            if not asked.done():
                if self.task.done():
                    self.task.result()
                    raise ConnectionError("the connection was closed")
                raise TimeoutError(f"no answer within {seconds:g} s")
            return asked.result()
        except Exception as error:
            if isinstance(error, MCPError) and error.code not in UNANSWERED and self.client.done():
                raise
            raise self._failure(error) from error
        finally:
            asked.cancel()

    def _failure(self, error: BaseException) -> Unavailable:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        detail = f"The MCP server {self.target.name!r}: {str(error) or type(error).__name__}"
        if isinstance(self.target, Program):
            detail += ". What it printed is in the worker's log."
        return Unavailable("tool_server_failed", detail)

    async def _stay_connected(self) -> None:
        async with AsyncExitStack() as stack:
            # A result that misses its own schema is still of use, and the call has been made.
            client = Client(await _transport(self.target, stack), validate_tool_results=False)
            self.client.set_result(await stack.enter_async_context(client))
            await self.closing.wait()


async def _transport(target: Target, stack: AsyncExitStack) -> Any:
    if isinstance(target, Program):
        # `python` then means the worker's own, with the packages installed beside it.
        path = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
        return StdioServerParameters(
            command=target.command,
            args=target.args,
            env={"PATH": path} | target.env,
            cwd=target.folder,
        )
    timeout = httpx2.Timeout(CONNECT_SECONDS, read=None)  # each request has a deadline of its own
    http = httpx2.AsyncClient(headers=target.headers, timeout=timeout, **route_options(target.url))
    largest = payloads.MAX_OUTPUT_BYTES
    if target.is_sse:
        factory: Any = lambda **_: http  # noqa: E731
        return sse_client(target.url, httpx_client_factory=factory, max_sse_event_size=largest)
    await stack.enter_async_context(http)
    return streamable_http_client(target.url, http_client=http, max_sse_event_size=largest)
