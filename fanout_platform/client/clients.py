"""`Client` and `AsyncClient`, and how they repeat a call during an outage."""

import asyncio
import random
import time
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Generator,
    Iterable,
    Iterator,
)
from contextlib import aclosing
from typing import Any, Protocol, Self, cast

from fanout_platform.client.jobs import AsyncJob, Job
from fanout_platform.client.methods import Methods, final_aggregate, final_outputs, request_for
from fanout_platform.contracts.base import Operation, R, Reply, Request
from fanout_platform.contracts.fanouts import DISPATCH, START, Aggregate
from fanout_platform.contracts.paging import Flow, adrive, drive, every_page
from fanout_platform.contracts.runs import RESULTS, Result
from fanout_platform.contracts.watching import WATCH, WatchEvent
from fanout_platform.errors import FanoutError, Unavailable
from fanout_platform.sdk import signatures
from fanout_platform.sdk.mapping import Ending, Mapped, Target, ending_of

TRANSIENT_CODES = {"server_unreachable", "database_unavailable", "rate_limited"}
RETRY_SECONDS = 30
FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.05, 2


class Transport(Protocol):
    """How calls reach Fanout: over HTTP, or straight through the database."""

    def call(self, operation: Operation[R], request: Request) -> R: ...
    def stream(self, operation: Operation[R], request: Request) -> Iterator[R]: ...
    def close(self) -> None: ...
    async def acall(self, operation: Operation[R], request: Request) -> R: ...
    def astream(self, operation: Operation[R], request: Request) -> AsyncGenerator[R, None]: ...
    async def aclose(self) -> None: ...


