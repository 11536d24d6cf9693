"""One attempt at a run: what stands behind its `Context`, and what its outcome does."""

import asyncio
import json
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from decimal import Decimal
from typing import Any, TypeVar, cast

from fanout_platform.contracts.base import Operation, R, Request
from fanout_platform.contracts.executions import PREVIOUS
from fanout_platform.contracts.fanouts import DispatchRequest
from fanout_platform.contracts.limits import UNSTARTED_OVER_BUDGET
from fanout_platform.contracts.logs import LogLine, ending
from fanout_platform.errors import FanoutError
from fanout_platform.observability import capture, owners
from fanout_platform.observability.masking import Masker
from fanout_platform.observability.run_log import RunLog, read_lines
from fanout_platform.sdk import outcomes
from fanout_platform.sdk.caching import CacheKey
from fanout_platform.sdk.context import Context, refuse_on_event_loop
from fanout_platform.sdk.entries import (
    BudgetLeft,
    Dispatch,
    Entry,
    Join,
    Joined,
    LoadSteps,
    Progress,
    Refuse,
    Release,
    Reserve,
    SaveStep,
    Spend,
    Wait,
    Withdraw,
)
from fanout_platform.sdk.lifespans import States
from fanout_platform.sdk.outcomes import MAX_DEFERRALS, Fail, Parked, Retry
from fanout_platform.sdk.replays import StoredTask, check_same_tasks
from fanout_platform.testing.records import Fanout, Run
from fanout_platform.testing.store import Store

T = TypeVar("T")
Reads = Mapping[str, Callable[[Any], Any]]

LONGEST_BACKOFF_SECONDS = 300


