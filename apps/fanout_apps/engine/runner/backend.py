"""What stands behind `Context` in a worker."""

import asyncio
import time
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast

from fanout_apps.engine.handoffs import Handoff
from fanout_apps.engine.journal import Answer, BatchFunction, Waiter
from fanout_apps.engine.runner.attempt import Attempt
from fanout_apps.fanouts import ids
from fanout_apps.fanouts.operations import as_tenant
from fanout_apps.fanouts.transitions import approvals, nesting
from fanout_apps.fanouts.transitions.journal import AttemptKey, by_name, revoked
from fanout_apps.tenants.callers import Caller
from fanout_platform.contracts.base import Operation, R, Request, Role
from fanout_platform.errors import FanoutError
from fanout_platform.observability.tracing import current_traceparent
from fanout_platform.sdk.context import Context, refuse_on_event_loop
from fanout_platform.sdk.entries import Dispatch, Entry, LoadSteps, Pause, Progress
from fanout_platform.sdk.outcomes import Fail, Parked

T = TypeVar("T")

MOST_UNAWAITED = 32


class FencedBackend:
    def __init__(self, attempt: Attempt) -> None:
        self.attempt, self.key = attempt, AttemptKey(attempt.run, attempt.number)
        self._store, self._reports = attempt.store, 0

    @property
    def caller(self) -> Caller:
        lane = self.attempt.lane
        traceparent = current_traceparent() if self.attempt.span else lane.traceparent
        return Caller(lane.tenant_id, self.attempt.run_id, Role.DISPATCHER, traceparent)

    @property
    def cancelled(self) -> bool:
        return self.attempt.cancelled

    @property
    def interruption(self) -> Parked | Fail | None:
        return self.attempt.interruption

    @interruption.setter
    def interruption(self, verdict: Parked | Fail | None) -> None:
        self.attempt.interruption = verdict

    def append(self, entry: Entry[T]) -> T:
        refuse_on_event_loop()
        if isinstance(entry, Pause):
            time.sleep(entry.seconds)
            return cast(T, not self.cancelled)
        if (stored := self._came_with_claim(entry)) is not None:
            return cast(T, stored)
        future = Handoff() if self._is_awaited(entry) else None
        self._send(entry, future)
        return cast(T, future.result() if future else None)

    async def aappend(self, entry: Entry[T]) -> T:
        if isinstance(entry, Pause):
            return cast(T, await asyncio.sleep(entry.seconds, not self.cancelled))
        if (stored := self._came_with_claim(entry)) is not None:
            return cast(T, stored)
        future = asyncio.get_running_loop().create_future() if self._is_awaited(entry) else None
        self._send(entry, future)
        return cast(T, await future if future else None)

    def _came_with_claim(self, entry: Entry[Any]) -> dict[str, str] | None:
        journal = self.attempt.lane.journal
        if journal is not None and isinstance(entry, LoadSteps) and entry.name is None:
            return by_name(journal)
        return None

    def _is_awaited(self, entry: Entry[Any]) -> bool:
        """Progress is waited for only now and then, which keeps a flood of it from piling up."""
        if not isinstance(entry, Progress):
            return True
        self._reports += 1
        return self._reports % MOST_UNAWAITED == 0

    def _send(self, entry: Entry[Any], future: Answer | None) -> None:
        if self.cancelled:
            raise revoked()
        caller = self.caller if isinstance(entry, Dispatch) else None
        self._store.append(self.attempt, self.key, entry, caller, future)

    def read(self, operation: Operation[R], request: Request) -> R:
        refuse_on_event_loop()
        store = self._store
        reply = store.journal.call(self.attempt, store.read, self.caller, operation, request)
        return cast(R, reply)

    def dispatched(self, fanout_id: str) -> bool:
        return self.call(nesting.is_own, self.key, fanout_id)

    def check_approved(self) -> None:
        self.call(approvals.check_approved, self.key)

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        """Call a function that is safe to repeat, in the run's tenant."""
        refuse_on_event_loop()
        self._need_database()
        in_tenant = partial(as_tenant, self.caller, function)
        return self._store.journal.call(self.attempt, in_tenant, *arguments)

    async def in_thread(self, function: Callable[..., T], *arguments: Any) -> T:
        return await asyncio.wrap_future(self._store.journal.submit(function, *arguments))

    async def in_batch(self, function: BatchFunction, item: Any, size: int = 0) -> Any:
        """Have a function that is safe to repeat called with this item, and those of other runs."""
        self._need_database()
        future = asyncio.get_running_loop().create_future()
        self._store.journal.add(function, Waiter(self.attempt, item, future, size))
        return await future

    def _need_database(self) -> None:
        if self._store.is_remote:
            raise FanoutError(
                "needs_database", "This needs the database, so a worker with --url cannot run it."
            )


def context_of(attempt: Attempt, scope: str = "") -> Context:
    return Context(
        FencedBackend(attempt),
        run_id=attempt.run_id,
        fanout_id=ids.fanout_id(attempt.lane.uuid),
        tenant=attempt.lane.tenant,
        attempt=attempt.number,
        depth=attempt.lane.depth,
        scope=scope,
    )
