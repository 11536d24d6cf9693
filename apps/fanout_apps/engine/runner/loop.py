"""A worker's event loop, which notes the tasks, threads and programs that each attempt starts.

Its threads give back the connections that an `async def` opens by using its own models.
"""

import asyncio
import sys
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar, cast

import psycopg
import uvloop
from asgiref.sync import SyncToAsync, sync_to_async
from django import db
from django.db.backends.base.base import BaseDatabaseWrapper

from fanout_apps.engine.runner.attempt import Attempt
from fanout_apps.engine.runner.ownership import (
    belongings_of,
    call_for,
    current,
    note_program,
    tasks,
)
from fanout_apps.engine.runner.slots import Slots
from fanout_platform.db.base import has_hung_up
from fanout_platform.observability import logs, owners

T = TypeVar("T")

# An attempt's `asyncio.to_thread` calls never wait behind another's. Its first few at a time get
# threads from a shared pool that has no limit, and the rest queue for a pool of its own.
SHARED_THREADS, OWN_THREADS = 4, 32
RELEASE_SECONDS = 0.25


class Loop(uvloop.Loop):
    def __init__(self) -> None:
        super().__init__()
        self._shared = ReleasingThreads(sys.maxsize, "to_thread")
        self.set_default_executor(self._shared)

    def create_task(self, coro: Any, **options: Any) -> Any:
        task = owners.create_task(super().create_task, coro, **options)
        if attempt := logs.subject.get():
            tasks[task] = cast(Attempt, attempt)
        return task

    def run_in_executor(self, executor: Any, func: Any, *args: Any) -> Any:  # type: ignore[override]
        attempt = current()
        if not attempt or not isinstance(executor, ThreadPoolExecutor | None):
            return super().run_in_executor(executor, func, *args)
        run: Any = super().run_in_executor

        def run_on(pool: ThreadPoolExecutor) -> asyncio.Future[Any]:
            return owners.run_in_executor(partial(run, pool), call_for, attempt, func, *args)

        if executor:
            return run_on(executor)
        own = belongings_of(attempt)
        if len(own.calls) >= SHARED_THREADS:
            own.pool = own.pool or ReleasingThreads(OWN_THREADS, "to_thread")
            return run_on(own.pool)
        call = run_on(self._shared)
        own.calls.add(call)
        call.add_done_callback(own.calls.discard)
        return call

    async def subprocess_exec(self, *args: Any, **kwargs: Any) -> Any:
        return _with_program_noted(await super().subprocess_exec(*args, **kwargs))

    async def subprocess_shell(self, *args: Any, **kwargs: Any) -> Any:
        return _with_program_noted(await super().subprocess_shell(*args, **kwargs))


def _with_program_noted(started: tuple[Any, Any]) -> tuple[Any, Any]:
    transport, _ = started
    note_program(transport.get_pid())
    return started


class ReleasingThreads(ThreadPoolExecutor):
    """Runs user code's `asyncio.to_thread` calls, and closes the connections that each opened."""

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        def call() -> T:
            try:
                return fn(*args, **kwargs)
            finally:
                db.connections.close_all()

        return super().submit(call)


class SharedThread(ThreadPoolExecutor):
    """Runs `sync_to_async` calls. Each first closes dead connections, so that it gets new ones."""

    def __init__(self, on_connect: Callable[[], object]) -> None:
        super().__init__(1, "shared")
        self.is_connected, self._on_connect = False, on_connect

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        def call() -> T:
            for connection in db.connections.all(initialized_only=True):
                is_idle = connection.connection and not connection.in_atomic_block
                if is_idle and _is_dead(connection):
                    connection.close()
            try:
                return fn(*args, **kwargs)
            finally:
                opened = db.connections.all(initialized_only=True)
                was_connected = self.is_connected
                self.is_connected = any(each.connection for each in opened)
                if self.is_connected and not was_connected:
                    self._on_connect()

        return super().submit(call)


def _is_dead(connection: BaseDatabaseWrapper) -> bool:
    if isinstance(connection.connection, psycopg.Connection):
        return has_hung_up(connection.connection)
    had_errors, connection.errors_occurred = connection.errors_occurred, False
    return had_errors and not connection.is_usable()


async def release_shared_connections(slots: Slots) -> None:
    """Close the connections of the one thread on which Django runs all runs' async queries.

    Django does that when a request ends, but a worker has no requests.
    """

    def release() -> None:
        for connection in db.connections.all(initialized_only=True):
            # While any run is active, it may be in the middle of an `aiterator`.
            if connection.connection and not (slots.active and connection.is_usable()):
                connection.close()

    connected, loop = asyncio.Event(), asyncio.get_running_loop()
    shared = SharedThread(partial(loop.call_soon_threadsafe, connected.set))
    SyncToAsync.single_thread_executor = shared
    while await connected.wait():
        connected.clear()
        while shared.is_connected:
            await asyncio.sleep(RELEASE_SECONDS)
            await sync_to_async(release)()
