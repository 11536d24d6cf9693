"""Handing attempts' logs to the journal: four times a second, and when an attempt ends.

It has a thread of its own, so lines are stored even while user code blocks the event loop.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from queue import Empty, SimpleQueue
from threading import Thread
from typing import Any, Protocol

from fanout_apps.engine.journal import Answer
from fanout_apps.fanouts.transitions.journal import AttemptKey
from fanout_platform.errors import Conflict
from fanout_platform.observability.masking import Masker
from fanout_platform.observability.run_log import RunLog
from fanout_platform.sdk.entries import Printed

logger = logging.getLogger(__name__)

ROUND_SECONDS = 0.25


class Printer(Protocol):
    run: int
    number: int
    cancelled: bool
    log: RunLog | None


Append = Callable[[Printer, AttemptKey, Printed, None, Answer], None]


class LogShipper:
    def __init__(self, append: Append) -> None:
        self._append = append
        self._changed: set[Printer] = set()
        self._urgent: SimpleQueue[tuple[Printer, Answer] | None] = SimpleQueue()
        self._round_at: float | None = None
        self._last_of_round: Future[Any] | None = None
        Thread(target=self._serve, name="logs", daemon=True).start()

    def note_change(self, attempt: Printer) -> None:
        """Any thread may call this. The attempt's log goes with the next round."""
        self._changed.add(attempt)
        if self._round_at is None:
            self._urgent.put(None)

    def flush(self, attempt: Printer) -> asyncio.Future[Any]:
        """The future is done once all that the attempt has printed is stored, or cannot be."""
        stored = asyncio.get_running_loop().create_future()
        stored.add_done_callback(_warn_if_lost)
        self._urgent.put((attempt, stored))
        return stored

    def _serve(self) -> None:
        while True:
            self._ship(self._wait() + self._round())

    def _wait(self) -> list[tuple[Printer, Answer]]:
        if self._round_at is None and self._changed:
            self._round_at = time.monotonic() + ROUND_SECONDS
        seconds = None if self._round_at is None else max(self._round_at - time.monotonic(), 0)
        asked = []
        with suppress(Empty):
            asked.append(self._urgent.get(timeout=seconds))
            while True:
                asked.append(self._urgent.get_nowait())
        urgent = [each for each in asked if each]
        self._changed.difference_update(attempt for attempt, _ in urgent)
        return urgent

    def _round(self) -> list[tuple[Printer, Answer]]:
        if self._round_at is None or time.monotonic() < self._round_at:
            return []
        self._round_at = None
        # While the database is slow or away, text stays in the logs, which drop their middles.
        if self._last_of_round and not self._last_of_round.done():
            return []
        due: list[tuple[Printer, Answer]] = []
        while self._changed:
            self._last_of_round = Future()
            self._last_of_round.add_done_callback(_warn_if_lost)
            due.append((self._changed.pop(), self._last_of_round))
        return due

    def _ship(self, due: list[tuple[Printer, Answer]]) -> None:
        if not due:
            return
        masker = Masker()
        for attempt, stored in due:
            assert attempt.log
            entry = Printed(attempt.log.take(masker))
            self._append(attempt, AttemptKey(attempt.run, attempt.number), entry, None, stored)


def _warn_if_lost(stored: Future[Any] | asyncio.Future[Any]) -> None:
    if (error := stored.exception()) and not isinstance(error, Conflict):
        logger.warning("Some of a run's log could not be stored", exc_info=error)
