"""A remote worker's claims: picking its runs, waiting for some, and writing them out."""

import asyncio
import time
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from fanout_apps.engine.scheduler.picker import POLL_SECONDS, Picker
from fanout_apps.engine.store import PostgresStore
from fanout_apps.fanouts import ids
from fanout_apps.fanouts.cache.lookups import LOOKUP, Lookups
from fanout_apps.fanouts.transitions import approvals, delegation, remote
from fanout_apps.fanouts.transitions.claim import Claimed
from fanout_apps.fanouts.transitions.journal import AttemptKey
from fanout_apps.fanouts.transitions.remote import RemoteWorker
from fanout_apps.fanouts.transitions.settle import Outcome, Parking
from fanout_platform.contracts.journal import attempt_id
from fanout_platform.contracts.limits import LARGEST_CLAIM
from fanout_platform.contracts.workers import Wanted
from fanout_platform.data import payloads
from fanout_platform.errors import Conflict
from fanout_platform.sdk.outcomes import Parked

REPLY_CHARS = 16 * payloads.MB  # a reply aims below this: a claim's, by the inputs of the last


@dataclass
class Cutoff:
    """It tells a request that its client has gone, or that the server is stopping."""

    cancelled: bool = False
    wake: asyncio.Event | None = None

    def cut(self) -> None:
        self.cancelled = True
        if self.wake:
            self.wake.set()


class WantedLookups:
    """The `Looker` of a session's picker."""

    def __init__(self, capabilities: list[int]) -> None:
        self.capabilities = capabilities
        self.wanted: dict[int, int] = {}
        self.taken: list[Lookups] = []

    def wants(self, capability: int) -> int:
        return self.wanted.get(capability, 0)

    def start(self, capability: int, rows: list[Lookups]) -> None:
        self.taken += rows


