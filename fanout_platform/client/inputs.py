"""Reading a job's iterable, which may block for any time, one page ahead of what has been sent."""

import asyncio
import contextvars
import sys
import threading
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

from fanout_platform.contracts.jobs import MOST_INPUTS, source_of
from fanout_platform.data import payloads

PAGE_CHARS = payloads.MB // 2


class Inputs:
    """The values that wait to be sent. They are kept as JSON, in case one is changed later."""

    def __init__(self, iterable: Iterable[Any] | AsyncIterable[Any]) -> None:
        self._source = source_of(iterable)
        self.texts: list[str] = []
        self.has_ended = False
        self.error: BaseException | None = None  # what ended it, if not its last value
        self._count = self._chars = 0
        self._is_closed = False
        self._room, self._async_room = threading.Condition(), asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    @property
    def is_full(self) -> bool:
        return len(self.texts) >= MOST_INPUTS or self._chars >= PAGE_CHARS

    def start(self, on_news: Callable[[], None]) -> None:
        """`on_news` is called on this loop when a page begins, when it is full, and at the end."""
        self._loop, self._on_news = asyncio.get_running_loop(), on_news
        if isinstance(self._source, AsyncIterator):
            self._task = asyncio.create_task(self._read_async(self._source))
        else:
            run, arguments = contextvars.copy_context().run, (self._read, self._source)
            threading.Thread(target=run, args=arguments, name="imap inputs", daemon=True).start()

    def drop(self, count: int) -> None:
        with self._room:
            self._chars -= sum(map(len, self.texts[:count]))
            del self.texts[:count]
            self._room.notify()
        self._async_room.set()

    def close(self) -> None:
        """A thread that is blocked in the iterable ends when that gives its next value."""
        with self._room:
            self._is_closed = True
            self._room.notify()
        if self._task:
            self._task.cancel()

    def _read(self, values: Iterator[Any]) -> None:
        try:
            for value in values:
                if self._add(value):
                    with self._room:
                        self._room.wait_for(lambda: self._is_closed or not self.is_full)
                if self._is_closed:
                    return
        except BaseException as error:
            self.error = error
        finally:
            del values, self._source  # so that a generator is finalized on the thread that ran it
            self._end()
            if (db := sys.modules.get("django.db")) and db.utils.settings.configured:
                db.connections.close_all()  # a queryset may have taken one for this thread

    async def _read_async(self, values: AsyncIterator[Any]) -> None:
        try:
            async for value in values:
                self._add(value)
                while self.is_full:
                    self._async_room.clear()
                    await self._async_room.wait()
        except (Exception, asyncio.CancelledError) as error:
            self.error = error
        self._end()

    def _add(self, value: Any) -> bool:
        """Gives whether the page is full."""
        text = payloads.serialize_input(value, f"tasks[{self._count}].input")
        with self._room:
            self.texts.append(text)
            self._count += 1
            self._chars += len(text)
            is_first, is_full = len(self.texts) == 1, self.is_full
        if is_first or is_full:
            self._tell()
        return is_full

    def _end(self) -> None:
        self.has_ended = True
        self._tell()

    def _tell(self) -> None:
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self._on_news)
