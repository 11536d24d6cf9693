"""Turning a handler's `Watch` or `Pages` into replies, with no connection held between reads.

The async functions hold no thread either. They make their queries on the threads defined here.
"""

import asyncio
import contextvars
import os
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache, partial
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from fanout_apps.fanouts.answers import Heavy, HeavyRead, Pages, Watch, read_if_light, serving
from fanout_apps.fanouts.operations import as_tenant
from fanout_apps.fanouts.queries.listeners import Listener, changes, endings
from fanout_apps.tenants.callers import Caller
from fanout_platform.contracts.base import R
from fanout_platform.db.connections import new_connection, use_own_pool
from fanout_platform.sdk.blocking import off_loop

T = TypeVar("T")

HEAVY_AT_ONCE = 4  # of each kind, for all tenants together

_heavy_slots = {kind: threading.Semaphore(HEAVY_AT_ONCE) for kind in Heavy}
# A tenant's queue and its thread last only as long as it has work.
_heavy_queues: WeakValueDictionary[tuple[int, Heavy], ThreadPoolExecutor] = WeakValueDictionary()


@cache
def _shared_threads() -> ThreadPoolExecutor:
    """There are as many threads as connections, so requests queue here and not at the pool, where
    they would time out."""
    pool = new_connection().settings_dict["OPTIONS"]["pool"]
    return ThreadPoolExecutor(pool["max_size"], "database")


os.register_at_fork(after_in_child=_shared_threads.cache_clear)


async def in_thread(function: Callable[..., T], *arguments: Any) -> T:
    context = contextvars.copy_context()
    return await asyncio.wrap_future(_shared_threads().submit(context.run, function, *arguments))


async def read_in_thread(caller: Caller, read: Callable[[], T]) -> T:
    return await in_thread(as_tenant, caller, read)


async def read_for_http(caller: Caller, read: Callable[[], T]) -> T:
    """Read on a shared thread, or on the tenant's own queue if the read turns out to be heavy.

    That queue does not use the shared connections, so it holds up no other tenant. It has one
    thread, so when several readers want one merge, the first makes it and the others find it.
    """
    try:
        return await in_thread(serving, as_tenant, caller, read_if_light, read)
    except HeavyRead as heavy:
        kind = heavy.kind
    queue = _heavy_queues.setdefault((caller.tenant_id, kind), ThreadPoolExecutor(1, kind))
    context = contextvars.copy_context()
    work = partial(_read_heavy, queue, kind, caller, read)
    return await asyncio.wrap_future(queue.submit(lambda: context.run(work)))


def _read_heavy(queue: ThreadPoolExecutor, kind: Heavy, caller: Caller, read: Callable[[], T]) -> T:
    """`queue` is passed only to keep it alive, even if the client that asked has gone."""
    use_own_pool(kind, max_size=HEAVY_AT_ONCE)
    with _heavy_slots[kind]:
        return serving(lambda: as_tenant(caller, read))


def wait_for_reply(caller: Caller, answer: R | Watch[R]) -> R:
    """The reply that a handler's answer leads to. This thread is blocked meanwhile."""
    if not isinstance(answer, Watch):
        return answer
    if not answer.fanout:
        return as_tenant(caller, answer.read)
    deadline, ended = time.monotonic() + answer.seconds, threading.Event()
    with _listener(answer).watching(answer.fanout, ended.set):
        while True:
            ended.clear()
            reply = as_tenant(caller, answer.read)
            if answer.ready(reply) or time.monotonic() >= deadline:
                return reply
            ended.wait(deadline - time.monotonic())


async def await_reply(
    caller: Caller, answer: R | Watch[R], reading: Callable[..., Awaitable[R]] = read_in_thread
) -> R:
    """As `wait_for_reply`, but it holds no thread while it waits."""
    if not isinstance(answer, Watch):
        return answer
    if not (answer.fanout and answer.seconds):
        return await reading(caller, answer.read)
    loop, ended = asyncio.get_running_loop(), asyncio.Event()
    deadline = loop.time() + answer.seconds
    with _listener(answer).watching(answer.fanout, waker(ended)):
        while True:
            ended.clear()
            reply = await reading(caller, answer.read)
            if answer.ready(reply) or loop.time() >= deadline:
                return reply
            with suppress(TimeoutError):
                async with asyncio.timeout_at(deadline):
                    await ended.wait()


def _listener(watch: Watch[Any]) -> Listener:
    return changes if watch.by_child else endings


def waker(event: asyncio.Event) -> Callable[[], None]:
    """A function with which any thread can set an event of the running loop."""
    loop = asyncio.get_running_loop()

    def wake() -> None:
        with suppress(RuntimeError):  # the caller's loop has closed
            loop.call_soon_threadsafe(event.set)

    return wake


def each_page(caller: Caller, pages: Pages[R]) -> Iterator[Pages[R]]:
    yield pages
    while pages.rest:
        yield (pages := off_loop(as_tenant, caller, pages.rest))


class OpenWaits:
    """A server's long polls and streams, which all end at once when it stops."""

    def __init__(self) -> None:
        self.open: set[Callable[[], object]] = set()
        self.stopping = False

    @contextmanager
    def ended_by(self, end: Callable[[], object]) -> Iterator[None]:
        self.open.add(end)
        try:
            if self.stopping:
                end()
            yield
        finally:
            self.open.discard(end)

    def stop(self) -> None:
        self.stopping = True
        for end in list(self.open):
            end()


open_waits = OpenWaits()


async def long_poll(caller: Caller, watch: Watch[R]) -> R:
    """A poll that is cut short still gets its reply, which may hold a new fan-out's id."""
    with suppress(TimeoutError):
        async with asyncio.timeout(None) as cutoff:
            with open_waits.ended_by(partial(cutoff.reschedule, 0)):
                return await await_reply(caller, watch, read_for_http)
    return await read_for_http(caller, watch.read)
