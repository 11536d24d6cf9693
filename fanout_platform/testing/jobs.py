"""`imap` in a harness: it takes a page of inputs, runs it to the end, and gives its records."""

from collections import deque
from collections.abc import AsyncIterable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Generic, Self, Unpack

from fanout_platform.contracts.base import Output
from fanout_platform.contracts.fanouts import PAGE_SIZE, Aggregate, DispatchRequest, Task
from fanout_platform.contracts.jobs import (
    MOST_INPUTS,
    JobProgress,
    OpenJobRequest,
    Stop,
    check_same_input,
    other_length,
    source_of,
)
from fanout_platform.contracts.runs import Result
from fanout_platform.data import payloads
from fanout_platform.errors import Conflict
from fanout_platform.sdk.mapping import Target
from fanout_platform.sdk.signatures import AggregateOptions
from fanout_platform.testing.records import Fanout, Run
from fanout_platform.testing.store import Store

if TYPE_CHECKING:
    from fanout_platform.testing.harness import Harness


class StoredJob:
    """What a server would keep of a job."""

    def __init__(self, store: Store, request: OpenJobRequest) -> None:
        store.capability(request.capability_name, 0)
        options = {name: value for name, value in request if name != "capability_name"}
        self.request, self.is_closed = request, False
        self.fanout = store.dispatch(DispatchRequest(tasks=[], **options))
        self.fanout.is_job = True

    @classmethod
    def of(cls, request: OpenJobRequest, store: Store, keyed: dict[str, Self]) -> Self:
        if not (key := request.idempotency_key):
            return cls(store, request)
        if key not in keyed:
            keyed[key] = cls(store, request)
        if keyed[key].request != request:
            raise Conflict(
                "idempotency_conflict",
                f"The idempotencyKey {key!r} was used for a job with other options.",
            )
        return keyed[key]

    @property
    def stopped(self) -> Stop | None:
        if self.fanout.verdict:
            return "stop_after"
        if self.fanout.timed_out:
            return "timed_out"
        return "budget_exceeded" if self.fanout.over_budget else None


class Job(Generic[Output]):
    """It serves both `for` and `async for`."""

    def __init__(
        self,
        harness: "Harness",
        store: Store,
        stored: StoredJob,
        target: Target,
        inputs: Iterable[Any] | AsyncIterable[Any],
        ordered: bool,
    ) -> None:
        self._harness, self._store, self._stored, self._ordered = harness, store, stored, ordered
        self._fanout: Fanout = stored.fanout
        self._target = target
        self._source: Any = source_of(inputs)
        self.fanout_id, self.sent, self.exhausted = self._fanout.fanout_id, 0, False
        self._page: list[Run] = []
        self._ready: deque[Run] = deque()
        self._has_ended = False
        self._error: Exception | None = None

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Result[Output]:
        if not (self._ready or self._has_ended):
            with self._sending(StopIteration):
                while self._take(next(self._source)):
                    pass
            self._harness._run_out(self._fanout, to_the_end=True)
        return self._next(StopIteration)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Result[Output]:
        if not (self._ready or self._has_ended):
            is_async = isinstance(self._source, AsyncIterable)
            with self._sending(StopIteration, StopAsyncIteration):
                while self._take(await anext(self._source) if is_async else next(self._source)):
                    pass
            await self._harness._arun_out(self._fanout, to_the_end=True)
        return self._next(StopAsyncIteration)

    @property
    def progress(self) -> JobProgress:
        return JobProgress(
            **self._fanout.counts(),
            cancelled_children=self._fanout.count("cancelled"),
            cost_usd=float(self._fanout.cost_usd),
            closed=self._stored.is_closed,
            stopped=self._stored.stopped,
        )

    def aggregate(self, **options: Unpack[AggregateOptions]) -> Aggregate:
        options.setdefault("limit", PAGE_SIZE)
        return self._harness.aggregate(self.fanout_id, **options)

    def close(self) -> None:
        self._has_ended, self._error = True, None
        self._ready.clear()

    async def aclose(self) -> None:
        self.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    @contextmanager
    def _sending(self, *ends: type[Exception]) -> Iterator[None]:
        """Queue the new runs of the page that the block takes. An error waits for their records."""
        known = self._fanout.runs
        try:
            yield
        except ends:
            if self.sent < len(known):
                self._error = other_length(len(known), self.sent)
            self._has_ended = True
            self.exhausted = not self._error
            self._stored.is_closed |= self.exhausted
        except Exception as error:
            self._has_ended, self._error = True, error
        new = [run for run in self._page if run.index >= len(known)]
        self._store.queue(self._fanout, new, self._stored.request.max_parallel)

    def _take(self, value: Any) -> bool:
        """Gives whether the page has room for another."""
        known, index = self._fanout.runs, self.sent
        if index < len(known):
            text = payloads.serialize_input(value, f"tasks[{index}].input")
            check_same_input(index, known[index].input, text)
            self._page.append(known[index])
        elif self._stored.is_closed:
            raise other_length(len(known))
        elif self._stored.stopped:
            self._has_ended = True
            return False
        else:
            task = Task(capability_name=self._stored.request.capability_name, input=value)
            self._page.append(self._store.new_run(self._fanout, index, task))
        self.sent += 1
        return len(self._page) < MOST_INPUTS

    def _next(self, end: type[Exception]) -> Result:
        if page := set(self._page):
            order = self._page if self._ordered else filter(page.__contains__, self._fanout.feed)
            self._ready.extend(order)
            self._page = []
        if self._ready:
            return self._target.typed_record(self._harness.result(self._ready.popleft().run_id))
        error, self._error = self._error, None
        raise error or end
