"""The ASGI application. It runs API requests through Django, and does their waiting for them.

Django's ASGI handler would give each request a thread of its own, even while it waits, and would
change threads for each middleware. So an API request goes through the synchronous handler instead,
in one step on a shared thread. Everything else goes to the ASGI handler.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine, Iterator, MutableMapping
from contextlib import closing
from contextvars import ContextVar
from io import BytesIO
from typing import Any, cast
from urllib.parse import quote

from django.conf import settings
from django.core import signals
from django.core.asgi import get_asgi_application
from django.core.handlers.asgi import ASGIRequest
from django.core.handlers.exception import convert_exception_to_response
from django.core.handlers.wsgi import WSGIHandler
from django.http import HttpRequest, HttpResponse, HttpResponseBase, StreamingHttpResponse
from django.urls import resolve, set_script_prefix

from fanout_apps.api import policies, replies
from fanout_apps.api.middleware import is_api, path_prefix
from fanout_apps.api.views import LongPoll, McpHandover
from fanout_apps.api.waiting import in_thread
from fanout_apps.fanouts.answers import serving
from fanout_platform.data import payloads

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
Application = Callable[[Message, Receive, Send], Awaitable[None]]
Headers = list[tuple[bytes, bytes]]

UNCHECKED_BODY_BYTES = payloads.MB  # the most that is read before the key is checked

_asgi_handler: Any = get_asgi_application()
_sync_handler = WSGIHandler()
_has_project_middleware = bool({*settings.MIDDLEWARE} - {*settings.FANOUT_CONSOLE_MIDDLEWARE})
_mcp: Application | None = None

# In ASGI, a response is cut by leaving it unended, which uvicorn would log as an error.
_was_cut = ContextVar("was_cut", default=False)
logging.getLogger("uvicorn.error").addFilter(lambda record: not _was_cut.get())


async def application(scope: Message, receive: Receive, send: Send) -> None:
    # A proxy may pass FANOUT_PATH_PREFIX on or strip it. Django needs it there, to make links.
    prefix = path_prefix()
    if "path" in scope and not f"{scope['path']}/".startswith(f"{prefix}/"):
        scope = {**scope, "path": prefix + scope["path"]}
    if scope["type"] != "http" or not is_api(scope["path"].removeprefix(prefix)):
        await _asgi_handler(scope, receive, send)
        return
    if not (request := await _read_request(scope, receive)):
        return
    response = await in_thread(serving, _get_response, request)
    if isinstance(response, McpHandover):
        await _hand_to_mcp(response, scope, receive, send)
    elif isinstance(response, LongPoll):
        await _while_connected(receive, _send_long_poll(response, send))
    elif isinstance(response, StreamingHttpResponse):
        await _while_connected(receive, _send_stream(response, send))
    else:
        content = cast(HttpResponse, response).content
        sending = _send_whole(response.status_code, _headers(response), content, send)
        del response, content  # so that a slow reader does not keep them in memory
        await sending


async def _read_request(scope: Message, receive: Receive) -> ASGIRequest | None:
    """The request with its body, or None if the client has gone.

    Only the holder of a key can make the server keep a large body in memory. A refused request
    goes on with no body, so that middleware sees it and its view gives the refusal.
    """
    body = BytesIO()
    request = ASGIRequest(scope, body)
    # Routing by the undecoded path keeps a quoted slash in an id from leading to another operation.
    path, prefix = quote(scope["raw_path"], safe="/%"), path_prefix()
    request.path_info = path.removeprefix(prefix) if path.startswith(f"{prefix}/") else path
    try:
        policies.check_request_size(policies.declared_size(request))
        more = True
        while more:
            message = await receive()
            if message["type"] == "http.disconnect":
                return None
            body.write(message.get("body", b""))
            policies.check_request_size(body.tell())
            if body.tell() > UNCHECKED_BODY_BYTES and policies.ADMITTED not in request.META:
                await in_thread(policies.admit, request)
            more = message.get("more_body", False)
    except Exception as refusal:
        request.META[policies.REFUSED] = refusal
        body.truncate(body.seek(0))
    request.META["CONTENT_LENGTH"] = str(body.tell())  # DRF reads no body that lacks a length
    body.seek(0)
    return request


def _get_response(request: ASGIRequest) -> HttpResponseBase:
    """The console's middleware does nothing for the API, and would add a tenth to the cost of a
    dispatch. So the middleware runs only if the project has added some, and then all of it does."""
    if not _has_project_middleware:
        with closing(request):
            return cast(HttpResponseBase, _call_view(request))
    set_script_prefix(path_prefix())
    signals.request_started.send(WSGIHandler, scope=request.scope)
    try:
        return _sync_handler.get_response(request)
    finally:
        request.close()
        signals.request_finished.send(WSGIHandler)  # gives back this thread's connections


@convert_exception_to_response
def _call_view(request: HttpRequest) -> Any:
    view, arguments, in_path = resolve(request.path_info, settings.ROOT_URLCONF)
    return view(request, *arguments, **in_path)


def _headers(response: HttpResponseBase, *, of_content: bool = True) -> Headers:
    """Without `of_content`, only the headers that still hold if another body is sent."""
    cookies = [("Set-Cookie", each.OutputString()) for each in response.cookies.values()]
    headers = _encoded([*response.items(), *cookies])
    about_content = (b"content-type", b"content-length", b"content-encoding")
    return headers if of_content else [each for each in headers if each[0] not in about_content]


def _encoded(headers: list[tuple[str, str]]) -> Headers:
    return [(name.lower().encode(), value.encode("latin-1")) for name, value in headers]


def _send_whole(status: int, headers: Headers, content: bytes, send: Send) -> Awaitable[None]:
    """This is not a coroutine itself, so that the content is let go before the sending begins."""
    headers = [each for each in headers if each[0] != b"content-length"]
    headers.append((b"content-length", b"%d" % len(content)))
    chunks = replies.spool(content)

    async def sending() -> None:
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await _send_chunks(chunks, send)
        await send({"type": "http.response.body"})

    return sending()


async def _send_chunks(chunks: Iterator[bytes], send: Send) -> None:
    for chunk in chunks:
        await send({"type": "http.response.body", "body": chunk, "more_body": True})


async def _send_long_poll(response: LongPoll, send: Send) -> None:
    try:
        content = b"".join([part async for part in response])
        status, headers = response.status_code, _headers(response)
    except Exception as exception:
        error = replies.public_error(exception)
        own = [("Content-Type", replies.PROBLEM_JSON), *replies.problem_headers(error).items()]
        status, headers = error.status, _headers(response, of_content=False) + _encoded(own)
        content = payloads.dumps(error.as_problem()).encode()
    sending = _send_whole(status, headers, content, send)
    del content
    await sending


async def _send_stream(response: StreamingHttpResponse, send: Send) -> None:
    status, headers = response.status_code, _headers(response)
    await send({"type": "http.response.start", "status": status, "headers": headers})
    async for chunk in response:
        await send({"type": "http.response.body", "body": chunk, "more_body": True})
    await send({"type": "http.response.body"})


async def _while_connected(receive: Receive, work: Coroutine[Any, Any, None]) -> None:
    """After the body, the only message that can come is the client's disconnection."""
    working, leaving = asyncio.create_task(work), asyncio.ensure_future(receive())
    try:
        await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
    finally:
        working.cancel()
        leaving.cancel()
    if working.done() and isinstance(error := working.exception(), Exception):
        replies.public_error(error)  # logs it
        _was_cut.set(True)


