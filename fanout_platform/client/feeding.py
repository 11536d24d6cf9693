"""Feeding a job and reading it back, side by side on one event loop.

Inputs are sent from the first, also to a job that has them already. The server compares those, so
a record is given out only once its input is known to be the iterable's.
"""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import suppress
from typing import Protocol

from fanout_platform.client.inputs import Inputs
from fanout_platform.contracts.base import Operation, R, Request
from fanout_platform.contracts.fanouts import START
from fanout_platform.contracts.jobs import (
    APPEND,
    HEARTBEAT_SECONDS,
    READ,
    Appended,
    AppendRequest,
    JobProgress,
    JobRecords,
    ReadJobRequest,
)
from fanout_platform.contracts.limits import UNSTARTED_OVER_BUDGET
from fanout_platform.contracts.runs import Result
from fanout_platform.data.payloads import Verbatim
from fanout_platform.errors import Conflict, FanoutError

LINGER_SECONDS = 0.01  # the most that an input waits for others to share its page
POLL_SECONDS = 20
NO_ROOM_SECONDS = 0.5
BAD_INPUT = (400, 413)


class Call(Protocol):
    def __call__(self, operation: Operation[R], request: Request, /) -> Awaitable[R]: ...


class Feeder:
    def __init__(self, call: Call, opened: Appended, inputs: Inputs, *, ordered: bool) -> None:
        self._call, self._inputs, self._ordered = call, inputs, ordered
        self._most_ahead = opened.most_ahead
        self.fanout_id = opened.fanout_id
        self.progress: JobProgress = JobProgress.from_row(opened)
        self.sent = self._given = 0
        self.exhausted = False
        self._is_starved = False  # the consumer is waiting, and no record is ready for it
        self._last_error: BaseException | None = None  # raised after the records before it
        self._shows_stop = False
        self._news = asyncio.Event()

    async def pages(self) -> AsyncGenerator[list[Result], None]:
        self._inputs.start(self._tell)
        self._sender = asyncio.create_task(self._send_all())
        self._sender.add_done_callback(self._tell)
        reading = self._start_reading(START, 0)
        try:
            while page := await self._page_of(reading):
                self.progress, self._is_starved = JobProgress.from_row(page), True
                records = await self._confirmed(page.records)
                if not (is_last := page.is_over and not page.more):
                    reading = self._start_reading(
                        page.next_since or START, self._given + len(records)
                    )
                if records:
                    self._is_starved = False
                    yield records
                    self._given += len(records)
                self._tell()
                if is_last:
                    break
            await self._finish()
        finally:
            self._inputs.close()
            self._sender.cancel()
            reading.cancel()
            await asyncio.gather(self._sender, reading, return_exceptions=True)

    def _start_reading(self, since: str, index: int) -> asyncio.Future[JobRecords]:
        """The next page is read while the consumer works through this one."""
        request = ReadJobRequest(
            fanout_id=self.fanout_id,
            since=since,
            start=index if self._ordered else None,
            ended=self.progress.ended_children,
            wait_seconds=POLL_SECONDS,
        )
        reading = asyncio.ensure_future(self._call(READ, request))
        reading.add_done_callback(self._tell)
        return reading

    async def _page_of(self, reading: asyncio.Future[JobRecords]) -> JobRecords | None:
        """The page, or None once every record before a bad input has been given."""
        await self._until(lambda: reading.done() or self._has_given_all_before_error())
        return None if self._has_given_all_before_error() else reading.result()

    def _has_given_all_before_error(self) -> bool:
        return self._last_error is not None and self._given >= self.sent

    async def _confirmed(self, records: list[Result]) -> list[Result]:
        """The records whose inputs the server has found equal to ours. This waits for that."""
        needed = max((each.index for each in records), default=-1)
        if needed >= self.sent:
            self._tell()
            await self._until(lambda: needed < self.sent or self._sender.done())
            records = [each for each in records if each.index < self.sent]
        self._shows_stop = self._shows_stop or any(map(_was_stopped, records))
        return records

    async def _finish(self) -> None:
        """The iterable must end where a closed job does, and a stop must never pass unnoticed."""
        if self.progress.closed:
            await self._until(self._sender.done)
        if self._last_error:
            raise self._last_error
        stop = self.progress.stopped
        if not (self.exhausted or self._shows_stop or stop == "stop_after"):
            raise Conflict(
                "job_stopped",
                f"{self.fanout_id} was stopped ({stop}) after {self.sent:,} inputs, and the rest "
                f"were not sent. To go on, see: fanout explain {self.fanout_id}",
            )

    async def _send_all(self) -> None:
        inputs = self._inputs
        while not self.exhausted:
            if is_due := await self._within(HEARTBEAT_SECONDS, self._can_send):
                await self._within(LINGER_SECONDS, lambda: inputs.is_full or inputs.has_ended)
            # The end is looked at first, since the iterable's thread may add to the page meanwhile.
            has_ended, texts = is_due and inputs.has_ended, inputs.texts[:] if is_due else []
            if has_ended and inputs.error and not texts:
                self._last_error = inputs.error
                return
            try:
                await self._send(texts, last=has_ended and not inputs.error)
            except FanoutError as refusal:
                if refusal.status not in BAD_INPUT:
                    raise
                self._last_error = refusal
                return

    def _can_send(self) -> bool:
        """Sending stays at most `most_ahead` past the consumer, or the workers while it waits."""
        if not (waiting := len(self._inputs.texts)):
            return self._inputs.has_ended
        job = self.progress
        if self.sent < job.total_children or job.closed:  # inputs are then only compared
            return self._is_starved or self.sent < self._given + self._most_ahead
        if job.stopped:
            return False
        behind = max(self._given, job.ended_children if self._is_starved else 0)
        return self.sent + waiting <= behind + self._most_ahead

    async def _send(self, texts: list[str], *, last: bool) -> None:
        """With no inputs, it only tells the job that its caller is still there."""
        values = list(map(Verbatim, texts))
        request = AppendRequest(fanout_id=self.fanout_id, inputs=values, start=self.sent, last=last)
        reply = await self._call(APPEND, request)
        self._inputs.drop(reply.accepted)
        self.sent += reply.accepted
        self._most_ahead = reply.most_ahead
        self.exhausted = last and reply.accepted == len(texts)
        self._tell()
        if texts and not reply.accepted:
            await asyncio.sleep(NO_ROOM_SECONDS)

    async def _within(self, seconds: float, is_ready: Callable[[], bool]) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not is_ready():
                    await self._news.wait()
                return True
        return False

    async def _until(self, is_ready: Callable[[], bool]) -> None:
        """Wait for a condition. If the sender fails meanwhile, raise its error."""
        while True:
            if self._sender.done():
                self._sender.result()
            if is_ready():
                return
            await self._news.wait()

    def _tell(self, *_: object) -> None:
        self._news.set()
        self._news.clear()


def _was_stopped(record: Result) -> bool:
    return record.status == "cancelled" or record.error_reason == UNSTARTED_OVER_BUDGET
