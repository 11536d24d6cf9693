"""Where a web process does remote workers' database work: an event loop on a thread of its own.

It starts with the first worker's request. It uses a worker's own store and picker, so a remote
claim or settle is the very one that a worker with the database would make. Its connections are
apart from the API's, and it works under WSGI too.
"""

import asyncio
import os
import threading
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from functools import cache
from typing import Any, TypeVar
from uuid import UUID
from weakref import WeakValueDictionary

import uvloop

from fanout_apps.api.workers.claims import Cutoff, Session
from fanout_apps.engine import housekeeping
from fanout_apps.engine.connection import Connection, Connections, Outage
from fanout_apps.engine.store import PostgresStore, hint_in
from fanout_apps.fanouts.operations import as_tenant
from fanout_apps.fanouts.statements import PRIORITY_CHANNEL, WORK_CHANNEL
from fanout_apps.fanouts.transitions import remote
from fanout_apps.fanouts.transitions.claim import Claimant
from fanout_apps.fanouts.transitions.remote import ROOM_CHANNEL, RemoteWorker
from fanout_apps.tenants.callers import Caller
from fanout_platform.db import routing
from fanout_platform.errors import Unavailable

T = TypeVar("T")

CONNECTIONS = 3  # for claims, and as many for settles
REMEMBERED_SECONDS = 2

_starting = threading.Lock()


class Desk:
    def __init__(self) -> None:
        self.store = PostgresStore(Claimant(UUID(int=0), False), connections=CONNECTIONS)
        self.renewals = Connections(routing.alias(), 1)  # so that no claim or settle holds them up
        self._workers: dict[tuple[str, str], RemoteWorker] = {}
        self._sessions: dict[int, dict[UUID, Session]] = {}  # by tenant
        self._turns = WeakValueDictionary[int, asyncio.Lock]()
        self._loop = uvloop.new_event_loop()
        self._tasks = [self._loop.create_task(each) for each in (self._listen(), self._forget())]
        threading.Thread(target=self._loop.run_forever, name="workers", daemon=True).start()
        housekeeping.start_in_web()  # under any other server than `fanout serve`, nothing has yet

    def begin(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        """Any thread may call this. Never cancel the future, since its connections are shared."""

        async def run() -> T:
            try:
                return await work
            except Outage as outage:
                cause = f"PostgreSQL: {outage.__cause__}"
                raise Unavailable("database_unavailable", cause) from None

        return asyncio.run_coroutine_threadsafe(run(), self._loop)

    def cut(self, cutoff: Cutoff) -> None:
        """Any thread may call this."""
        self._loop.call_soon_threadsafe(cutoff.cut)

    async def in_thread(self, caller: Caller, function: Callable[..., T], *arguments: Any) -> T:
        call: Future[T] = self.store.journal.submit(as_tenant, caller, function, *arguments)
        return await asyncio.wrap_future(call)

    def turn_of(self, tenant: int) -> asyncio.Lock:
        """Work that would wait for a tenant's lock waits here, where it holds no thread."""
        return self._turns.setdefault(tenant, asyncio.Lock())

    async def worker(self, caller: Caller, worker_id: str) -> RemoteWorker:
        """Only the key that registered a worker finds it."""
        if not (worker := self._workers.get((caller.actor, worker_id))):
            if not (found := await self.store.run(remote.find(UUID(worker_id), caller.actor))):
                raise remote.unknown_worker()
            worker = self._workers[caller.actor, worker_id] = found[0]
        return worker

    def store_of(self, worker: RemoteWorker) -> PostgresStore:
        return self.store.on_behalf_of(Claimant(worker.id, worker.isolated), worker.tenant_id)

    def session(self, worker: RemoteWorker) -> Session:
        sessions = self._sessions.setdefault(worker.tenant_id, {})
        if worker.id not in sessions:
            sessions[worker.id] = Session(worker, self.store_of(worker))
        return sessions[worker.id]

    async def release(self, worker: RemoteWorker, runs: list[int]) -> None:
        """These have left their slots, so a claim that a limit holds back may go on."""
        if session := self._sessions.get(worker.tenant_id, {}).get(worker.id):
            session.release(runs)
        if worker.is_limited and not (session and session.is_claiming):
            await self.store.run(remote.announce_room(worker))  # for another web process

    async def _listen(self) -> None:
        channels = PRIORITY_CHANNEL, WORK_CHANNEL, ROOM_CHANNEL
        async for notice in Connection(routing.alias()).listen(*channels):
            tenant, *fields = notice.split()
            sessions = self._sessions.get(int(tenant), {})
            if len(fields) > 1:
                for session in sessions.values():
                    session.picker.hear(*hint_in(notice))
            elif with_room := sessions.get(UUID(fields[0])):
                with_room.release([])

    async def _forget(self) -> None:
        """A session gathers hints, so it lasts only while its worker claims from this process."""
        while True:
            await asyncio.sleep(REMEMBERED_SECONDS)
            self._workers.clear()
            since = time.monotonic() - REMEMBERED_SECONDS
            kept = {
                tenant: {key: s for key, s in sessions.items() if s.is_claiming or s.used > since}
                for tenant, sessions in self._sessions.items()
            }
            self._sessions = {tenant: sessions for tenant, sessions in kept.items() if sessions}


_desk = cache(Desk)
os.register_at_fork(after_in_child=_desk.cache_clear)


def the_desk() -> Desk:
    with _starting:
        return _desk()
