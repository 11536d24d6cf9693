"""The one way in: every interface calls an operation through here, with its role and tenant."""

from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from enum import StrEnum
from operator import attrgetter
from typing import Any, Generic, NamedTuple, TypeVar
from uuid import UUID

from django.core.exceptions import ObjectDoesNotExist
from django.db import IntegrityError

from fanout_apps.fanouts import ids
from fanout_apps.tenants.callers import Caller, tenant_deleted
from fanout_apps.tenants.models import Tenant
from fanout_apps.tenants.scope import tenant_scope
from fanout_platform.contracts import workers
from fanout_platform.contracts.base import Operation, Q, R, Request
from fanout_platform.contracts.watching import WatchEvent
from fanout_platform.db.connections import borrowed_connection
from fanout_platform.errors import Forbidden

T = TypeVar("T")

_handlers: dict[str, Callable[[Caller, Any], Any]] = {}


def bind(
    operation: Operation[R, Q], handler: Callable[[Caller, Q], "R | Watch[R] | Pages[R] | Live"]
) -> None:
    """Name the function that carries out an operation. Each app does so in its `ready`."""
    _handlers[operation.name] = handler


def invoke(caller: Caller, operation: Operation[Any], request: Request) -> Any:
    """The operation's reply, or a `Watch`, `Pages` or `Live` that leads to it."""
    check_role(caller, operation)
    return as_tenant(caller, _handlers[operation.name], caller, request)


def check_role(caller: Caller, operation: Operation[Any]) -> None:
    if not (caller.may(operation.role) or operation.name in workers.READS):
        raise Forbidden(
            "forbidden",
            f"{operation.name} needs a key with the role {operation.role}, and this one is a "
            f"{caller.role}. To make one, run: "
            f"fanout keys create ORG/WORKSPACE --role {operation.role}",
        )


def as_tenant(caller: Caller, function: Callable[..., T], *arguments: Any) -> T:
    """Call a function in the caller's tenant, holding a connection only meanwhile."""
    with borrowed_connection(), tenant_scope(caller.tenant_id):
        try:
            return function(*arguments)
        except (IntegrityError, ObjectDoesNotExist):
            if Tenant.objects.filter(id=caller.tenant_id).exists():
                raise
            raise tenant_deleted() from None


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


class Batch(NamedTuple):
    ended: list[WatchEvent]
    latest: WatchEvent | None  # `finished`, or else `progress` if that was asked for
    since: str  # where the next batch starts
    more: bool  # whether that one is there already


@dataclass(frozen=True)
class Live:
    """A stream of events: call `read` again whenever the fan-out changes, until it has finished."""

    fanout: UUID
    since: str
    read: Callable[[str, bool], Batch]  # takes `since`, and whether to add the progress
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
