"""The one interface through which a worker process reaches the database."""

import asyncio
import os
import socket
from collections import ChainMap
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from datetime import datetime
from types import SimpleNamespace
from typing import Any, Protocol, Self, TypeVar, cast

import psycopg

from fanout_apps.engine.apps import APPS_WRITERS
from fanout_apps.engine.connection import Connection, Connections, Outage
from fanout_apps.engine.journal import Answer, BatchFunction, Cancellable, Journal, Waiter
from fanout_apps.engine.log_shipper import LogShipper
from fanout_apps.engine.scheduler.picker import Picker, Taker
from fanout_apps.fanouts import traffic
from fanout_apps.fanouts.cache import lookups, outputs
from fanout_apps.fanouts.catalog import cache_editions, publish
from fanout_apps.fanouts.models import Worker
from fanout_apps.fanouts.operations import invoke
from fanout_apps.fanouts.statements import PRIORITY_CHANNEL, WORK_CHANNEL
from fanout_apps.fanouts.transitions import (
    claim,
    control,
    handover,
    journal,
    leases,
    nesting,
    settle,
    waits,
)
from fanout_apps.fanouts.transitions.claim import (
    Claimant,
    Claimed,
    Hint,
    Lane,
    LimitedClaim,
    Offer,
    UnderLimits,
)
from fanout_apps.fanouts.transitions.journal import AttemptKey
from fanout_apps.fanouts.transitions.settle import (
    Completion,
    Kind,
    Outcome,
    Parking,
    Setback,
    Settled,
)
from fanout_apps.tenants.callers import Caller
from fanout_platform.contracts.base import Operation, R, Request
from fanout_platform.db import routing
from fanout_platform.db.connections import borrowed_connection, keep_own_connection, use_database
from fanout_platform.db.statements import Query, Row
from fanout_platform.errors import Unavailable
from fanout_platform.sdk.capabilities import Capability
from fanout_platform.sdk.entries import (
    BudgetLeft,
    CheckCache,
    Dispatch,
    Entry,
    Join,
    LoadSteps,
    OfferOutput,
    Printed,
    Progress,
    Refuse,
    SaveStep,
    Spend,
    Wait,
    Withdraw,
)

Ending = TypeVar("Ending", Settled, handover.HandedOver)

ENGINE_WRITERS: dict[type, BatchFunction] = {
    Progress: journal.append,
    SaveStep: journal.append,
    Spend: journal.append,
    BudgetLeft: journal.budgets_left,
    Printed: journal.append_logs,
    LoadSteps: journal.load_steps,
    Dispatch: nesting.dispatch_all,
    Join: nesting.join_all,
    Wait: waits.wait_or_withdraw,
    Withdraw: waits.wait_or_withdraw,
    Refuse: waits.refuse_all,
    CheckCache: lookups.check_all,
    OfferOutput: outputs.offer_all,
}
WRITERS = ChainMap(ENGINE_WRITERS, APPS_WRITERS)


class Source(Protocol):
    """Where a process's runs come from."""

    @property
    def knows_of_work(self) -> bool: ...

    async def listen(self) -> None:
        """Hear of new work, for ever."""

    async def poll(self) -> None:
        """Look for work that was not heard of."""

    async def claim(self) -> bool:
        """Start some runs. Gives whether to try again at once."""

    async def hand_over(
        self, completions: Sequence[Completion], lane: Claimed, vacate: Callable[[], None], /
    ) -> bool:
        """Store these together with a claim for their places, or give False and leave them.

        `lane` is the first one's. `vacate` frees their slots, just before the successors start.
        """

    def may_claim_ahead(self, outcomes: int, /) -> bool:
        """Whether to claim for the slots of this many outcomes while they are being stored."""

    def on_room(self) -> None:
        """A slot has come free."""


