"""The transport of `Client`: the REST API, with no Django."""

import asyncio
import os
import re
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing, asynccontextmanager, closing, contextmanager
from typing import Any
from urllib.parse import urlsplit

import httpx2

from fanout_platform.client import wire
from fanout_platform.contracts.base import Operation, R, Request
from fanout_platform.contracts.watching import HEARTBEAT_SECONDS
from fanout_platform.errors import FanoutError, Unauthorized, Unavailable
from fanout_platform.local.home import explained, home
from fanout_platform.observability.tracing import current_traceparent

CONNECT_SECONDS, REPLY_SECONDS = 5, 120
LOOPBACK = ("localhost", "127.0.0.1", "::1")
DEFAULT_URL = "http://127.0.0.1:8000"


class HttpTransport:
    def __init__(self, url: str | None = None, api_key: str | None = None) -> None:
        self.url, key = find_server(url, api_key)
        self._headers = {
            "Authorization": f"Bearer {key}",
            "Content-Type": "application/json",
            "User-Agent": "fanout-platform",
        }
        # A connection cannot be used after a fork, or on another event loop.
        self._by_process: dict[int, httpx2.Client] = {}
        self._by_loop: dict[asyncio.AbstractEventLoop, httpx2.AsyncClient] = {}

    def call(self, operation: Operation[R], request: Request) -> R:
        with self._explaining_errors():
            response = self._sync_client().send(self._build(operation, request))
        return wire.decode(operation, response, response.content)

    async def acall(self, operation: Operation[R], request: Request) -> R:
        with self._explaining_errors():
            response = await self._async_client().send(self._build(operation, request))
        return wire.decode(operation, response, response.content)

    def send(self, verb: str, path: str, body: bytes | None, seconds: float) -> bytes:
        """For a caller that makes and reads the JSON itself, and waits `seconds` at most."""
        with self._explaining_errors():
            response = self._sync_client().send(self._request(verb, path, body, seconds, {}))
        if not response.is_success:
            raise wire.refusal(response)
        return response.content

    def stream(self, operation: Operation[R], request: Request) -> Iterator[R]:
        return (self._events if operation.live else self._records)(operation, request)

    def astream(self, operation: Operation[R], request: Request) -> AsyncGenerator[R, None]:
        return (self._aevents if operation.live else self._arecords)(operation, request)

    def _events(self, operation: Operation[R], request: Request) -> Iterator[R]:
        with self._streaming(operation, request) as response:
            for event in wire.event_source(response):
                yield wire.decode_event(operation, event)

    async def _aevents(self, operation: Operation[R], request: Request) -> AsyncGenerator[R, None]:
        async with self._astreaming(operation, request) as response:
            async for event in wire.event_source(response):
                yield wire.decode_event(operation, event)

    def _records(self, operation: Operation[R], request: Request) -> Iterator[R]:
        records = wire.Records(operation, request)
        while not records.is_whole:
            with records.resuming(), self._streaming(operation, records.request) as response:
                records.begin(response)
                for chunk in response.iter_bytes():
                    yield from records.feed(response, chunk)
                records.end()

    async def _arecords(self, operation: Operation[R], request: Request) -> AsyncGenerator[R, None]:
        records = wire.Records(operation, request)
        while not records.is_whole:
            with records.resuming():
                async with self._astreaming(operation, records.request) as response:
                    records.begin(response)
                    async for chunk in response.aiter_bytes():
                        for reply in records.feed(response, chunk):
                            yield reply
                    records.end()

    @contextmanager
    def _streaming(self, operation: Operation[R], request: Request) -> Iterator[httpx2.Response]:
        with self._explaining_errors():
            response = self._sync_client().send(self._build(operation, request), stream=True)
            with closing(response):
                if not response.is_success:
                    response.read()
                    raise wire.refusal(response)
                yield response

    @asynccontextmanager
    async def _astreaming(
        self, operation: Operation[R], request: Request
    ) -> AsyncIterator[httpx2.Response]:
        with self._explaining_errors():
            response = await self._async_client().send(self._build(operation, request), stream=True)
            async with aclosing(response):
                if not response.is_success:
                    await response.aread()
                    raise wire.refusal(response)
                yield response

    def close(self) -> None:
        if client := self._by_process.pop(os.getpid(), None):
            client.close()

    async def aclose(self) -> None:
        if client := self._by_loop.pop(asyncio.get_running_loop(), None):
            await client.aclose()

    def _build(self, operation: Operation[Any], request: Request) -> httpx2.Request:
        path, body = wire.encode(operation, request)
        seconds = REPLY_SECONDS + getattr(request, "wait_seconds", 0)
        if operation.live:
            seconds = 3 * HEARTBEAT_SECONDS
        trace = {"traceparent": parent} if (parent := current_traceparent()) else {}
        return self._request(operation.verb, path, body, seconds, trace)

    def _request(
        self, verb: str, path: str, body: bytes | None, seconds: float, headers: dict[str, str]
    ) -> httpx2.Request:
        timeout = httpx2.Timeout(seconds, connect=min(seconds, CONNECT_SECONDS))
        return httpx2.Request(
            verb,
            self.url + path,
            content=body,
            headers=self._headers | headers,
            extensions={"timeout": timeout.as_dict()},
        )

    def _sync_client(self) -> httpx2.Client:
        if (pid := os.getpid()) not in self._by_process:
            self._by_process[pid] = httpx2.Client(**self._options())
        return self._by_process[pid]

    def _async_client(self) -> httpx2.AsyncClient:
        if (loop := asyncio.get_running_loop()) not in self._by_loop:
            live = {old: client for old, client in self._by_loop.items() if not old.is_closed()}
            self._by_loop = live | {loop: httpx2.AsyncClient(**self._options())}
        return self._by_loop[loop]

    def _options(self) -> dict[str, Any]:
        return {
            # Any number of long polls may be open, and other calls must not queue behind them.
            "limits": httpx2.Limits(max_connections=None, max_keepalive_connections=100),
            **route_options(self.url),
        }

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except httpx2.InvalidURL as error:
            raise FanoutError("invalid_request", f"This cannot be sent: {error}.") from None
        except httpx2.RequestError as error:
            absent = isinstance(error, httpx2.ConnectError)
            fault = "Cannot connect to" if absent else "No whole answer came from"
            raise Unavailable(
                "server_unreachable",
                f"{fault} {self.url}: {str(error) or type(error).__name__}. "
                "Check FANOUT_URL, or start a server with: fanout up",
            ) from None