class Backoff:
    """Jittered pauses between the tries of one call, for `seconds` after its first failure."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.deadline: float | None = None
        self.pause = FIRST_PAUSE_SECONDS

    def pause_after(self, error: FanoutError) -> float:
        """How long to sleep before the next try. Raises the error if there should be none."""
        self.deadline = self.deadline or time.monotonic() + self.seconds
        pause = max(self.pause * random.uniform(0.5, 1), error.retry_after or 0)
        if error.code not in TRANSIENT_CODES or time.monotonic() + pause > self.deadline:
            raise error
        self.pause = min(self.pause * 2, LONGEST_PAUSE_SECONDS)
        return pause


class BaseClient(Methods):
    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        retry_seconds: float = RETRY_SECONDS,
        transport: Transport | None = None,
    ) -> None:
        """Talk to a server. Calls are repeated for `retry_seconds` during an outage."""
        if transport is None:
            from fanout_platform.client.http import HttpTransport

            transport = HttpTransport(url, api_key)
        self.transport = transport
        self.retry_seconds = retry_seconds

    @classmethod
    def local(
        cls, tenant: str = "default/default", *, retry_seconds: float = RETRY_SECONDS
    ) -> Self:
        """Talk straight to the database, as an operator of `tenant`."""
        from fanout_platform.bootstrap import set_up_django

        set_up_django()
        # The apps sit above the client, so the import rules name this as an exception.
        from fanout_apps.api.local import LocalTransport

        return cls(transport=LocalTransport(tenant), retry_seconds=retry_seconds)


class Client(BaseClient):
    @signatures.Map.of
    def map(self, capability_name: Any, inputs: Iterable[Any], **options: Any) -> Mapped[Any]:
        """Dispatch a task for each input, with dispatch's options. Give a function or its name.

        The reply's `outputs` wait for the fan-out's end, if it has not come yet.
        """
        target = Target.of(capability_name)
        return self._mapped(self.run(_dispatching(target, inputs, options)), target)

    @signatures.Wait.of
    def wait(self, fanout_id: Any, timeout: float | None = None, **options: Any) -> Aggregate:
        """The final aggregate, with aggregate's options, or TimeoutError after `timeout` s."""
        done = self.run(final_aggregate(fanout_id, timeout, **options))
        return self._mapped(done, ending.target) if (ending := ending_of(fanout_id)) else done

    def _mapped(self, reply: Aggregate, target: Target) -> Mapped[Any]:
        return Mapped.of(reply, Ending(target, lambda: self.run(final_outputs(reply.fanout_id))))

    @signatures.Imap.of
    def imap(
        self, capability_name: Any, inputs: Iterable[Any], ordered: bool = False, **options: Any
    ) -> Job:
        """The whole record of a task for each input, for any number of inputs, as one job."""
        twin = AsyncClient(transport=self.transport, retry_seconds=self.retry_seconds)
        return Job(self, twin, Target.of(capability_name), inputs, ordered, options)

    def results(self, fanout_id: str | Reply, *, start: int = 0) -> Iterator[Result]:
        """Every child's whole record, in task order and in constant memory."""
        return self.transport.stream(RESULTS, _results_request(fanout_id, start))

    def watch(
        self, fanout_id: str | Reply, *, since: str = START, records: bool = False
    ) -> Generator[WatchEvent, None, None]:
        """A fan-out's or an execution's events, up to `finished`. It resumes after an outage."""
        cursor = WatchCursor(self, fanout_id, since, records)
        while True:
            try:
                for event in self.transport.stream(WATCH, cursor.request):
                    yield cursor.passing(event)
                    if event.event == "finished":
                        return
                raise _cut()
            except FanoutError as error:
                time.sleep(cursor.pause_after(error))

    def as_completed(self, fanout_id: str | Reply) -> Generator[Result, None, None]:
        """Every child's whole record as soon as it ends, once each and in constant memory."""
        for event in self.watch(fanout_id, records=True):
            if event.event == "ended":
                yield cast(Result, event.data)

    def call(self, operation: Operation[R], request: Request) -> R:
        """Call one operation. A paged reply is not followed past its first page."""
        backoff = Backoff(self.retry_seconds)
        while True:
            try:
                return self.transport.call(operation, request)
            except FanoutError as error:
                time.sleep(backoff.pause_after(error))

    def run(self, flow: Flow[R]) -> R:
        return drive(flow, self.call)

    def close(self) -> None:
        self.transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(BaseClient):
    @signatures.AsyncMap.of
    async def map(self, capability_name: Any, inputs: Iterable[Any], **options: Any) -> Mapped[Any]:
        """As `Client.map`. Given a function, a finished reply comes with its `outputs`."""
        target = Target.of(capability_name)
        return await self._mapped(await self.run(_dispatching(target, inputs, options)), target)

    @signatures.AsyncWait.of
    async def wait(self, fanout_id: Any, timeout: float | None = None, **options: Any) -> Aggregate:
        """The final aggregate, with aggregate's options, or TimeoutError after `timeout` s."""
        done = await self.run(final_aggregate(fanout_id, timeout, **options))
        return await self._mapped(done, ending.target) if (ending := ending_of(fanout_id)) else done

    async def _mapped(self, reply: Aggregate, target: Target) -> Mapped[Any]:
        """An attribute cannot await, so the outputs of a function are read at once."""
        if not (reply.finished and target.read_output):
            return Mapped.of(reply, Ending(target, _refuse_to_block))
        done = await self.run(final_outputs(reply.fanout_id))
        return Mapped.of(reply, Ending(target, lambda: done))

    @signatures.AsyncImap.of
    def imap(
        self,
        capability_name: Any,
        inputs: Iterable[Any] | AsyncIterable[Any],
        ordered: bool = False,
        **options: Any,
    ) -> AsyncJob:
        """The whole record of a task for each input, as one job, for `async for`."""
        return AsyncJob(self, Target.of(capability_name), inputs, ordered, options)

    def results(self, fanout_id: str | Reply, *, start: int = 0) -> AsyncIterator[Result]:
        """Every child's whole record, for `async for`."""
        return self.transport.astream(RESULTS, _results_request(fanout_id, start))

    async def watch(
        self, fanout_id: str | Reply, *, since: str = START, records: bool = False
    ) -> AsyncGenerator[WatchEvent, None]:
        """A fan-out's or an execution's events, for `async for`."""
        cursor = WatchCursor(self, fanout_id, since, records)
        while True:
            try:
                async with aclosing(self.transport.astream(WATCH, cursor.request)) as events:
                    async for event in events:
                        yield cursor.passing(event)
                        if event.event == "finished":
                            return
                raise _cut()
            except FanoutError as error:
                await asyncio.sleep(cursor.pause_after(error))

    async def as_completed(self, fanout_id: str | Reply) -> AsyncGenerator[Result, None]:
        """Every child's whole record as soon as it ends, for `async for`."""
        async with aclosing(self.watch(fanout_id, records=True)) as events:
            async for event in events:
                if event.event == "ended":
                    yield cast(Result, event.data)

    async def call(self, operation: Operation[R], request: Request) -> R:
        backoff = Backoff(self.retry_seconds)
        while True:
            try:
                return await self.transport.acall(operation, request)
            except FanoutError as error:
                await asyncio.sleep(backoff.pause_after(error))

    async def run(self, flow: Flow[R]) -> R:
        return await adrive(flow, self.call)

    async def close(self) -> None:
        await self.transport.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class WatchCursor:
    """How far a watch has got. Each event gives the client its `retry_seconds` anew."""

    def __init__(
        self, client: BaseClient, fanout_id: str | Reply, since: str, records: bool
    ) -> None:
        self._client, self._since = client, since
        self._first = request_for(WATCH, (fanout_id,), {"since": since, "records": records})
        self._backoff: Backoff | None = None

    @property
    def request(self) -> Request:
        return self._first.model_copy(update={"since": self._since})

    def passing(self, event: WatchEvent) -> WatchEvent:
        self._since, self._backoff = event.id, None
        return event

    def pause_after(self, error: FanoutError) -> float:
        self._backoff = self._backoff or Backoff(self._client.retry_seconds)
        return self._backoff.pause_after(error)


def _dispatching(target: Target, inputs: Iterable[Any], options: dict[str, Any]) -> Flow[Aggregate]:
    return every_page(DISPATCH, request_for(DISPATCH, (target.tasks(inputs),), options))


def _refuse_to_block() -> Aggregate:
    raise FanoutError(
        "blocking_call",
        "Reading these outputs would block the event loop. Give map the function itself and take "
        "them from `await client.wait(reply)`, or use `async for run in client.results(reply)`.",
    )


def _cut() -> Unavailable:
    return Unavailable("server_unreachable", "The stream ended before the work had. Ask again.")


def _results_request(fanout_id: str | Reply, start: int) -> Request:
    return request_for(RESULTS, (fanout_id,), {"start": start} if start else {})
