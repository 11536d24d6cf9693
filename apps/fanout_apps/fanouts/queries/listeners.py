"""Listeners for a whole process, which tell any number of waiters what became of their fan-outs."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple
from uuid import UUID

import psycopg

from fanout_apps.fanouts.statements import ENDED_CHANNEL, SQL
from fanout_platform.contracts.watching import MOST_ACTIVE
from fanout_platform.db.connections import connection_parameters
from fanout_platform.db.sessions import IndexedConnection, PooledConnection
from fanout_platform.db.testing import dropping

logger = logging.getLogger(__name__)

POLL_SECONDS = 0.5  # a notification is only a hint, and none comes through a pooler
CHANGES_SECONDS, DETAILS_SECONDS = 0.02, 0.25
POLLING_SHARE = 0.25
LINGER_SECONDS = 5  # the connection outlasts the gap between one caller's long polls


class Listener:
    """A thread with one connection, which starts with the first waiter."""

    def __init__(self) -> None:
        self._reset()
        os.register_at_fork(after_in_child=self._reset)
        dropping.connect(self._dismiss)

    def _reset(self) -> None:
        # The garbage collector may close an abandoned stream on a thread that holds this lock.
        self._lock = threading.RLock()
        self._waiters: dict[UUID, set[Callable[[], object]]] = {}
        self._thread: threading.Thread | None = None
        self._is_dismissed = False

    def _dismiss(self, **_: object) -> None:
        self._is_dismissed = True

    @contextmanager
    def watching(self, fanout: UUID, wake: Callable[[], object]) -> Iterator[None]:
        """Call `wake`, from another thread, whenever there is news of this fan-out."""
        with self._lock:
            self._waiters.setdefault(fanout, set()).add(wake)
            self._is_dismissed = False
            if self._thread is None:
                name = type(self).__name__.lower()
                self._thread = threading.Thread(target=self._run, name=name, daemon=True)
                self._thread.start()
        try:
            yield
        finally:
            with self._lock:
                self._waiters[fanout].discard(wake)
                if not self._waiters[fanout]:
                    del self._waiters[fanout]

    def _run(self) -> None:
        while True:
            try:
                self._listen()
            except (psycopg.Error, ValueError) as error:
                logger.debug("Not listening for %s: %s", threading.current_thread().name, error)
                time.sleep(POLL_SECONDS)
            with self._lock:
                if self._is_dismissed or not self._waiters:
                    self._thread = None
                    return

    def _listen(self) -> None:
        """Connect, and wake waiters for as long as the connection is worth keeping."""
        raise NotImplementedError

    def _wake(self, fanout: UUID) -> None:
        with self._lock:
            for wake in list(self._waiters.get(fanout, ())):
                wake()


class Endings(Listener):
    """Wakes the waiters of a fan-out that has ended."""

    def _listen(self) -> None:
        with PooledConnection.connect(**connection_parameters()) as connection:
            if connection.is_direct:
                connection.execute(f"LISTEN {ENDED_CHANNEL}")
            while not self._is_dismissed:
                self._poll(connection)
                for notice in connection.notifies(timeout=POLL_SECONDS):
                    self._wake(UUID(notice.payload))

    def _poll(self, connection: psycopg.Connection[tuple[UUID]]) -> None:
        with self._lock:
            watched = list(self._waiters)
        if watched:
            for (fanout,) in connection.execute(SQL["ended_among"], {"fanouts": watched}):
                self._wake(fanout)


class Marks(NamedTuple):
    ends: int | None
    details: int | None


class Changes(Listener):
    """Wakes the waiters of a fan-out when a child ends, or its progress changes.

    It polls, in one statement for all of them. A notice from each settle would slow down all
    work, watched or not.
    """

    version = 0  # rises before any waiter is woken

    def _listen(self) -> None:
        with IndexedConnection.connect(**connection_parameters()) as connection:
            self._poll_while_watched(connection)

    def _poll_while_watched(self, connection: psycopg.Connection[Any]) -> None:
        known: dict[UUID, Marks] = {}
        details_due, last_watched = 0.0, time.monotonic()
        while (now := time.monotonic()) < last_watched + LINGER_SECONDS and not self._is_dismissed:
            with self._lock:
                watched = list(self._waiters)
            if watched:
                last_watched, detailed = now, now >= details_due
                known = self._poll(connection, watched, known, detailed=detailed)
                if detailed:
                    details_due = now + _pause(now, DETAILS_SECONDS)
                    now = time.monotonic()  # the next look for ended children need not wait longer
            else:
                known = {}
            time.sleep(_pause(now, CHANGES_SECONDS))

    def _poll(
        self,
        connection: psycopg.Connection[Any],
        watched: list[UUID],
        known: dict[UUID, Marks],
        *,
        detailed: bool,
    ) -> dict[UUID, Marks]:
        asked = {"fanouts": watched, "detailed": detailed, "most": MOST_ACTIVE}
        [(ends, details)] = connection.execute(SQL["change_marks"], asked, binary=True)
        if not detailed:
            details = [known[each].details if each in known else None for each in watched]
        marks = dict(zip(watched, map(Marks, ends, details), strict=True))
        for fanout in watched:
            if marks[fanout] != known.get(fanout):
                self.version += 1
                self._wake(fanout)
        return marks


def _pause(began: float, least: float) -> float:
    """Polls take a small share of the time, but one slow poll must not cause a long silence."""
    return min(max(least, (time.monotonic() - began) / POLLING_SHARE), POLL_SECONDS)


endings, changes = Endings(), Changes()
