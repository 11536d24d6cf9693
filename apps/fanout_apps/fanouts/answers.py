"""What a handler may give in place of a reply, so that each interface can wait in its own way."""

from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from enum import StrEnum
from operator import attrgetter
from typing import Any, Generic, NamedTuple, TypeVar
from uuid import UUID

from fanout_apps.fanouts import ids
from fanout_platform.contracts.base import R
from fanout_platform.contracts.watching import WatchEvent

T = TypeVar("T")

_serving = ContextVar("serving", default=False)
_on_shared_thread = ContextVar("on_shared_thread", default=False)


@dataclass(frozen=True)
class Watch(Generic[R]):
    """Call `read` until its reply is `ready`, again whenever the fan-out ends, for `seconds`."""

    fanout: UUID | None  # with no fan-out or no seconds, it is read once
    seconds: float
    read: Callable[[], R]
    ready: Callable[[R], bool] = attrgetter("finished")
    by_child: bool = False  # it is also read again when a child ends


@dataclass(frozen=True)
class Pages(Generic[R]):
    """A stream: some replies, and the way to the rest if there are more."""

    replies: Sequence[R]
    rest: Callable[[], "Pages[R]"] | None
    total: int  # of these replies and the rest, so that a reader can tell a cut from the end


class News(NamedTuple):
    ended: list[WatchEvent]
    latest: WatchEvent | None  # `finished`, or else `progress` if that was asked for
    since: str  # where the next read starts
    more: bool  # whether that read has more already


@dataclass(frozen=True)
class Live:
    """A stream of events: call `read` again whenever the fan-out changes, until it has finished."""

    fanout: UUID
    since: str
    read: Callable[[str, bool], News]  # takes `since`, and whether to add the progress
    variant: Hashable  # streams of one fan-out and one variant read alike


class Heavy(StrEnum):
    """The kinds of read that a web process keeps off the threads that all tenants share."""

    MERGE = "merges"
    OUTPUT = "outputs"


class HeavyRead(Exception):
    """Stops a read on a shared thread, so that it can be repeated on its tenant's own queue."""

    def __init__(self, kind: Heavy) -> None:
        self.kind = kind


def when_ended(fanout_id: str, seconds: float, read: Callable[[], R]) -> R | Watch[R]:
    return now_or_later(Watch(ids.parse_fanout_id(fanout_id), seconds, read))


def now_or_later(watch: Watch[R]) -> R | Watch[R]:
    """The reply, unless the caller wants to wait for it or the read turns out to be heavy."""
    try:
        return watch if watch.fanout and watch.seconds else read_if_light(watch.read)
    except HeavyRead:
        return watch


def serving(function: Callable[..., T], *arguments: Any) -> T:
    """Call a function for the ASGI gateway, which does the waiting and the heavy reads later."""
    return _call_with(_serving, True, function, *arguments)


def is_serving() -> bool:
    return _serving.get()


def read_if_light(read: Callable[[], T]) -> T:
    """While serving, this may raise `HeavyRead` part way, so `read` must be safe to repeat."""
    return _call_with(_on_shared_thread, is_serving(), read)


def is_on_shared_thread() -> bool:
    return _on_shared_thread.get()


def defer_heavy_read(kind: Heavy) -> None:
    """Call this before heavy work. It raises `HeavyRead` on a thread that all tenants share."""
    if is_on_shared_thread():
        raise HeavyRead(kind)


def _call_with(flag: ContextVar[bool], on: bool, function: Callable[..., T], *arguments: Any) -> T:
    token = flag.set(on)
    try:
        return function(*arguments)
    finally:
        flag.reset(token)