class Store(Protocol):
    """Its async calls raise `Outage` while the database or the server is away."""

    # A remote store's server asks for approvals and follows delegations before it hands out a run
    # or takes its output. Such a worker has no database, and so none of the built-in capabilities.
    is_remote: bool
    journal: Journal  # for reads, and for the built-in capabilities that use the database itself
    logs: LogShipper

    def register(
        self, declared: Collection[Capability], since: datetime, slots: int
    ) -> dict[int, Capability]:
        """Publish the worker and its capabilities, and give these by their ids."""

    async def connect(self) -> None:
        """Wait for all that settling needs, so that the worker claims nothing it cannot finish."""

    def source(self, taker: Taker, capabilities: dict[int, Capability]) -> Source: ...
    async def held(self) -> list[leases.HeldOrStopping]: ...
    async def note_stopped(self, keys: Iterable[int]) -> None: ...

    async def give_back(self, attempts: Iterable[tuple[int, int]]) -> None:
        """Undo claims whose reply never came."""

    def append(
        self,
        attempt: Cancellable,
        key: AttemptKey,
        entry: Entry[Any],
        caller: Caller | None,
        future: Answer | None,
    ) -> None:
        """Queue an entry, from any thread. The future, if there is one, gets its answer."""

    def read(self, caller: Caller, operation: Operation[R], request: Request) -> R:
        """Call this on one of the journal's threads."""

    async def resolve_lookups(self, answers: list[lookups.Keyed]) -> None:
        """Give the keys of the runs that the source handed to the taker's `lookups`."""

    async def settle(self, outcomes: Sequence[Outcome]) -> None:
        """Store outcomes of one type, given in key order."""