class Session:
    """What one web process knows of where a worker's work is. It is its picker's `Taker`."""

    accepting = True

    def __init__(self, worker: RemoteWorker, store: PostgresStore) -> None:
        self.worker, self.store, self.isolated = worker, store, worker.isolated
        self.wake = asyncio.Event()
        self.running: Counter[int] = Counter()  # one tenant has nobody to share with
        self.names = dict(zip(worker.capability_ids, worker.names, strict=True))
        limit_keys = zip(worker.capability_ids, map(str, worker.throttle_ids), strict=True)
        self.lookups = WantedLookups(worker.cached_ids)
        self.picker = Picker(store, self, dict(limit_keys), self.lookups)
        self.free, self.used, self._poll_at = 0, time.monotonic(), 0.0
        self._fitting = REPLY_CHARS // payloads.MAX_INPUT_BYTES
        self._turn = asyncio.Lock()
        self._most: dict[str, int] = {}
        self._taken: list[Claimed] = []
        # Only while priorities are in use: the lanes of its latest runs, and those that have ended.
        self._lanes: dict[int, Claimed] = {}
        self._released: list[tuple[int, Claimed]] = []

    @property
    def is_claiming(self) -> bool:
        return self._turn.locked()

    async def claim(
        self, request: Wanted, cutoff: Cutoff, number: int, deadline: float
    ) -> tuple[list[Claimed], list[Lookups]]:
        """Gives nothing at the deadline, or once a later claim has taken its place."""
        is_current = remote.may_go_on_claiming(self.worker.id, number)
        cutoff.wake = self.wake
        self.wake.set()  # for an earlier claim that still waits
        async with self._turn:
            self.free = min(request.slots, self.worker.slots, self._fitting)
            self._most, self._taken, self.lookups.taken = request.most, [], []
            self.lookups.wanted = {
                key: min(request.lookups.get(self.names[key], 0), LARGEST_CLAIM, self._fitting)
                for key in self.lookups.capabilities
            }
            self.wake.clear()
            while not (cutoff.cancelled or await self._pick()) and time.monotonic() < deadline:
                with suppress(TimeoutError):
                    async with asyncio.timeout(min(deadline, self._poll_at) - time.monotonic()):
                        await self.wake.wait()
                self.wake.clear()
                if not await self.store.run(is_current):
                    break
            taken, self._taken, self.used = self._taken, [], time.monotonic()
            lookups, self.lookups.taken = self.lookups.taken, []
        if inputs := [*(row.inputs for row in taken), *(row.inputs for row in lookups)]:
            longest = max(max(map(len, each)) for each in inputs)
            self._fitting = max(REPLY_CHARS // longest, 1)
        return taken, lookups

    async def _pick(self) -> bool:
        if time.monotonic() >= self._poll_at:
            await self.picker.poll()
            self._poll_at = time.monotonic() + POLL_SECONDS
        while await self.picker.claim() and not (self._taken or self.lookups.taken):
            pass
        return bool(self._taken or self.lookups.taken)

    def release(self, runs: list[int]) -> None:
        self._released += [(run, self._lanes.pop(run)) for run in runs if run in self._lanes]
        limited = self.picker.limited
        if limited.full_tenants or limited.full_capabilities:
            self.wake.set()
        limited.forget_what_was_full()

    def wants(self, capability: int) -> bool:
        return self.most(capability) > 0

    def most(self, capability: int) -> int:
        return self._most.get(self.names[capability], self.free)

    def is_quick(self, capability: int) -> bool:
        return False  # the protocol does not say

    def start(self, row: Claimed) -> None:
        self._taken.append(row)
        if self.picker.lanes.priorities:
            self._lanes |= dict.fromkeys(row.keys, row._replace(inputs=[]))
            # The oldest may have been settled through another web process.
            for run in list(islice(self._lanes, max(len(self._lanes) - self.worker.slots, 0))):
                del self._lanes[run]

    def running_roots(self) -> Iterable[int]:
        return (row.root_id for _, row in (*self._lanes.items(), *self._released))

    def take_released(self) -> list[tuple[int, Claimed]]:
        released, self._released = self._released, []
        return released


def needs_vetting(worker: RemoteWorker, rows: list[Claimed]) -> bool:
    return any(row.capability_id in worker.gated_ids or any(row.delegated_to) for row in rows)


def vet(worker: RemoteWorker, rows: list[Claimed]) -> dict[int, Outcome | None]:
    """The runs whose code must not start, each with its outcome unless it has been fenced."""
    withheld: dict[int, Outcome | None] = {}
    for row in rows:
        for run, number, delegated_to in zip(row.keys, row.attempts, row.delegated_to, strict=True):
            try:
                if delegated_to:
                    withheld[run] = delegation.resolve(AttemptKey(run, number), delegated_to)
                elif row.capability_id in worker.gated_ids:
                    approvals.check_approved(AttemptKey(run, number))
            except Parked as parked:
                withheld[run] = Parking(run, number, ids.parse_uuid("apr", parked.awaited))
            except Conflict:
                withheld[run] = None
    return withheld


def as_json(rows: list[Claimed], names: dict[int, str], withheld: Collection[int]) -> Iterator[str]:
    """Each as a `ClaimedAttempt`. Inputs go out as they are stored, with no parsing."""
    for row in rows:
        shared = {
            "fanoutId": ids.fanout_id(row.uuid),
            "capabilityName": names[row.capability_id],
            "tenant": row.tenant,
            "depth": row.depth,
            "traceparent": row.traceparent,
        }
        rest = payloads.dumps(shared).removeprefix("{")
        columns = row.keys, row.attempts, row.secrets, row.inputs
        for run, number, secret, text in sorted(zip(*columns, strict=True)):
            if run not in withheld:
                yield (
                    f'{{"attemptId":"{attempt_id(run, number)}","attempt":{number},'
                    f'"runId":"{ids.run_id(run, secret)}","input":{text},{rest}'
                )


def lookups_as_json(rows: list[Lookups], names: dict[int, str]) -> Iterator[str]:
    for row in rows:
        name = payloads.dumps(names[row.capability_id])
        for run, text in zip(row.keys, row.inputs, strict=True):
            about = attempt_id(run, LOOKUP)
            yield f'{{"attemptId":"{about}","capabilityName":{name},"input":{text}}}'
