"""In a Django project, capabilities run on the test's own connections, and so see its rows.

Django gives each thread its own connections, and a `TestCase` never commits. Nothing here imports
Django: a program that has not set it up gets plain `asyncio.run`.
"""

import asyncio
import contextvars
import sys
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from asgiref.sync import AsyncToSync, sync_to_async

T = TypeVar("T")

_sharing: "WeakKeyDictionary[asyncio.AbstractEventLoop, SharingThreads]" = WeakKeyDictionary()


def run_to_the_end(work: Callable[[], Coroutine[Any, Any, T]]) -> T:
    """Under `AsyncToSync`, Django's async queries come back to the calling thread."""
    if not _django_is_set_up():
        return asyncio.run(work())

    async def awaited() -> T:
        return await work()

    return contextvars.copy_context().run(AsyncToSync(awaited, force_new_loop=True))


async def share_connections() -> None:
    """Give this loop's threads the test's connections, if the loop was made for just one call.

    So it is for the methods of `Harness` that block, and for an `async def` in a `TestCase`.
    """
    loop = asyncio.get_running_loop()
    if loop in AsyncToSync.loop_thread_executors and loop not in _sharing and _django_is_set_up():
        _sharing[loop] = threads = await sync_to_async(SharingThreads)()
        loop.set_default_executor(threads)


def thread_pool(size: int, name: str) -> ThreadPoolExecutor:
    """Further threads for the running loop, with the connections that its own have."""
    threads = _sharing.get(asyncio.get_running_loop())
    return ThreadPoolExecutor(size, name, threads.adopt if threads else None)


def _django_is_set_up() -> bool:
    return "django.apps" in sys.modules and sys.modules["django.apps"].apps.ready


class SharingThreads(ThreadPoolExecutor):
    """Its threads use the connections of the thread that made it."""

    def __init__(self) -> None:
        super().__init__(initializer=self.adopt)
        self._handler = getattr(sys.modules.get("django.db"), "connections", None)
        self._shared = self._handler.all() if self._handler else []
        for each in self._shared:
            each.inc_thread_sharing()

    def adopt(self) -> None:
        for each in self._shared:
            self._handler[each.alias] = each  # type: ignore[index]

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        super().shutdown(wait, cancel_futures=cancel_futures)
        while self._shared:
            self._shared.pop().dec_thread_sharing()