def route_options(url: str) -> dict[str, Any]:
    """Options for an httpx client that talks to `url`.

    HTTP_PROXY is ignored for a server on this machine, because the proxy would see the key.
    A private certificate authority in SSL_CERT_FILE still counts.
    """
    address = httpx2.URL(url)
    if address.host not in LOOPBACK:
        return {}
    verify = httpx2.create_ssl_context() if address.scheme == "https" else True
    return {"trust_env": False, "verify": verify}


def find_server(url: str | None, api_key: str | None) -> tuple[str, str]:
    """The URL and key: from the arguments, else the environment, else what `fanout up` saved."""
    named = url or os.environ.get("FANOUT_URL") or _saved("url")
    url = _checked(named or DEFAULT_URL)
    key = (api_key or os.environ.get("FANOUT_API_KEY") or "").strip()
    if not key and url == _saved("url").rstrip("/"):  # no other server may see the saved key
        key = _saved("api-key")
    if not key and not named:
        raise Unauthorized(
            "unauthorized",
            f"`fanout up` has not run in {home()}. Start it, or set FANOUT_HOME to where it runs. "
            "For another server, set FANOUT_URL and FANOUT_API_KEY.",
        )
    if not key:
        raise Unauthorized(
            "unauthorized",
            f"There is no key for {url}. Set FANOUT_API_KEY, or run `fanout up` on this machine. "
            "To make a key, run: fanout keys create ORG/WORKSPACE --role dispatcher",
        )
    if not re.fullmatch("[!-~]+", key):
        raise Unauthorized(
            "unauthorized", "The key holds spaces or characters that no key has. Copy it again."
        )
    return url, key


def _saved(name: str) -> str:
    path = home() / name
    with explained("home_unusable", f"{path} cannot be read"):
        return path.read_text().strip() if path.exists() else ""


def _checked(url: str) -> str:
    url = url.strip().rstrip("/")
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or not url.isprintable() or re.search("[ ?#@]", url):
        raise FanoutError(
            "invalid_url",
            f"The server's URL should look like {DEFAULT_URL}, with no user name, query or "
            "fragment. Check FANOUT_URL.",
        )
    return url
