"""Turning a handler's `Live` into events, with no connection held between reads."""

import asyncio
import threading
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Hashable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

from fanout_apps.api.waiting import open_waits, read_in_thread, waker
from fanout_apps.fanouts.answers import Live
from fanout_apps.fanouts.operations import as_tenant
from fanout_apps.fanouts.queries.listeners import changes
from fanout_apps.tenants.callers import Caller, check_still_valid
from fanout_platform.contracts.watching import HEARTBEAT_SECONDS, WatchEvent
from fanout_platform.data import payloads
from fanout_platform.sdk.blocking import off_loop

PROGRESS_SECONDS = 0.25  # the least time between two `progress` events

T = TypeVar("T")


@dataclass(frozen=True)
class Rendered(Generic[T]):
    """A batch that is ready to be sent, so that the streams that share it do little each."""

    ended: list[T]
    latest: list[T]  # the `progress` or `finished` event, if there is one
    standing: str  # what that event says
    finished: bool
    since: str
    more: bool


class Follower(Generic[T]):
    """One stream's place. Its generators give lists of events, and an empty one as a heartbeat."""

    def __init__(self, caller: Caller, live: Live, render: Callable[[WatchEvent], T]) -> None:
        self.caller, self.live, self.render, self.since = caller, live, render, live.since
        self.finished = False
        self._standing = ""  # as the last `progress` event gave it
        self._progress_due = self._heartbeat_due = self._read_due = 0.0

    def on_this_thread(self) -> Generator[list[T], None, None]:
        changed = threading.Event()
        with changes.watching(self.live.fanout, changed.set):
            while not self.finished:
                changed.wait(self._read_due - time.monotonic())
                changed.clear()
                read = partial(self._read, self.since, with_progress := self._wants_progress())
                yield from self._take(off_loop(as_tenant, self.caller, read), with_progress)

    async def on_the_loop(
        self, reading: Callable[..., Awaitable[Rendered[T]]] = read_in_thread
    ) -> AsyncGenerator[list[T], None]:
        """It holds no thread while it waits, and ends early when the server stops."""
        changed = asyncio.Event()
        with changes.watching(self.live.fanout, waker(changed)), open_waits.ended_by(changed.set):
            while not (self.finished or open_waits.stopping):
                with suppress(TimeoutError):
                    async with asyncio.timeout(self._read_due - time.monotonic()):
                        await changed.wait()
                changed.clear()
                place = self.since, (with_progress := self._wants_progress())
                alike = self.caller.actor, self.live.fanout, self.live.variant, self.render, place
                read = partial(reading, self.caller, partial(self._read, *place))
                news = self._take(await shared_reads.read(alike, read), with_progress)
                while news:  # popped, so that a slow reader does not keep a batch in memory
                    yield news.pop()

    def _wants_progress(self) -> bool:
        return time.monotonic() >= self._progress_due

    def _read(self, since: str, with_progress: bool) -> Rendered[T]:
        check_still_valid(self.caller)
        ended, latest, since, more = self.live.read(since, with_progress)
        return Rendered(
            ended=list(map(self.render, ended)),
            latest=[self.render(latest)] if latest else [],
            standing=payloads.dumps(latest.data.wire()) if latest else "",
            finished=latest is not None and latest.event == "finished",
            since=since,
            more=more,
        )

    def _take(self, batch: Rendered[T], with_progress: bool) -> list[list[T]]:
        """Move past a batch, and give what there is to send of it, which may be nothing."""
        events, now = batch.ended, time.monotonic()
        self.since, self.finished = batch.since, batch.finished
        if batch.finished or (batch.latest and batch.standing != self._standing):
            events, self._standing = events + batch.latest, batch.standing
            # All streams keep to the same ticks, so that they can share their reads.
            self._progress_due = (now // PROGRESS_SECONDS + 1) * PROGRESS_SECONDS
        if sends := bool(events) or now >= self._heartbeat_due:
            self._heartbeat_due = now + HEARTBEAT_SECONDS
        owed = self._heartbeat_due if with_progress else self._progress_due
        self._read_due = now if batch.more else owed
        return [events] if sends else []


class SharedReads:
    """The reads of the streams on this process's event loops."""

    def __init__(self) -> None:
        self._reads: dict[Hashable, asyncio.Future[Any]] = {}

    async def read(self, alike: Hashable, read: Callable[[], Awaitable[T]]) -> T:
        """Streams at one place share a read, unless a change was noticed after it began."""
        key = alike, changes.version, asyncio.get_running_loop()
        if key not in self._reads:
            self._reads[key] = asyncio.ensure_future(read())
            self._reads[key].add_done_callback(partial(self._forget, key))
        shared: asyncio.Future[T] = self._reads[key]
        return await asyncio.shield(shared)

    def _forget(self, key: Hashable, read: asyncio.Future[Any]) -> None:
        del self._reads[key]
        if not read.cancelled():
            read.exception()  # or asyncio logs a refusal whose streams have all gone


shared_reads = SharedReads()
