"""A `Live` answer as a response of server-sent events."""

from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing
from typing import Any

from django.http import StreamingHttpResponse
from sse_starlette import ServerSentEvent

from fanout_apps.api import replies
from fanout_apps.api.following import Follower
from fanout_apps.api.waiting import read_for_http
from fanout_apps.fanouts.answers import Live
from fanout_apps.tenants.callers import Caller
from fanout_platform.contracts.base import EVENT_STREAM
from fanout_platform.contracts.watching import ERROR_EVENT, WatchEvent

HEARTBEAT = ServerSentEvent(comment="heartbeat", sep="\n").encode()
UNBUFFERED = {
    "X-Accel-Buffering": "no",  # for nginx
    "Content-Encoding": "identity",  # Django's GZipMiddleware leaves an encoded response alone
}


def event_stream(caller: Caller, live: Live, *, on_a_loop: bool) -> StreamingHttpResponse:
    follower = Follower(caller, live, _render)
    body = _on_the_loop(follower) if on_a_loop else _on_this_thread(follower)
    return StreamingHttpResponse(body, EVENT_STREAM, headers=UNBUFFERED)


def _on_this_thread(follower: Follower[bytes]) -> Iterator[bytes]:
    try:
        yield from map(_joined, follower.on_this_thread())
    except Exception as error:
        yield _last_words(error)


async def _on_the_loop(follower: Follower[bytes]) -> AsyncIterator[bytes]:
    try:
        async with aclosing(follower.on_the_loop(read_for_http)) as batches:
            async for events in batches:
                chunks = replies.spool(_joined(events))
                del events  # so that a slow reader does not keep them in memory
                for chunk in chunks:
                    yield chunk
    except Exception as error:
        yield _last_words(error)


def _render(event: WatchEvent) -> bytes:
    return _frame(event.event, event.data.wire(), event.id)


def _joined(events: list[bytes]) -> bytes:
    return b"".join(events) or HEARTBEAT


def _last_words(error: Exception) -> bytes:
    """The status has been sent, so a refusal can only be an event."""
    return _frame(ERROR_EVENT, replies.public_error(error).as_problem())


def _frame(event: str, data: dict[str, Any], id: str | None = None) -> bytes:
    return ServerSentEvent(replies.encode(data), event=event, id=id, sep="\n").encode()
