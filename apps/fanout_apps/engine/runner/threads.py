"""Threads for plain `def` capabilities.

Quick runs are fastest one after another on one thread, which spares them a fight for the GIL.
As soon as the queue stalls, every run in it gets a thread of its own.
"""

import asyncio
import contextvars
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from django import db

from fanout_apps.engine.handoffs import let_threads_wake
from fanout_apps.engine.runner.attempt import Attempt
from fanout_apps.engine.runner.execute import run_blocking
from fanout_apps.engine.runner.ownership import Interrupted, call_for
from fanout_apps.engine.scheduler.pacing import Pacer
from fanout_apps.fanouts.transitions.settle import Kind, Outcome, Setback

CHECK_SECONDS = 0.001
STARTS_BETWEEN_CHECKS = 10  # fewer is a stall


class Threads:
    def __init__(
        self, size: int, on_finished: Callable[[Attempt, Outcome], None], pacer: Pacer
    ) -> None:
        self._on_finished, self._pacer = on_finished, pacer
        self._loop = asyncio.get_running_loop()
        self._pool = ThreadPoolExecutor(size, "capability")
        self._queued: deque[Attempt] = deque()
        self._finished: deque[tuple[Attempt, Outcome]] = deque()
        self._submitted = self._started_at_check = 0
        self._checking = self._collecting = False

    def submit(self, attempt: Attempt) -> None:
        if not self._queued:  # otherwise a thread is at work on the queue, and a check is due
            self._loop.call_soon(self._pool.submit, self._work)
        self._queued.append(attempt)
        self._submitted += 1
        if not self._checking:
            self._checking = True
            self._loop.call_later(CHECK_SECONDS, self._check)

    def _check(self) -> None:
        queued = len(self._queued)
        started, earlier = self._submitted - queued, self._started_at_check
        self._started_at_check = started
        if queued and started - earlier >= STARTS_BETWEEN_CHECKS:
            self._loop.call_later(CHECK_SECONDS, self._check)
            return
        self._checking = False
        for _ in range(queued):
            self._pool.submit(self._work)

    def _work(self) -> None:
        used = time.thread_time()
        while attempt := self._next():
            attempt.thread_time_at_start = used
            try:
                outcome = contextvars.Context().run(call_for, attempt, run_blocking, attempt)
            except Interrupted:  # it came as the code ended, and may have cut the cleanup short
                outcome = Setback(attempt.run, attempt.number, Kind.LOST, "it was interrupted")
                db.connections.close_all()
            before, used = used, time.thread_time()
            attempt.processor_seconds = used - before
            self._pacer.note_cost(attempt.capability, used - before)
            self._finished.append((attempt, outcome))
            if not self._collecting:  # one wake-up of the loop serves all that finish before it
                self._collecting = True
                let_threads_wake()
                self._loop.call_soon_threadsafe(self._collect)

    def _next(self) -> Attempt | None:
        with suppress(IndexError):
            return self._queued.popleft()
        return None

    def _collect(self) -> None:
        self._collecting = False
        while self._finished:
            self._on_finished(*self._finished.popleft())
