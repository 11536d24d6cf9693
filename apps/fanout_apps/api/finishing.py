"""Turning a handler's `Watch` or `Pages` into replies, while holding no connection in between."""

import asyncio
import contextvars
import os
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

from django.conf import settings

from fanout_apps.fanouts.endings import endings
from fanout_apps.fanouts.invoking import as_tenant
from fanout_apps.fanouts.later import Pages, Watch
from fanout_apps.tenants.callers import Caller
from fanout_platform.contracts.base import R

T = TypeVar("T")


@cache
def threads() -> ThreadPoolExecutor:
    """As many threads as connections, so that a crowd queues here and not at the pool."""
    database: Any = settings.DATABASES["default"]
    return ThreadPoolExecutor(database["OPTIONS"]["pool"]["max_size"], "database")


os.register_at_fork(after_in_child=threads.cache_clear)


async def in_thread(function: Callable[..., T], *arguments: Any) -> T:
    context = contextvars.copy_context()
    return await asyncio.wrap_future(threads().submit(context.run, function, *arguments))


def finish(caller: Caller, answer: Any) -> Any:
    if not isinstance(answer, Watch):
        return answer
    deadline, ended = time.monotonic() + answer.seconds, threading.Event()
    with endings.watching(answer.fanout, ended.set):
        while True:
            ended.clear()
            reply = as_tenant(caller, answer.read)
            if answer.ready(reply) or time.monotonic() >= deadline:
                return reply
            ended.wait(deadline - time.monotonic())


async def afinish(caller: Caller, answer: Any) -> Any:
    """As `finish`, and it holds no thread while it waits."""
    if not isinstance(answer, Watch):
        return answer
    loop, ended = asyncio.get_running_loop(), asyncio.Event()
    deadline = loop.time() + answer.seconds

    def wake() -> None:
        with suppress(RuntimeError):  # the caller's loop has closed
            loop.call_soon_threadsafe(ended.set)

    with endings.watching(answer.fanout, wake):
        while True:
            ended.clear()
            reply = await in_thread(as_tenant, caller, answer.read)
            if answer.ready(reply) or loop.time() >= deadline:
                return reply
            with suppress(TimeoutError):
                async with asyncio.timeout_at(deadline):
                    await ended.wait()


def each_page(caller: Caller, pages: Pages[R]) -> Iterator[Pages[R]]:
    yield pages
    while pages.rest:
        yield (pages := off_loop(as_tenant, caller, pages.rest))


async def aeach_page(caller: Caller, pages: Pages[R]) -> AsyncIterator[Pages[R]]:
    yield pages
    while pages.rest:
        yield (pages := await in_thread(as_tenant, caller, pages.rest))


def off_loop(function: Callable[..., T], *arguments: Any) -> T:
    """A blocking call that also works in a thread with a running loop, such as a notebook's,
    where Django refuses to query."""
    if asyncio._get_running_loop() is None:
        return function(*arguments)
    with ThreadPoolExecutor(1) as helper:
        return helper.submit(contextvars.copy_context().run, function, *arguments).result()
