"""The store of a remote worker's process. Lanes, limits and packing stay on the server."""

import asyncio
import logging
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from functools import partial, update_wrapper
from typing import Any, TypeVar

from fanout_apps.engine.connection import RECONNECT_SECONDS, Outage
from fanout_apps.engine.journal import Answer, Cancellable, Journal, Waiter
from fanout_apps.engine.log_shipper import LogShipper
from fanout_apps.engine.remote.poller import LongPoller
from fanout_apps.engine.remote.server import PATIENCE_SECONDS, Server
from fanout_apps.engine.scheduler.picker import Taker
from fanout_apps.engine.store import WRITERS, process_name, size_of, unheard_of
from fanout_apps.fanouts.cache.lookups import Keyed
from fanout_apps.fanouts.transitions.claim import Claimant
from fanout_apps.fanouts.transitions.journal import AttemptKey
from fanout_apps.fanouts.transitions.leases import HeldOrStopping
from fanout_apps.fanouts.transitions.settle import Outcome, Parking
from fanout_apps.tenants.callers import Caller
from fanout_platform.client import wire
from fanout_platform.contracts import workers
from fanout_platform.contracts.base import Operation, R, Request
from fanout_platform.contracts.journal import (
    CARRIERS,
    REPEATED,
    REPLY_FULL,
    Json,
    attempt_id,
    parse_attempt_id,
)
from fanout_platform.data import payloads
from fanout_platform.errors import FanoutError, Unavailable
from fanout_platform.sdk.capabilities import Capability
from fanout_platform.sdk.entries import Entry

logger = logging.getLogger(__name__)

T = TypeVar("T")
Item = tuple[AttemptKey, Entry[Any], Caller | None]

THREADS = 8  # for a claim, a settle, and answers to lookups


