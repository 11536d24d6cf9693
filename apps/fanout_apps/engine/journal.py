"""A worker process's writer: whatever its attempts have asked for meanwhile goes in one batch.

It waits only for the event loop's current turn, so batches form under load and an idle process
adds almost no delay. The writer has threads and connections that no user code has. So its work is
never part of a run's own transaction, and a run that uses up its threads or its pool does not stop
it.
"""

import asyncio
import contextvars
import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from threading import Thread
from typing import Any, NamedTuple, Protocol, TypeVar, cast

from fanout_apps.engine.handoffs import Handoff, hand_over
from fanout_apps.fanouts.transitions.journal import revoked
from fanout_platform.data.payloads import MB
from fanout_platform.db.connections import borrowed_connection, use_database, use_own_pool
from fanout_platform.db.sessions import IndexedConnection
from fanout_platform.errors import Unavailable
from fanout_platform.observability import owners

T = TypeVar("T")
# It gives an answer for each item, where an exception is that item's refusal.
BatchFunction = Callable[[list[Any]], Sequence[Any]]
Answer = Handoff | Future[Any] | asyncio.Future[Any]

OUTAGES = ("database_unavailable", "server_unreachable")
OUTAGE_PAUSE_SECONDS = 0.2
# More than there are connections, because a recall spends most of its time without one.
THREADS = 32
CONNECTIONS = 4  # for batches
LARGEST_BATCH, BATCH_CHARS = 500, MB
LONGEST_TURN_SECONDS = 0.005
IDLE_SECONDS = 10  # after which a thread that serves one tenant ends


class Cancellable(Protocol):
    cancelled: bool


class Waiter(NamedTuple):
    """An item in a queue. A task or a thread may be waiting for its answer."""

    attempt: Cancellable
    item: Any
    future: Answer | None
    size: int = 0


class Journal:
    def __init__(self, alias: str | None) -> None:
        """With no alias there is no database, and the functions go over HTTP."""
        self._alias = alias
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._threads = ThreadPoolExecutor(THREADS, "journal", self._adopt_thread)
        self._local, self._lock = threading.local(), threading.Lock()
        self._queues: dict[tuple[BatchFunction, int | None], SimpleQueue[Waiter]] = {}

    def _adopt_thread(self) -> None:
        self._local.is_ours = True
        if self._alias:
            use_database(self._alias)
            use_own_pool()

    def add(self, function: BatchFunction, waiter: Waiter, tenant: int | None = None) -> None:
        """Each function has a queue and a thread, so a wait for one lock delays no other kind.

        A `tenant` has its own, so that whatever its remote workers send delays no other tenant.
        """
        key = function, tenant
        if tenant is None and (queue := self._queues.get(key)):  # which is there for good
            queue.put(waiter)
            return
        with self._lock:
            if key not in self._queues:
                serve = partial(self._serve, *key, queue := SimpleQueue())
                thread = Thread(target=serve, name=function.__name__, daemon=True)
                owners.call_as(None, thread.start)
                self._queues[key] = queue
            self._queues[key].put(waiter)

    def submit(self, function: Callable[..., T], *arguments: Any) -> Future[T]:
        """Call a function on one of the writer's threads. It must not be user code."""
        context = owners.call_as(None, contextvars.copy_context)  # what it prints is not the run's
        return self._threads.submit(context.run, function, *arguments)

    def call(self, attempt: Cancellable, function: Callable[..., T], *arguments: Any) -> T:
        """As `submit`, for a function that is safe to repeat. It waits out an outage."""
        if not hasattr(self._local, "is_ours"):
            return cast(T, self.submit(self.call, attempt, function, *arguments).result())
        while True:
            try:
                return function(*arguments)
            except Unavailable as outage:
                if outage.code not in OUTAGES:
                    raise
                if attempt.cancelled:
                    raise revoked() from outage
                time.sleep(OUTAGE_PAUSE_SECONDS)

    def _serve(
        self, function: BatchFunction, tenant: int | None, queue: SimpleQueue[Waiter]
    ) -> None:
        key = function, tenant
        if self._alias:
            use_database(self._alias)
            use_own_pool("journal", max_size=CONNECTIONS, connection_class=IndexedConnection)
            function = borrowed_connection()(function)
        while True:
            try:
                batch = [queue.get(timeout=tenant and IDLE_SECONDS)]
            except Empty:
                with self._lock:
                    if queue.empty():
                        del self._queues[key]
                        return
                continue
            if isinstance(first := batch[0].future, asyncio.Future):
                _let_finish_its_turn(first.get_loop())
            size = batch[0].size
            while not queue.empty() and len(batch) < LARGEST_BATCH and size < BATCH_CHARS:
                batch.append(queue.get())
                size += batch[-1].size
            _answer(batch, _write(function, batch))
            del batch, first  # they may hold large values, and the next may be long in coming


def _let_finish_its_turn(loop: asyncio.AbstractEventLoop) -> None:
    """Its other ready tasks may be about to add entries, which would miss this batch."""
    finished = threading.Event()
    with suppress(RuntimeError):  # a run's own loop has closed
        loop.call_soon_threadsafe(finished.set)
        finished.wait(LONGEST_TURN_SECONDS)


def _write(function: BatchFunction, batch: list[Waiter]) -> Sequence[Any]:
    """After any error, the halves go separately, so that one bad item fails no other."""
    while True:
        try:
            return function([each.item for each in batch])
        except Exception as error:
            is_outage = isinstance(error, Unavailable) and error.code in OUTAGES
            if is_outage:
                time.sleep(OUTAGE_PAUSE_SECONDS)
            if half := len(batch) // 2:
                return [*_write(function, batch[:half]), *_write(function, batch[half:])]
            if not is_outage or batch[0].attempt.cancelled:
                return [revoked() if is_outage else error]


def _answer(batch: list[Waiter], answers: Sequence[Any]) -> None:
    """One wake-up of an event loop serves all the tasks on it."""
    by_loop, to_threads = defaultdict(list), []
    for waiter, answer in zip(batch, answers, strict=True):
        if isinstance(waiter.future, asyncio.Future):
            by_loop[waiter.future.get_loop()].append((waiter.future, answer))
        elif isinstance(waiter.future, Handoff):
            to_threads.append((waiter.future, answer))
        elif waiter.future:
            _resolve([(waiter.future, answer)])
    for loop, answered in by_loop.items():
        with suppress(RuntimeError):  # a run's own loop has closed
            loop.call_soon_threadsafe(_resolve, answered)
    if to_threads:
        hand_over(to_threads)


def _resolve(answered: list[tuple[Any, Any]]) -> None:
    for future, answer in answered:
        if future.cancelled():
            continue
        if isinstance(answer, Exception):
            future.set_exception(answer)
        else:
            future.set_result(answer)
