"""What a running capability knows and can do."""

import asyncio
import hashlib
import inspect
import math
import time
from collections.abc import Callable, Coroutine, Generator, Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from functools import cached_property, partial
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar, Unpack, cast, overload

from fanout_platform.contracts.base import Operation, R, Request
from fanout_platform.contracts.executions import PREVIOUS
from fanout_platform.contracts.fanouts import (
    AGGREGATE,
    Aggregate,
    AggregateRequest,
    DispatchRequest,
)
from fanout_platform.contracts.memory import RECALL, Recalled
from fanout_platform.contracts.paging import adrive, drive, every_page
from fanout_platform.contracts.runs import RESULT, SIBLINGS, Result, Sibling
from fanout_platform.data import payloads
from fanout_platform.data.summaries import clip
from fanout_platform.errors import FanoutError, not_nested
from fanout_platform.observability import owners
from fanout_platform.sdk import lifespans, signatures
from fanout_platform.sdk.entries import (
    Dispatch,
    Entry,
    Join,
    Joined,
    LoadSteps,
    Pause,
    Progress,
    SaveStep,
    Spend,
    Wait,
    Withdraw,
)
from fanout_platform.sdk.in_flight import InFlight, OpenCall, innermost_step, noting_cancel
from fanout_platform.sdk.mapping import Ending, Mapped, Target, with_whole_outputs
from fanout_platform.sdk.outcomes import Fail, Parked
from fanout_platform.sdk.replays import MapKeys, is_looping, looping, strand
from fanout_platform.sdk.waits import Blocked, Waits, receiving, sleeping

P = ParamSpec("P")
T = TypeVar("T")

# How long a join lets an attempt's other tasks finish their steps before it parks them all.
CATCH_UP_SECONDS = 30
RECHECK_SECONDS = 0.25  # how often a wait looks for its end, while other tasks keep the run going
# How long it lets them come back to their own joins before it fails a run that seems to loop.
COME_BACK_SECONDS = 2
JOINS_BEFORE_PATIENCE = 5
PATIENCE_PER_JOIN = 0.004  # seconds, or about what replaying one takes on a distant database

# Logic that a method shares with its async twin. It yields entries, and is sent their answers.
Asking = Generator[tuple[Entry[Any]], Any, T]
Timeout = float | timedelta | None


class Backend(Protocol):
    """One attempt's way to the store. Writes raise `attempt_revoked` once it has been fenced."""

    # What a join or a wait has raised. It is the attempt's outcome, even if the code catches it.
    interruption: Parked | Fail | None

    @property
    def cancelled(self) -> bool: ...

    def read(self, operation: Operation[R], request: Request) -> R: ...
    def append(self, entry: Entry[T]) -> T: ...
    async def aappend(self, entry: Entry[T]) -> T: ...

    async def in_thread(self, function: Callable[..., T], *arguments: Any) -> T:
        """Call a function that blocks on `read`. Never give it user code, which may hang."""


def current_context() -> "Context | None":
    """That of the run which the calling code works for, even if its function takes no `ctx`."""
    whose = owners.owner.get()
    return cast("Context", owners.attempt_of(whose).open_context()) if whose else None


def refuse_on_event_loop() -> None:
    """For backends, whose calls block."""
    if asyncio._get_running_loop():
        raise FanoutError(
            "blocking_call",
            "This ctx method would block the event loop. In an async def, await its a-prefixed "
            "twin, as in: await ctx.aprogress(text)",
        )


def _async_twin(
    method: Callable[Concatenate["Context", P], T],
) -> Callable[Concatenate["Context", P], Coroutine[Any, Any, T]]:
    async def twin(self: "Context", /, *args: P.args, **kwargs: P.kwargs) -> T:
        with self._in_flight.busy():
            return await self.backend.in_thread(partial(method, self, *args, **kwargs))

    twin.__doc__ = method.__doc__
    return twin


class SiblingList(list[Sibling]):
    """A list that also reads like the reply of `Client.siblings`."""

    next_cursor = None

    @property
    def siblings(self) -> list[Sibling]:
        return self


