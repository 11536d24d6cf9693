"""What `imap` gives: a job's records as an iterator, with its id and its progress."""

import asyncio
import threading
import weakref
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, Iterable
from contextlib import aclosing, suppress
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, Generic, Self, Unpack, cast

from fanout_platform.client.feeding import Feeder
from fanout_platform.client.inputs import Inputs
from fanout_platform.client.methods import request_for
from fanout_platform.contracts.base import Output
from fanout_platform.contracts.control import CANCEL, CancelRequest
from fanout_platform.contracts.fanouts import AUTOMATIC_KEY, PAGE_SIZE, Aggregate
from fanout_platform.contracts.jobs import OPEN, JobProgress, OpenJobRequest
from fanout_platform.contracts.runs import Result
from fanout_platform.errors import FanoutError
from fanout_platform.sdk.mapping import Target
from fanout_platform.sdk.signatures import AggregateOptions

if TYPE_CHECKING:
    from fanout_platform.client.clients import AsyncClient, Client

CLOSING_SECONDS = 5


class BaseJob(Generic[Output]):
    def __init__(self, target: Target, options: dict[str, Any]) -> None:
        self._target = target
        self._request = cast(OpenJobRequest, request_for(OPEN, (target.name,), options))
        self._ready: deque[Result] = deque()
        self._opened: Feeder | None = None

    @property
    def _feeder(self) -> Feeder:
        if not self._opened:
            raise RuntimeError("The job is not open yet. Use: async with client.imap(…) as job")
        return self._opened

    @property
    def fanout_id(self) -> str:
        return self._feeder.fanout_id

    @property
    def progress(self) -> JobProgress:
        """The job's counts when its records were last read. This makes no call."""
        return self._feeder.progress

    @property
    def sent(self) -> int:
        return self._feeder.sent

    @property
    def exhausted(self) -> bool:
        """Whether the whole iterable has been sent."""
        return self._feeder.exhausted


def _leftovers(request: OpenJobRequest, feeder: Feeder) -> CancelRequest | None:
    """A job with no key of its caller's cannot be resumed, so leaving it cancels the rest."""
    is_lost = str(request.idempotency_key).startswith(AUTOMATIC_KEY) and not feeder.progress.is_over
    return CancelRequest(fanout_id=feeder.fanout_id) if is_lost else None


class Job(BaseJob[Output]):
    """Its work begins with the first `next`, and is fed from a thread of its own."""

    def __init__(
        self,
        client: "Client",
        twin: "AsyncClient",
        target: Target,
        inputs: Iterable[Any],
        ordered: bool,
        options: dict[str, Any],
    ) -> None:
        super().__init__(target, options)
        self._client, source = client, Inputs(inputs)
        self._opened = Feeder(twin.call, client.call(OPEN, self._request), source, ordered=ordered)
        self._pages = _PagesOnThread(self._feeder, twin)
        self._leave = weakref.finalize(self, _leave, client, self._request, self._pages)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Result[Output]:
        if not self._ready and self._leave.alive:
            try:
                self._ready.extend(self._pages.next())
            finally:
                if not self._ready:
                    self.close()
        if not self._ready:
            raise StopIteration
        return self._target.typed_record(self._ready.popleft())

    def aggregate(self, **options: Unpack[AggregateOptions]) -> Aggregate:
        """One page of the job's aggregate."""
        options.setdefault("limit", PAGE_SIZE)
        return self._client.aggregate(self.fanout_id, **options)

    def close(self) -> None:
        """Send and read no more. Without an idempotency key, the rest is cancelled."""
        self._ready.clear()
        self._leave()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _leave(client: "Client", request: OpenJobRequest, pages: "_PagesOnThread") -> None:
    pages.close()
    if cancel := _leftovers(request, pages.feeder):
        with suppress(FanoutError):  # the job then ends by itself, with the inputs that it has
            client.transport.call(CANCEL, cancel)


class _PagesOnThread:
    """A feeder's pages for blocking code. Its loop goes on sending while that code is busy."""

    def __init__(self, feeder: Feeder, client: "AsyncClient") -> None:
        self.feeder, self._client = feeder, client
        self._pages: SimpleQueue[list[Result] | BaseException] = SimpleQueue()
        self._wanted = asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    def next(self) -> list[Result]:
        """An empty page is the end."""
        if self._task:
            self._task.get_loop().call_soon_threadsafe(self._wanted.set)
        else:
            runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
            self._task = runner.get_loop().create_task(self._hand_over())
            self._thread = threading.Thread(
                target=self._run, args=(runner, self._task), name="imap", daemon=True
            )
            self._thread.start()
        if isinstance(page := self._pages.get(), BaseException):
            raise page
        return page

    def close(self) -> None:
        if self._task:
            with suppress(RuntimeError):  # its loop has closed, or this is its own thread
                self._task.get_loop().call_soon_threadsafe(self._task.cancel)
                self._thread.join(CLOSING_SECONDS)

    def _run(self, runner: asyncio.Runner, task: asyncio.Task[None]) -> None:
        with runner:
            runner.run(asyncio.wait([task]))
            runner.run(self._client.close())

    async def _hand_over(self) -> None:
        try:
            async with aclosing(self.feeder.pages()) as pages:
                async for page in pages:
                    self._pages.put(page)
                    await self._wanted.wait()
                    self._wanted.clear()
        except BaseException as error:
            self._pages.put(error)
        else:
            self._pages.put([])


class AsyncJob(BaseJob[Output]):
    """The job is opened by `async with`, or else by the first record that is asked for."""

    def __init__(
        self,
        client: "AsyncClient",
        target: Target,
        inputs: Iterable[Any] | AsyncIterable[Any],
        ordered: bool,
        options: dict[str, Any],
    ) -> None:
        super().__init__(target, options)
        self._client, self._inputs, self._ordered = client, Inputs(inputs), ordered
        self._pages: AsyncGenerator[list[Result], None] | None = None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Result[Output]:
        if not self._ready:
            self._ready.extend(await anext(self._pages or await self._open()))
        return self._target.typed_record(self._ready.popleft())

    async def aggregate(self, **options: Unpack[AggregateOptions]) -> Aggregate:
        """One page of the job's aggregate."""
        options.setdefault("limit", PAGE_SIZE)
        return await self._client.aggregate(self.fanout_id, **options)

    async def aclose(self) -> None:
        """Send and read no more. Without an idempotency key, the rest is cancelled."""
        self._ready.clear()
        if self._pages:
            await self._pages.aclose()

    async def __aenter__(self) -> Self:
        if not self._pages:
            await self._open()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _open(self) -> AsyncGenerator[list[Result], None]:
        opened = await self._client.call(OPEN, self._request)
        self._opened = Feeder(self._client.call, opened, self._inputs, ordered=self._ordered)
        self._pages = _pages_then_leave(self._client, self._request, self._feeder)
        await anext(self._pages)
        return self._pages


async def _pages_then_leave(
    client: "AsyncClient", request: OpenJobRequest, feeder: Feeder
) -> AsyncGenerator[list[Result], None]:
    """An empty first page starts this generator, so the loop closes it if its job is dropped."""
    try:
        yield []
        async with aclosing(feeder.pages()) as pages:
            async for page in pages:
                yield page
    finally:
        if cancel := _leftovers(request, feeder):
            with suppress(FanoutError):
                await client.transport.acall(CANCEL, cancel)
