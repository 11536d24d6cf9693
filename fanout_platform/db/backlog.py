"""Writes that no caller waits for. A process that is killed loses those of its last moment."""

import atexit
import logging
import os
import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from fanout_platform.db.connections import borrowed_connection, use_own_pool
from fanout_platform.db.testing import dropping
from fanout_platform.errors import Unavailable

logger = logging.getLogger(__name__)

T = TypeVar("T")


class Backlog(Generic[T]):
    """A thread, which starts with the first item, lets items gather and writes them together."""

    def __init__(self, name: str, write: Callable[[list[T]], object], seconds: float = 0) -> None:
        self._name, self._write, self._seconds = name, write, seconds
        self._reset()
        os.register_at_fork(after_in_child=self._reset)
        atexit.register(self.flush)
        dropping.connect(self.flush)

    def _reset(self) -> None:
        self._adding, self._writing = threading.Lock(), threading.Lock()
        self._items: list[T] = []
        self._due = threading.Event()
        self._writer: threading.Thread | None = None

    def add(self, item: T) -> None:
        with self._adding:
            self._items.append(item)
            if self._writer is None:
                self._writer = threading.Thread(target=self._run, name=self._name, daemon=True)
                self._writer.start()
        self._due.set()

    def flush(self, **signal: object) -> None:
        """Return once every item so far is in the database, or has been given up."""
        with self._writing:
            with self._adding:
                items, self._items = self._items, []
            if not items:
                return
            for _ in range(2):  # the first connection may have been idle since before a restart
                try:
                    with borrowed_connection():
                        self._write(items)
                    return
                except Unavailable as outage:
                    cause = outage.detail
            logger.warning("%d %s are dropped: %s", len(items), self._name, cause)

    def _run(self) -> None:
        use_own_pool()
        while self._due.wait():
            time.sleep(self._seconds)
            self._due.clear()
            try:
                self.flush()
            except Exception:
                logger.exception("Some %s could not be written", self._name)