async def _hand_to_mcp(handover: McpHandover, scope: Message, receive: Receive, send: Send) -> None:
    """Let the SDK answer. A large reply is spooled, and sent once the SDK has let go of it."""
    global _mcp
    _mcp = _mcp or await asyncio.to_thread(_load_mcp)
    unread: list[Message] = [{"type": "http.request", "body": handover.message}]
    spooled: list[Iterator[bytes]] = []
    ended = False

    async def receive_again() -> Message:
        return unread.pop() if unread else await receive()

    async def send_or_spool(message: Message) -> None:
        nonlocal ended
        if message["type"] == "http.response.start":
            own = dict(headers := message.get("headers", []))
            added = [each for each in _headers(handover, of_content=False) if each[0] not in own]
            await send({**message, "headers": [*headers, *added]})
        elif spooled or len(message.get("body", b"")) >= replies.SPOOLED_FROM:
            spooled.append(replies.spool(message.get("body", b"")))
            ended = not message.get("more_body")
        else:
            await send(message)

    await _mcp({**scope, "caller": handover.caller}, receive_again, send_or_spool)
    for chunks in spooled:
        await _send_chunks(chunks, send)
    if ended:
        await send({"type": "http.response.body"})


def _load_mcp() -> Application:
    """The SDK takes a second to load, and many servers never use it."""
    from fanout_apps.api.mcp.http import application

    return application