class PostgresStore:
    """Claims and settles have connections of their own, so that neither waits for the other."""

    is_remote = False

    def __init__(self, claimant: Claimant, alias: str | None = None, connections: int = 1) -> None:
        alias = alias or routing.alias()
        self._claimant, self._alias = claimant, alias
        self._tenant: int | None = None
        self._claims = Connections(alias, connections)
        self._settles = Connections(alias, connections)
        self.journal = Journal(alias)
        self.logs = LogShipper(self.append)
        self._limits = ThreadPoolExecutor(1, "limits", self._prepare_thread)

    def on_behalf_of(self, claimant: Claimant, tenant: int) -> Self:
        """A store for one tenant's worker, which shares this one's connections."""
        store = copy(self)
        store._claimant, store._tenant = claimant, tenant
        return store

    def _prepare_thread(self) -> None:
        use_database(self._alias)
        keep_own_connection()

    def register(
        self, declared: Collection[Capability], since: datetime, slots: int
    ) -> dict[int, Capability]:
        @borrowed_connection()
        def write() -> dict[int, Capability]:
            by_id = publish(declared, since)
            worker, name = self._claimant.worker, process_name()
            Worker.objects.create(
                id=worker,
                name=name,
                capability_ids=list(by_id),
                cache_editions=cache_editions(by_id),
                slots=slots,
            )
            return by_id

        with ThreadPoolExecutor(1, "register", use_database, (self._alias,)) as thread:
            return thread.submit(write).result()

    async def connect(self) -> None:
        await self._settles.open()
        await self._claims.open()

    async def run(self, query: Query[Row]) -> list[Row]:
        return await self._claims.run(query)

    def source(self, taker: Taker, capabilities: dict[int, Capability]) -> Picker:
        limit_keys = {key: each.limit_key for key, each in capabilities.items()}
        return Picker(self, taker, limit_keys, taker.lookups)

    async def hints(self) -> AsyncIterator[Hint]:
        async for notice in Connection(self._alias).listen(PRIORITY_CHANNEL, WORK_CHANNEL):
            yield hint_in(notice)

    async def open_lanes(self, capabilities: list[int]) -> list[Hint]:
        rows = await self._claims.run(claim.open_lanes(self._claimant, capabilities))
        return [_hint(*row) for row in rows]

    async def lanes_beside(self, runs: list[int], capabilities: list[int]) -> list[Hint]:
        rows = await self._claims.run(claim.lanes_beside(runs, capabilities))
        return [_hint(*row) for row in rows]

    async def under_limits(self) -> UnderLimits:
        return (await self._claims.run(claim.under_limits()))[0]

    async def claim(self, offers: list[Offer], slots: int) -> list[Claimed]:
        return await self._claims.run(claim.claim(self._claimant, offers, slots))

    async def claim_within_limits(self, offer: Offer) -> LimitedClaim:
        transaction = borrowed_connection()(claim.claim_within_limits)
        try:
            return await asyncio.wrap_future(
                self._limits.submit(transaction, self._claimant, offer)
            )
        except Unavailable as error:
            raise Outage from error

    async def hand_over(
        self, completions: Sequence[Completion], offer: Offer, served: list[int]
    ) -> Claimed | None:
        query = handover.hand_over(self._claimant, completions, offer, served)
        return (await self._end(query)).successors

    async def take_lookups(self, offers: list[Offer], slots: int) -> list[lookups.Lookups]:
        return await self._claims.run(lookups.take(self._claimant.worker, offers, slots))

    async def resolve_lookups(self, answers: list[lookups.Keyed]) -> None:
        done = asyncio.get_running_loop().create_future()
        item = self._claimant.worker, answers
        waiter = Waiter(SimpleNamespace(cancelled=False), item, done)
        self.journal.add(lookups.resolve_all, waiter, self._tenant)
        await done

    async def held(self) -> list[leases.HeldOrStopping]:
        return await self._claims.run(leases.held_or_stopping(self._claimant.worker))

    async def note_stopped(self, keys: Iterable[int]) -> None:
        await self._claims.run(leases.note_stopped(self._claimant.worker, keys))

    async def give_back(self, attempts: Iterable[tuple[int, int]]) -> None:
        await self._claims.run(settle.set_back(unheard_of(attempts)))

    def append(
        self,
        attempt: Cancellable,
        key: AttemptKey,
        entry: Entry[Any],
        caller: Caller | None,
        future: Answer | None,
    ) -> None:
        item = nesting.Nested(caller, key, cast(Dispatch, entry)) if caller else (key, entry)
        waiter = Waiter(attempt, item, future, size_of(entry))
        self.journal.add(WRITERS[type(entry)], waiter, self._tenant)

    def read(self, caller: Caller, operation: Operation[R], request: Request) -> R:
        reply = invoke(caller, operation, request)
        traffic.record_by_run(operation, request, reply)
        return cast(R, reply)

    async def settle(self, outcomes: Sequence[Outcome]) -> None:
        try:
            await self._write(outcomes)
        except psycopg.DataError as error:
            if len(outcomes) > 1:  # one bad row must not fail its batch
                for outcome in outcomes:
                    await self.settle([outcome])
            else:
                cause = f"The database refused its outcome ({error.sqlstate or 'bad data'})."
                await self._write([Setback(*outcomes[0][:2], Kind.INVALID, cause)])

    async def _write(self, outcomes: Sequence[Any]) -> None:
        if isinstance(outcomes[0], Completion):
            await self._end(settle.complete(outcomes))
        elif isinstance(outcomes[0], Parking):
            await self._settles.run(settle.park(outcomes))
        else:
            for setback in outcomes:
                if setback.hold:
                    await self._settles.run(settle.hold(setback))
            await self._end(settle.set_back(outcomes))

    async def _end(self, ending: Query[Ending]) -> Ending:
        [settled] = await self._settles.run(ending)
        if settled.decided:
            await self._settles.run(control.end_decided(settled.decided))
        return settled


def process_name() -> str:
    return f"{socket.gethostname()}:{os.getpid()}"


def size_of(entry: Entry[Any]) -> int:
    """What an entry adds to its batch, if that can be much."""
    if isinstance(entry, OfferOutput):
        return len(entry.output)
    if isinstance(entry, SaveStep):
        return len(entry.value)
    return entry.size if isinstance(entry, Printed) else 0


def unheard_of(attempts: Iterable[tuple[int, int]]) -> list[Setback]:
    cause = "the reply to its claim was lost"
    return [Setback(*key, Kind.UNSTARTED, cause) for key in sorted(attempts)]


def hint_in(notice: str) -> Hint:
    return _hint(*map(int, notice.split()))


def _hint(
    tenant: int, fanout: int, capability: int, root: int, position: int, priority: int = 0
) -> Hint:
    return Lane(tenant, fanout, capability, root), position, priority
