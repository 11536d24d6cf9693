"""Running capabilities to the end, one attempt at a time and in a fixed order."""

import dataclasses
import math
from collections.abc import (
    AsyncIterable,
    AsyncIterator,
    Callable,
    Coroutine,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta
from functools import partial
from importlib import import_module
from typing import Any, Concatenate, ParamSpec, TypeVar, Unpack

from fanout_platform.contracts import limits
from fanout_platform.contracts.executions import PREVIOUS
from fanout_platform.contracts.fanouts import AGGREGATE, START, Aggregate, DispatchRequest
from fanout_platform.contracts.jobs import OpenJobRequest
from fanout_platform.contracts.logs import Logs
from fanout_platform.contracts.memory import RECALL
from fanout_platform.contracts.paging import drive, every_page
from fanout_platform.contracts.runs import RESULT, SIBLINGS, Result, ResultRequest
from fanout_platform.contracts.signals import Question, Signalled, SignalRequest
from fanout_platform.contracts.watching import WatchEvent, WatchRequest
from fanout_platform.data import payloads
from fanout_platform.data.durations import as_seconds
from fanout_platform.sdk import signatures
from fanout_platform.sdk.blocking import off_loop
from fanout_platform.sdk.capabilities import Capability, capability, declared
from fanout_platform.sdk.lifespans import GivenState, States
from fanout_platform.sdk.loading import modules_of_django_apps
from fanout_platform.sdk.mapping import Ending, Mapped, Target, with_whole_outputs
from fanout_platform.sdk.outcomes import cause_of
from fanout_platform.sdk.signatures import AggregateOptions, DispatchOptions, SignalOptions
from fanout_platform.testing.attempts import Attempt
from fanout_platform.testing.jobs import Job, StoredJob
from fanout_platform.testing.records import Fanout, Run
from fanout_platform.testing.schedules import Schedules
from fanout_platform.testing.store import Store, recall
from fanout_platform.testing.threads import run_to_the_end, share_connections, thread_pool

P = ParamSpec("P")
T = TypeVar("T")
Named = str | Callable[..., Any]


class RunFailed(Exception):
    """A run failed without an exception of its own, as when all that it delegated to failed."""


def _blocking_twin(
    method: Callable[Concatenate["Harness", P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["Harness", P], T]:
    def twin(self: "Harness", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return off_loop(lambda: run_to_the_end(lambda: method(self, *args, **kwargs)))

    twin.__doc__ = method.__doc__
    return twin


class Harness:
    """Runs every capability that has been imported, and `stubs` in place of those so named.

    `previous` are the outputs of the stage before, and `recalled` the summaries that any recall
    finds. `signals` has the values, by name, that each run is sent as it starts.
    `state` is `ctx.state`. Without it, each call that runs anything enters the lifespans.
    Each run loses its first `lose_attempts` results, as if its worker had died just then.

    Its clock skips ahead whenever all that is left to do is to wait. To move it by hand, use
    `start` and `advance`.
    """

    def __init__(
        self,
        *,
        stubs: Mapping[str, Callable[..., Any]] | None = None,
        previous: Iterable[Any] | None = None,
        recalled: Sequence[str] = (),
        signals: Mapping[str, Sequence[Any]] | None = None,
        state: Any = None,
        lose_attempts: int = 0,
        tenant: str = "default/default",
        width: int = limits.WIDTH,
        depth: int = limits.DEPTH,
        descendants: int | None = None,
        now: datetime | None = None,
    ) -> None:
        self.tenant, self.lose_attempts = tenant, lose_attempts
        for module in modules_of_django_apps():
            import_module(module)
        if descendants is None:
            descendants = max(limits.DESCENDANTS, math.ceil(width * limits.DESCENDANTS_PER_WIDTH))
        self._stubs = {name: _stub(name, function) for name, function in (stubs or {}).items()}
        self._store = store = Store({}, tenant.partition("/")[0], width, depth, descendants)
        store.clock.now = (now or store.clock.now).astimezone(UTC)
        self.schedules = Schedules(store.clock, self._admit, self._dispatch)
        self._previous = None if previous is None else self._given("previous", previous)
        self._recalled = self._given("recalled", recalled)
        self._reads: dict[str, Callable[[Any], Any]] = {
            AGGREGATE.name: store.aggregate,
            PREVIOUS.name: store.previous,
            RECALL.name: partial(recall, self._recalled),
            RESULT.name: store.result,
            SIBLINGS.name: store.siblings,
        }
        self._roots: list[Fanout] = []
        self._jobs: dict[str, StoredJob] = {}  # by idempotency key
        self._signals, self._state = signals or {}, state
        if not all(isinstance(each, list | tuple) for each in self._signals.values()):
            raise TypeError('signals has a list for each name, as in {"answer": ["yes"]}.')

    async def acall(
        self, /, target: Named, input: Any = None, **options: Unpack[DispatchOptions]
    ) -> Any:
        """The output of one run of a capability. If the run fails, this raises what it raised."""
        result = await self.arun(target, input, **options)
        if result.status == "completed":
            return result.output
        run = self._store.run(result.run_id)
        if not run.ended:
            raise RunFailed(_never_signalled(run.fanout))
        for error in run.exceptions[-1:]:
            if run.error in (cause_of(error), str(error)):
                raise error
        raise RunFailed(run.error)

    async def arun(
        self, /, target: Named, input: Any = None, **options: Unpack[DispatchOptions]
    ) -> Result:
        """The record of one run of a capability, whether or not it succeeds."""
        return self.results((await self.adispatch(_task(target, input), **options)).fanout_id)[0]

    async def _map(self, /, target: Named, inputs: Iterable[Any], **options: Any) -> Mapped[Any]:
        """The final aggregate of one run for each input, with their `outputs`."""
        mapped = Target.of(target)
        reply = await self.adispatch(mapped.tasks(inputs), **options)

        def with_outputs() -> Aggregate:
            if not (done := self.aggregate(reply.fanout_id, include_outputs=True)).finished:
                raise RunFailed(_never_signalled(self._store.fanout(reply.fanout_id)))
            return drive(with_whole_outputs(done), lambda _, request: self._store.result(request))

        return Mapped.of(reply, Ending(mapped, with_outputs))

    async def adispatch(
        self, /, tasks: Iterable[Any], **options: Unpack[DispatchOptions]
    ) -> Aggregate:
        """The final aggregate, once everything below it has ended too. Takes dispatch's options."""
        await self._arun_out(root := self._dispatch(tasks, options))
        return self.aggregate(root.fanout_id)

    @signatures.HarnessImap.of
    def imap(
        self,
        /,
        target: Named,
        inputs: Iterable[Any] | AsyncIterable[Any],
        ordered: bool = False,
        **options: Any,
    ) -> Job:
        """The record of one run for each of any number of inputs, for `for` or `async for`."""
        mapped = Target.of(target)
        request = OpenJobRequest.parse({"capability_name": mapped.name, **options})
        stored = StoredJob.of(request, self._current_store(), self._jobs)
        if stored.fanout not in self._roots:
            self._roots.append(stored.fanout)
        return Job(self, self._store, stored, mapped, inputs, ordered)

    async def _arun_out(self, root: Fanout, to_the_end: bool = False) -> None:
        async with self._lifespans() as states:
            await self._work(states, root)
            while root.has_work_left() and self._store.clock.ring_next():
                await self._work(states, root)
        if to_the_end and root.unfinished:
            raise RunFailed(_never_signalled(root))

    async def astart(
        self, /, target: Named, input: Any = None, **options: Unpack[DispatchOptions]
    ) -> Result:
        """The record of one run, once it has got as far as it can while the clock stands still."""
        root = self._dispatch(_task(target, input), options)
        await self.aadvance(0)
        return self.result(root.runs[0].run_id)

    async def aadvance(self, seconds: float | timedelta) -> None:
        """Move the clock on, and run whatever comes due on the way."""
        clock = self._store.clock
        until = clock.after(as_seconds(seconds, "advance"))
        async with self._lifespans() as states:
            await self._work(states, *self._roots)
            with self.schedules.firing():
                while clock.ring_next(until):
                    await self._work(states, *self._roots)
        clock.now = until

    async def asignal(
        self, /, run_id: str, name: str, value: Any = None, **options: Unpack[SignalOptions]
    ) -> Signalled:
        """Send a signal, and run whatever it wakes. The clock stands still."""
        fields = {"run_id": run_id, "name": name, "value": value, **options}
        reply = self._store.signal(SignalRequest.parse(fields))
        await self.aadvance(0)
        return reply

    call = _blocking_twin(acall)
    run = _blocking_twin(arun)
    map = signatures.Map.of(_blocking_twin(_map))
    amap = signatures.AsyncMap.of(_map)
    dispatch = _blocking_twin(adispatch)
    start = _blocking_twin(astart)
    advance = _blocking_twin(aadvance)
    signal = _blocking_twin(asignal)
    _run_out = _blocking_twin(_arun_out)

    @property
    def now(self) -> datetime:
        return self._store.clock.now

    def aggregate(self, fanout_id: str, **options: Unpack[AggregateOptions]) -> Aggregate:
        request = AGGREGATE.request.parse({"fanout_id": fanout_id, **options})
        return drive(every_page(AGGREGATE, request), lambda _, page: self._store.aggregate(page))

    def result(self, run_id: str) -> Result:
        return self._store.result(ResultRequest(run_id=run_id))

    def results(self, fanout_id: str) -> list[Result]:
        return [self.result(run.run_id) for run in self._store.fanout(fanout_id).runs]

    def questions(self) -> list[Question]:
        """Those that are open, as `explain` shows them."""
        return [each for root in self._roots for each in root.questions()]

    def logs(self, run_id: str) -> Logs:
        return Logs(lines=list(self._store.run(run_id).log))

    def watch(
        self, fanout_id: str, *, since: str = START, records: bool = False
    ) -> Iterator[WatchEvent]:
        """The events so far. It never waits, so for unfinished work the last is a `progress`."""
        fields = {"fanout_id": fanout_id, "since": since, "records": records}
        return iter(self._store.watch(WatchRequest.parse(fields)))

    def as_completed(self, fanout_id: str) -> Iterator[Result]:
        """The records of the children that have ended, in the order in which they did."""
        return (self.result(run.run_id) for run in self._store.fanout(fanout_id).feed)

    def runs(self, target: Named | None = None) -> list[Run]:
        """Every run so far, or those of one capability, each followed by those below it."""
        name = target and Target.of(target).name
        runs = (run for root in self._roots for run in root.all_runs())
        return [run for run in runs if name in (None, run.capability.name)]

    def _current_store(self) -> Store:
        """With every capability that has been imported by now."""
        self._store.catalog = {each.name: each for each in declared} | self._stubs
        return self._store

    def _admit(self, request: DispatchRequest) -> None:
        self._current_store().admit(request, Fanout(self._store.clock))

    def _dispatch(self, tasks: Iterable[Any], options: Mapping[str, Any]) -> Fanout:
        store = self._current_store()
        root = store.dispatch(DispatchRequest.parse({"tasks": list(tasks), **options}))
        root.previous = self._previous
        self._roots.append(root)
        return root

    @asynccontextmanager
    async def _lifespans(self) -> AsyncIterator[States]:
        await share_connections()
        if self._state is not None:
            yield GivenState(self._state)
        else:
            async with States().entered(thread_pool) as states:
                yield states

    async def _work(self, states: States, *roots: Fanout) -> None:
        """Make attempts until every run of these trees has ended or waits."""
        for root in roots:
            while root.queue or self._store.cache.wake_followers(root):
                if not (run := root.queue.popleft()).ended:
                    if not run.attempts:
                        self._send_given_signals(run)
                    attempt = Attempt(run, self._store, self._reads)
                    await attempt.make(self.tenant, states, lose=run.losses < self.lose_attempts)

    def _send_given_signals(self, run: Run) -> None:
        for name, values in self._signals.items():
            for value in values:
                self._store.signal(SignalRequest(run_id=run.run_id, name=name, value=value))

    def _given(self, name: str, outputs: Iterable[Any]) -> Fanout:
        """A fan-out that has already completed with these outputs."""
        fanout, source = Fanout(self._store.clock), _stub(name, lambda: None)
        texts = [payloads.serialize(each, name, payloads.MAX_OUTPUT_BYTES) for each in outputs]
        runs = [Run(fanout, index, source, "null", attempts=1) for index in range(len(texts))]
        self._store.add(fanout, runs)
        for run, text in zip(runs, texts, strict=True):
            run.complete(text)
        return fanout


def _never_signalled(root: Fanout) -> str:
    waiting = [run for run in root.all_runs() if not run.ended]
    names = sorted({each.entry.name for run in waiting for each in run.mailbox.open_receives()})
    refusals = "".join(f" One was refused: {cause}." for run in waiting for cause in run.refusals)
    return (
        f"It waits for the signal {' and '.join(map(repr, names))}, which nothing sends.{refusals} "
        "Give it in Harness(signals={NAME: [VALUE]}), or use start and signal."
    )


def _task(target: Named, input: Any) -> list[dict[str, Any]]:
    return Target.of(target).tasks([input])


def _stub(name: str, function: Callable[..., Any]) -> Capability:
    """It keeps the options, the schemas and the types of the capability that it replaces."""
    real = next((each for each in reversed(declared) if each.name == name), None)
    if real is None:
        capability(name)(function)
        return declared.pop()
    stub = dataclasses.replace(real, function=function)
    stub.input_schema, stub.output_type = real.input_schema, real.output_type
    if len(stub.input_parameters) < 2:
        stub.input_type = real.input_type
    return stub