class HttpStore:
    """Requests go from threads, so that code which blocks the loop makes none of them time out."""

    is_remote = True

    def __init__(self, server: Server, claimant: Claimant) -> None:
        self.server, self.claimant = server, claimant
        self.journal = Journal(None)
        self.logs = LogShipper(self.append)
        self.last_held: dict[int, int] = {}  # each run's attempt
        self._threads = ThreadPoolExecutor(THREADS, "store")
        # As on the server, each kind of entry has its own queue.
        self._senders = {
            writer: update_wrapper(partial(self._send_entries), writer)
            for writer in WRITERS.values()
        }
        self._is_cut_off = False

    def register(
        self, declared: Collection[Capability], since: datetime, slots: int
    ) -> dict[int, Capability]:
        if not declared:
            cause = "A worker with --url has no built-in capabilities. Give it --capabilities."
            raise FanoutError("invalid_capabilities", cause)
        fields = workers.Declaration.model_fields
        body = {
            "workerId": str(self.claimant.worker),
            "name": process_name(),
            "slots": slots,
            "since": since.isoformat(),
            "isolated": self.claimant.isolated,
            "capabilities": [
                {field.alias: getattr(each, name) for name, field in fields.items()}
                for each in declared
            ],
        }
        for name in self._register(payloads.dumps(body), len(declared)):
            logger.warning(
                "The installation now has %s, and gets its new runs. Rename yours.", name
            )
        return dict(enumerate(declared))

    def _register(self, body: str, capabilities: int) -> list[str]:
        """It outlasts a web process's restart, and gives the names that are hidden."""
        # The server stores each declaration in turn, under a lock for which others may be waiting.
        seconds = PATIENCE_SECONDS + capabilities
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            try:
                return list(self.server.call(workers.REGISTER, None, body, seconds)["hidden"])
            except FanoutError as refusal:
                if refusal.code == REPEATED:
                    return []
                if not isinstance(refusal, Unavailable) or time.monotonic() > deadline:
                    raise
            time.sleep(RECONNECT_SECONDS)

    async def connect(self) -> None:
        """Connections are opened as they are needed."""

    def source(self, taker: Taker, capabilities: dict[int, Capability]) -> LongPoller:
        by_name = {each.name: key for key, each in capabilities.items()}
        self._poller = LongPoller(self.server, self.claimant.worker, self.ask, taker, by_name)
        return self._poller

    async def held(self) -> list[HeldOrStopping]:
        held = [
            HeldOrStopping(*parse_attempt_id(each["attemptId"]), each["stopping"])
            for each in await self._poller.held()
        ]
        self.last_held = {each.id: each.attempts for each in held}
        return held

    async def note_stopped(self, keys: Iterable[int]) -> None:
        await self._tell(
            [{"attemptId": attempt_id(run, self.last_held[run]), "kind": "stopped"} for run in keys]
        )

    async def resolve_lookups(self, answers: list[Keyed]) -> None:
        await self._tell(
            [
                {
                    "attemptId": attempt_id(run, n),
                    "kind": "keyed",
                    "digest": digest,
                    "seconds": seconds,
                }
                for run, digest, seconds, n in answers
            ]
        )

    async def _tell(self, outcomes: list[Json]) -> None:
        """A refusal means that it no longer matters."""
        for start in range(0, len(outcomes), workers.MOST_IN_MESSAGE):
            body = payloads.dumps({"outcomes": outcomes[start : start + workers.MOST_IN_MESSAGE]})
            await self.ask(self.server.send_batch, workers.SETTLE, self.claimant.worker, body, 1)

    async def give_back(self, attempts: Iterable[tuple[int, int]]) -> None:
        await self.settle(unheard_of(attempts))

    async def settle(self, outcomes: Sequence[Outcome]) -> None:
        # The cache has already settled an attempt that parks on nothing.
        if real := [o for o in outcomes if not isinstance(o, Parking) or o.awaited or o.waits]:
            await self._poller.settle(real)

    async def ask(self, function: Callable[..., T], *arguments: Any) -> T:
        try:
            reply = await asyncio.wrap_future(self._threads.submit(function, *arguments))
        except Unavailable as outage:
            if not self._is_cut_off:
                logger.warning("Lost the server, and will keep trying. %s", outage.detail)
            self._is_cut_off = True
            await asyncio.sleep(RECONNECT_SECONDS)
            raise Outage from outage
        self._is_cut_off = False
        return reply

    def read(self, caller: Caller, operation: Operation[R], request: Request) -> R:
        return self.server.read(operation, request)

    def append(
        self,
        attempt: Cancellable,
        key: AttemptKey,
        entry: Entry[Any],
        caller: Caller | None,
        future: Answer | None,
    ) -> None:
        waiter = Waiter(attempt, (key, entry, caller), future, size_of(entry))
        self.journal.add(self._senders[WRITERS[type(entry)]], waiter)

    def _send_entries(self, items: list[Item]) -> list[Any]:
        sent: list[Json] = []
        for key, entry, caller in items:
            fields = CARRIERS[type(entry)].fields_of(entry) | {"attemptId": attempt_id(*key)}
            sent.append(fields | {"traceparent": caller.traceparent} if caller else fields)
        try:
            body = payloads.dumps({"entries": sent})
        except (TypeError, ValueError, RecursionError):
            wire.name_the_unfit(sent[0].get("request", {}))  # a batch is halved until it is alone
            raise
        reply = self.server.send_batch(workers.JOURNAL, self.claimant.worker, body, len(sent))
        results = [_result(i[1], each) for i, each in zip(items, reply["answers"], strict=True)]
        if left := [n for n, each in enumerate(results) if getattr(each, "code", 0) == REPLY_FULL]:
            for n, result in zip(left, self._send_entries([items[n] for n in left]), strict=True):
                results[n] = result
        return results


def _result(entry: Entry[Any], answer: Json | FanoutError) -> Any:
    if isinstance(answer, FanoutError):
        return False if answer.code == REPEATED else answer
    return CARRIERS[type(entry)].result(answer)