class Context:
    def __init__(
        self,
        backend: Backend,
        *,
        run_id: str,
        fanout_id: str,
        tenant: str,
        attempt: int,
        depth: int,
        scope: str = "",
        states: lifespans.States = lifespans.of_this_process,
    ) -> None:
        """`scope` comes before the names of steps and dispatches, to keep them apart."""
        self.run_id = run_id
        self.fanout_id = fanout_id
        self.tenant = tenant
        self.attempt = attempt
        self.depth = depth
        self.backend = backend
        self._in_flight = InFlight()
        self._steps: dict[str, str] | None = None
        self._scope, self._joins = scope, 0
        self._blockers: list[str | int] = []  # the fan-outs and waits that its tasks are held by
        self._states = states
        self._function: Callable[..., Any] | None = None
        self._own_strand = 0

    def begin(self, function: Callable[..., Any]) -> None:
        """Note whose context this is. Call it in the task or thread that will run the function."""
        self._function, self._own_strand = function, strand()

    @property
    def state(self) -> Any:
        """What this process's `@lifespan` has yielded. Its other runs share it."""
        return self._states.of(self._function)

    @property
    def cancelled(self) -> bool:
        """True once this attempt is cancelled, timed out or reclaimed. Its result is void."""
        return self.backend.cancelled

    def siblings(self) -> SiblingList:
        """The other children of this run's fan-out, with summaries and no payloads."""
        return SiblingList(self._read(SIBLINGS, run_id=self.run_id).siblings)

    def result(self, /, run_id: str, **options: Unpack[signatures.ResultOptions]) -> Result:
        """The whole record of any run in this tenant."""
        return self._read(RESULT, run_id=run_id, **options)

    def recall(self, /, query: str, **options: Unpack[signatures.RecallOptions]) -> Recalled:
        """Earlier results in this tenant that are close in meaning. `context` has them as lines."""
        return self._read(RECALL, query=query, **options)

    def progress(self, text: str) -> None:
        """Set the summary that siblings and operators see while this runs."""
        self.backend.append(Progress(clip(str(text))))

    async def aprogress(self, text: str) -> None:
        await self.backend.aappend(Progress(clip(str(text))))

    def usage(self, *, input_tokens: int = 0, output_tokens: int = 0, cost_usd: float = 0) -> None:
        """Record spend against the budgets above this run."""
        self.backend.append(_spend(input_tokens, output_tokens, cost_usd))

    async def ausage(
        self, *, input_tokens: int = 0, output_tokens: int = 0, cost_usd: float = 0
    ) -> None:
        with self._in_flight.busy():
            await self.backend.aappend(_spend(input_tokens, output_tokens, cost_usd))

    @overload
    def step(self, name: str, fn: Callable[[], Any], type: type[T]) -> T: ...
    @overload
    def step(self, name: str, fn: Callable[[], Any], type: Any = None) -> Any: ...
    def step(self, name: str, fn: Callable[[], Any], type: Any = None) -> Any:
        """Call `fn` and store its value as JSON. A later attempt gets that value instead.

        Every attempt gets it as plain JSON, or as a `type` if one is given.
        """
        with self._call("step", name):
            if not (stored := drive(self.stored_step(name), self.backend.append)):
                entry = self._new_step(name, fn(), type)
                stored = drive(self._save_step(entry), self.backend.append)
        return payloads.load_step(name, stored, type)

    @overload
    async def astep(self, name: str, fn: Callable[[], Any], type: type[T]) -> T: ...
    @overload
    async def astep(self, name: str, fn: Callable[[], Any], type: Any = None) -> Any: ...
    async def astep(self, name: str, fn: Callable[[], Any], type: Any = None) -> Any:
        """As `step`, where `fn` may also give an awaitable."""
        with (step := self._call("step", name)):
            if not (stored := await adrive(self.stored_step(name), self.backend.aappend)):
                value = await value if inspect.isawaitable(value := fn()) else value
                entry = self._new_step(name, value, type)
                # No replay enters a stored step, so a signal that these took would be lost.
                for place in step.receives and step.cancelled_receives():
                    await self.backend.aappend(Withdraw(place))
                stored = await adrive(self._save_step(entry), self.backend.aappend)
        return payloads.load_step(name, stored, type)

    def dispatch(
        self,
        /,
        tasks: Iterable[Any],
        key: str = "default",
        **options: Unpack[signatures.NestedOptions],
    ) -> Aggregate:
        """Start a nested fan-out. A later attempt with the same key gets the same one."""
        with self._call("dispatch key", key):
            return drive(self._dispatch(list(tasks), key, options), self.backend.append)

    async def adispatch(
        self,
        /,
        tasks: Iterable[Any],
        key: str = "default",
        **options: Unpack[signatures.NestedOptions],
    ) -> Aggregate:
        with self._call("dispatch key", key):
            if not isinstance(tasks, list | tuple):  # a generator is user code, and may block
                tasks = await asyncio.to_thread(list, tasks)
            return await adrive(self._dispatch(list(tasks), key, options), self.backend.aappend)

    def join(self, /, fanout_id: str, **options: Unpack[signatures.AggregateOptions]) -> Aggregate:
        """A nested fan-out's final aggregate. Until then the run parks, to rerun from the top."""
        if loop := self._loop_of_part():
            return asyncio.run_coroutine_threadsafe(self.ajoin(fanout_id, **options), loop).result()
        request = AggregateRequest.parse({"fanout_id": fanout_id, **options})
        if not (joined := drive(self._join(fanout_id, request), self.backend.append)).finished:
            with self._held_by(fanout_id):
                raise self._park(joined)
        return joined.aggregate or self._read_pages(AGGREGATE, request)

    async def ajoin(
        self, /, fanout_id: str, **options: Unpack[signatures.AggregateOptions]
    ) -> Aggregate:
        """As `join`. Before it parks, the run's other tasks finish their steps and dispatches."""
        request = AggregateRequest.parse({"fanout_id": fanout_id, **options})
        with self._call():
            joined = await adrive(self._join(fanout_id, request), self.backend.aappend)
            if joined.aggregate:
                return joined.aggregate
            if joined.finished:
                return await self.backend.in_thread(self._read_pages, AGGREGATE, request)
        with self._held_by(fanout_id):
            if not (self._in_flight.parts and await self._ends_while_parts_work(fanout_id)):
                await self._in_flight.let_others_catch_up(CATCH_UP_SECONDS)
                if is_looping(joined):
                    await asyncio.sleep(COME_BACK_SECONDS)
                    again = await self.backend.aappend(Join(fanout_id))
                    joined = again or joined
                raise self._park(joined)
        self._in_flight.resume_enclosing()
        with self._in_flight.busy():
            return await self.backend.in_thread(self._read_pages, AGGREGATE, request)

    @signatures.NestedMap.of
    def map(
        self, capability: Any, /, inputs: Iterable[Any], key: str | None = None, **options: Any
    ) -> Mapped[Any]:
        """Dispatch a task for each input, and join them. The reply has their `outputs`."""
        tasks = (target := Target.of(capability)).tasks(inputs)
        started = self.dispatch(tasks, key or self._map_key(target, tasks), **options)
        return self._mapped(target, self.join(started.fanout_id, include_outputs=True))

    @signatures.AsyncNestedMap.of
    async def amap(
        self, capability: Any, /, inputs: Iterable[Any], key: str | None = None, **options: Any
    ) -> Mapped[Any]:
        with self._in_flight.busy():
            target = Target.of(capability)
            if isinstance(inputs, list | tuple):
                tasks = target.tasks(inputs)
            else:  # a generator is user code, and may block
                tasks = await asyncio.to_thread(target.tasks, inputs)
            started = await self.adispatch(tasks, key or self._map_key(target, tasks), **options)
        done = await self.ajoin(started.fanout_id, include_outputs=True)
        if not any(child.output_truncated for child in done.children):
            return self._mapped(target, done)
        with self._in_flight.busy():
            return await self.backend.in_thread(self._mapped, target, done)

    def sleep(self, seconds: float | timedelta, key: str = "default") -> None:
        """Park the run for this long, to rerun from the top. The first attempt fixes the time."""
        self._wait(sleeping(seconds, key))

    async def asleep(self, seconds: float | timedelta, key: str = "default") -> None:
        """As `sleep`. Tasks that sleep at the same time need a key each."""
        await self._await(sleeping(seconds, key))

    @overload
    def receive(
        self, name: str, timeout: Timeout = None, *, type: type[T], prompt: str | None = None
    ) -> T: ...
    @overload
    def receive(
        self, name: str, timeout: Timeout = None, type: Any = None, prompt: str | None = None
    ) -> Any: ...
    def receive(
        self, name: str, timeout: Timeout = None, type: Any = None, prompt: str | None = None
    ) -> Any:
        """The next signal of this name, or `TimeoutError`. Until then the run parks.

        It is plain JSON, or a `type` if one is given. A `prompt` makes it a question for a person.
        """
        return self._wait(receiving(name, timeout, type, prompt), type)

    @overload
    async def areceive(
        self, name: str, timeout: Timeout = None, *, type: type[T], prompt: str | None = None
    ) -> T: ...
    @overload
    async def areceive(
        self, name: str, timeout: Timeout = None, type: Any = None, prompt: str | None = None
    ) -> Any: ...
    async def areceive(
        self, name: str, timeout: Timeout = None, type: Any = None, prompt: str | None = None
    ) -> Any:
        """As `receive`. The run parks only once its other tasks have ended or wait too."""
        return await self._await(receiving(name, timeout, type, prompt), type)

    def previous(self, /, **options: Unpack[signatures.AggregateOptions]) -> Aggregate:
        """In an execution, the aggregate of the stage before. It takes aggregate's options."""
        stage = self._read(PREVIOUS, run_id=self.run_id)
        return self._read(AGGREGATE, fanout_id=stage.fanout_id, **options)

    aprevious = _async_twin(previous)
    asiblings = _async_twin(siblings)
    aresult = _async_twin(result)
    arecall = _async_twin(recall)

    @contextmanager
    def part(self, name: str) -> Iterator[None]:
        """Async code that is written with no thought of the rest, such as an agent or its tool.

        Its steps and dispatches have names of their own, and no other task parks the run until it
        ends or waits. In its threads, joins and waits give way to other tasks as their twins do.
        """
        self._check_not_parked()
        scope = hashlib.sha256(f"{self.place}\0{name}".encode()).hexdigest()[:16] + "/"
        with self._in_flight.part(scope):
            yield

    @property
    def scope(self) -> str:
        """What comes before the names that the calling code gives its steps and dispatches."""
        part = self._in_flight.innermost_part()
        return part.scope if part else self._scope

    @property
    def place(self) -> str:
        """The scope and the step that the calling code is in. A replay skips a stored step."""
        step = innermost_step()
        return self.scope + (f"/{step.name}" if step else "")

    def stored_step(self, name: str) -> Asking[str | None]:
        """The JSON that an earlier attempt stored. All small values come with the first read."""
        if self.attempt == 1:
            return None
        if (stored := (yield from self._stored()).get(name := self.scope + name)) == "":
            stored = (yield (LoadSteps(name),))[name]
        return stored

    def _stored(self) -> Asking[dict[str, str]]:
        if self._steps is None:
            self._steps = {} if self.attempt == 1 else (yield (LoadSteps(),))
        return self._steps

    def _new_step(self, name: str, value: Any, kind: Any) -> SaveStep:
        self._check_not_parked()
        return SaveStep(self.scope + name, payloads.serialize_step(name, value, kind))

    def _save_step(self, step: SaveStep) -> Asking[str]:
        """Store a step, and give the JSON that replays will find."""
        if (yield (step,)):
            return step.value
        # An earlier call may have been cancelled while its own value was being written.
        stored: dict[str, str] = yield (LoadSteps(step.name),)
        return stored[step.name]

    def _dispatch(
        self, tasks: list[Any], key: str, options: Mapping[str, Any]
    ) -> Asking[Aggregate]:
        request = DispatchRequest.parse({"tasks": tasks, **options})
        if request.wait_seconds or request.idempotency_key:
            raise FanoutError(
                "invalid_request", "Inside a run, wait with join, and name a dispatch with key."
            )
        if request.priority:
            raise FanoutError(
                "invalid_request", "priority: a tree has one priority, so set it on the root."
            )
        self._check_not_parked()
        fanout_id = yield (Dispatch(self.scope + key, request),)
        # Every attempt gets the same reply, so that only a join can depend on the outcome.
        return Aggregate.just_dispatched(fanout_id, len(tasks))

    @cached_property
    def _map_keys(self) -> MapKeys:
        return MapKeys()

    def _map_key(self, target: Target, tasks: list[dict[str, Any]]) -> str:
        in_order = strand() == self._own_strand
        return self._map_keys.next(target.name, self.place, None if in_order else tasks)

    def _mapped(self, target: Target, done: Aggregate) -> Mapped[Any]:
        drive(with_whole_outputs(done), self.backend.read)
        return Mapped.of(done, Ending(target, lambda: done))

    def _join(self, fanout_id: str, read: AggregateRequest | None = None) -> Asking[Joined]:
        """A replay repeats every join so far. So after many, waiting here briefly is cheaper."""
        self._check_not_parked()
        patience = self._joins * PATIENCE_PER_JOIN if self._joins >= JOINS_BEFORE_PATIENCE else 0
        started = time.monotonic()
        while True:
            joined: Joined | None = yield (Join(fanout_id, read),)
            if not joined:
                raise not_nested(fanout_id)
            self._joins += joined.finished
            waited = time.monotonic() - started
            if joined.finished or waited >= patience or not (yield (Pause(waited / 4),)):
                return joined

    def _wait(self, wait: Wait, kind: Any = None) -> Any:
        if loop := self._loop_of_part():
            return asyncio.run_coroutine_threadsafe(self._await(wait, kind), loop).result()
        with self._waits.placing(wait, self.place):
            outcome = drive(self._outcome(wait, kind), self.backend.append)
            if isinstance(outcome, Blocked):
                with self._held_by(outcome.key):
                    raise self._park()
            return outcome

    async def _await(self, wait: Wait, kind: Any = None) -> Any:
        """Unlike a join, it lets other tasks finish their steps however long they take.

        A signal may never come, and a step that parking cut short would only run again after it.
        """
        with self._waits.placing(wait, self.place), noting_cancel(wait):
            with self._in_flight.busy():
                outcome = await adrive(self._outcome(wait, kind), self.backend.aappend)
            try:
                while isinstance(outcome, Blocked):
                    with self._held_by(outcome.key):
                        if await self._in_flight.let_others_catch_up(RECHECK_SECONDS):
                            raise self._park()
                        outcome = await adrive(self._outcome(wait, kind, {}), self.backend.aappend)
            finally:
                self._in_flight.resume_enclosing()
            return outcome

    @cached_property
    def _waits(self) -> Waits:
        return Waits()

    def _call(self, kind: str = "", name: str = "") -> OpenCall:
        self._check_not_parked()
        return OpenCall(self._in_flight, self.scope, kind, name)

    def _loop_of_part(self) -> asyncio.AbstractEventLoop | None:
        """The loop that waits for this thread, if the thread works for a part."""
        if not (part := self._in_flight.innermost_part()):
            return None
        refuse_on_event_loop()
        return part.loop if part.loop.is_running() else None

    async def _ends_while_parts_work(self, fanout_id: str) -> bool:
        """Parking would cut their model calls short, and those would be paid for twice."""
        in_flight = self._in_flight
        while in_flight.parts and not await in_flight.let_others_catch_up(RECHECK_SECONDS):
            if not await self.backend.aappend(Pause(0)):
                break
            if (await adrive(self._join(fanout_id), self.backend.aappend)).finished:
                return True
        return False

    def _outcome(self, wait: Wait, kind: Any, stored: dict[str, str] | None = None) -> Asking[Any]:
        self._check_not_parked()
        stored = (yield from self._stored()) if stored is None else stored
        return (yield from self._waits.outcome(wait, kind, stored))

    @contextmanager
    def _held_by(self, blocker: str | int) -> Iterator[None]:
        """Whichever task parks the run meanwhile, the end of this fan-out or wait wakes it."""
        self._blockers.append(blocker)
        try:
            yield
        finally:
            self._blockers.remove(blocker)

    def _park(self, joined: Joined | None = None) -> Parked | Fail:
        self._check_not_parked()
        fanout_id = next((each for each in self._blockers if isinstance(each, str)), "")
        parked = Parked(fanout_id, tuple(each for each in self._blockers if isinstance(each, int)))
        verdict = looping(joined.abandoned) if joined and is_looping(joined) else parked
        self.backend.interruption = verdict
        return verdict

    def _check_not_parked(self) -> None:
        """Code that has swallowed `Parked` lacks its answer, so must store nothing."""
        if self.backend.interruption:
            raise self.backend.interruption

    def _read(self, operation: Operation[R], **fields: Any) -> R:
        return self._read_pages(operation, operation.request.parse(fields))

    def _read_pages(self, operation: Operation[R], request: Request) -> R:
        return drive(every_page(operation, request), self.backend.read)


def _spend(input_tokens: int, output_tokens: int, cost_usd: float) -> Spend:
    if not all(0 <= amount < math.inf for amount in (input_tokens, output_tokens, cost_usd)):
        raise ValueError("Tokens and cost must be finite numbers, and not negative.")
    return Spend(int(input_tokens), int(output_tokens), float(cost_usd))