class Attempt:
    """It is the `Backend` of its `Context`, whose async methods call it from several threads."""

    cancelled = has_met_another_tenant = False
    task = None
    context: Context
    interruption: Parked | Fail | None = None

    def __init__(self, run: Run, store: Store, reads: Reads) -> None:
        self.run, self.store, self.reads = run, store, reads
        self.lock = threading.Lock()
        self.log = RunLog()

    def open_log(self) -> RunLog:
        return self.log

    def open_context(self) -> Context:
        return self.context

    def read(self, operation: Operation[R], request: Request) -> R:
        refuse_on_event_loop()
        if operation is PREVIOUS:
            above = [each.parent for each in self.run.fanout.lineage() if each.parent]
            for run in (self.run, *above):
                run.is_uncacheable = True
        with self.lock:
            return cast(R, self.reads[operation.name](request))

    def append(self, entry: Entry[T]) -> T:
        refuse_on_event_loop()
        with self.lock:
            return cast(T, self._answer(entry))

    async def aappend(self, entry: Entry[T]) -> T:
        # Threads would not keep the order of receives, nor a release behind its reservation.
        if isinstance(entry, Wait | Reserve | Release):
            with self.lock:
                return cast(T, self._answer(entry))
        return await self.in_thread(self.append, entry)

    def _answer(self, entry: Entry[Any]) -> object:
        run = self.run
        match entry:
            case Progress(summary):
                run.summary = summary
                run.progress.append(summary)
            case Spend(cost_usd=cost_usd):
                run.cost_usd += (cost := Decimal(str(cost_usd)))
                for fanout in run.fanout.lineage():
                    fanout.cost_usd += cost
            case BudgetLeft():
                left = run.fanout.budget_left
                return None if left is None else float(left)
            case Reserve(call, costs_usd):
                return run.fanout.reserve(call, costs_usd)
            case Release(call, may_be_billed):
                run.fanout.release(call, may_be_billed)
            case SaveStep(name, value) if name not in run.steps:
                run.steps[name] = value
                return True
            case LoadSteps():
                return dict(run.steps)
            case Wait():
                return run.mailbox.wait(entry)
            case Refuse(place, cause):
                run.mailbox.waits[place].value = None
                run.refusals.append(cause)
                return True
            case Withdraw(place):  # here a receive that takes a signal returns it at once
                run.mailbox.waits.pop(place, None)
            case Dispatch(key, request):
                return self._dispatch(request, key)
            case Join(fanout_id) if self.dispatched(fanout_id):
                return self._join(self.store.fanout(fanout_id))
        return None

    def _dispatch(self, request: DispatchRequest, key: str) -> str:
        if earlier := self.run.dispatched.get(key):
            stored = [StoredTask(r.capability.name, r.label, r.input) for r in earlier.runs]
            try:
                check_same_tasks(key, stored, request.tasks)
            except FanoutError:
                self.store.refuse_as_before(request, earlier)
                raise
        else:
            self.run.dispatched[key] = self.store.dispatch(request, self.run)
        return self.run.dispatched[key].fanout_id

    def dispatched(self, fanout_id: str) -> bool:
        fanout = self.store.fanouts.get(fanout_id)
        return fanout is not None and fanout.parent is self.run

    def _join(self, fanout: Fanout) -> Joined:
        number = self.run.attempts
        fanout.awaited_by = number if fanout.unfinished else 0
        abandoned = {
            each.awaited_by: key
            for key, each in self.run.dispatched.items()
            if 0 < each.awaited_by < number
        }
        return Joined(not fanout.unfinished, list(abandoned.values()))

    async def in_thread(self, function: Callable[..., T], *arguments: Any) -> T:
        return await asyncio.to_thread(function, *arguments)

    async def make(self, tenant: str, states: States, lose: bool) -> None:
        """With `lose`, an attempt that returns is lost before its result is recorded."""
        run = self.run
        if not run.attempts and run.fanout.over_budget:
            run.fail(UNSTARTED_OVER_BUDGET)
            return
        with suppress(Exception):  # the attempt raises it again
            if (
                not run.attempts
                and (key := await self._key())
                and self.store.cache.serves(run, key)
            ):
                return
        run.status, run.started_at = "running", self.store.clock.now
        run.attempts += 1
        if run.delegated_to:
            self._resolve(run.delegated_to)
            return
        try:
            with self._logging():
                key = await self._key()
                output = await self._call(tenant, states)
        except (Exception, Parked, SystemExit, BaseExceptionGroup) as error:
            self._raised(self.interruption or outcomes.signal_in(error))
            return
        if self.interruption:
            self._raised(self.interruption)
        elif lose:
            self._lost()
        else:
            self._returned(output)
            with suppress(Exception):
                if key and run.ended and not run.error and key == await self._key():
                    self.store.cache.offer(run, key)

    async def _key(self) -> CacheKey | None:
        capability, text = self.run.capability, self.run.input
        if capability.cache_key:
            return await asyncio.to_thread(capability.key_for, text)
        return capability.key_for(text)

    @contextmanager
    def _logging(self) -> Iterator[None]:
        capture.start()
        token = owners.owner.set(self)
        try:
            yield
        finally:
            owners.owner.reset(token)
            self.log.close()
            for _, level, text in read_lines(self.log.take(Masker()))[0]:
                self._note(level, text)

    def _note(self, level: str, text: str) -> None:
        piece = (self.store.clock.now.timestamp(), level, text)
        self.run.log += LogLine.all_of(self.run.attempts, [piece])

    async def _call(self, tenant: str, states: States) -> Any:
        run = self.run
        self.context = context = Context(
            self,
            run_id=run.run_id,
            fanout_id=run.fanout.fanout_id,
            tenant=tenant,
            attempt=run.attempts,
            depth=len(run.fanout.lineage()),
            states=states,
        )
        return await run.capability.acall(json.loads(run.input), context)

    def _returned(self, output: Any) -> None:
        try:
            text = self.run.capability.serialize_output(output)
        except FanoutError as refusal:
            self._note("error", ending(outcomes.cause_of(refusal)))
            self.run.exceptions.append(refusal)
            self.run.fail(outcomes.cause_of(refusal))
            return
        output = json.loads(text)
        if outcomes.is_pointer(output) and self.dispatched(own := str(output[outcomes.POINTER])):
            self.run.output, self.run.delegated_to = text, self.store.fanout(own)
            self._again(after=self.run.delegated_to)
        else:
            self.run.complete(text)

    def _resolve(self, fanout: Fanout) -> None:
        done = [run for run in fanout.runs if run.status == "completed"]
        samples = [run.summary for run in (done or fanout.runs)[: outcomes.DELEGATED_SAMPLES]]
        summary = outcomes.delegated_summary(fanout.status, len(done), len(fanout.runs), samples)
        if fanout.runs and (not done or fanout.verdict == "failed"):
            self.run.fail(summary)
        else:
            self.run.complete(str(self.run.output), summary)

    def _raised(self, error: BaseException) -> None:
        run = self.run
        if isinstance(error, Parked):
            self._park(error)
        elif isinstance(error, Retry):
            run.deferrals.append(error)
            if len(run.deferrals) > MAX_DEFERRALS:
                run.fail(f"gave up after {MAX_DEFERRALS} deferrals")
            else:
                self._back_off(error.after)
        else:
            self._note("error", outcomes.traceback_of(error))
            run.exceptions.append(error)
            if isinstance(error, Fail) or len(run.exceptions) > run.capability.retries:
                run.fail(outcomes.cause_of(error))
            else:
                self._back_off(min(2 ** (len(run.exceptions) - 1), LONGEST_BACKOFF_SECONDS))

    def _park(self, parked: Parked) -> None:
        joined = self.store.fanout(parked.awaited) if parked.awaited else None
        waits = [each for each in self.run.mailbox.waits.values() if each.key in parked.waits]
        if not waits or (joined and not joined.unfinished):
            self._again(after=joined)
            return
        due_at = min((each.due_at for each in waits if each.due_at), default=None)
        is_asleep = all(each.entry.is_sleep for each in waits)
        self.run.park("sleeping" if is_asleep else "awaiting_signal", due_at)
        self.run.waits_for = joined

    def _back_off(self, seconds: float) -> None:
        self.run.park("backoff", self.store.clock.after(seconds)) if seconds else self._again()

    def _lost(self) -> None:
        run = self.run
        self._note("error", ending("the harness lost it"))
        run.losses += 1
        spent = run.losses >= run.capability.max_attempts
        error = f"lease expired after {run.losses} attempts: the harness lost it"
        run.fail(error) if spent else self._again()

    def _again(self, after: Fanout | None = None) -> None:
        if after and after.unfinished:
            self.run.park("awaiting_children")
            self.run.waits_for = after
        else:
            self.run.enqueue()
