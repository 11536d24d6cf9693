"""Where a remote worker's process gets its runs: from long polls, and with its settles."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any
from uuid import UUID

from fanout_apps.engine.heartbeat import TICK_SECONDS
from fanout_apps.engine.remote.server import PATIENCE_SECONDS, Server
from fanout_apps.engine.scheduler.picker import POLL_SECONDS, Taker
from fanout_apps.fanouts import ids
from fanout_apps.fanouts.cache.lookups import Lookups
from fanout_apps.fanouts.transitions.claim import Claimed
from fanout_apps.fanouts.transitions.settle import Outcome, Setback
from fanout_platform.contracts import workers
from fanout_platform.contracts.journal import Json, parse_attempt_id
from fanout_platform.data import payloads

IDLE_SECONDS = 20  # the long poll of a process that holds nothing
ONLY_TENANT = 1  # it stands for the tenant's key, which the worker is not told


class LongPoller:
    """The server listens and polls for the process, for as long as one of its claims waits.

    A request costs the server far more than a run does. So under load, each settle claims for the
    slots that it frees, and no other claim is made meanwhile.
    """

    knows_of_work = False

    def __init__(
        self,
        server: Server,
        worker: UUID,
        ask: Callable[..., Awaitable[Any]],
        taker: Taker,
        capabilities: dict[str, int],
    ) -> None:
        self._server, self._worker, self._ask = server, worker, ask
        self._taker, self._capabilities = taker, capabilities
        self._claims, self._is_idle = 0, False
        self._turn = asyncio.Lock()  # held while attempts may be on their way here
        self._unstarted: Json | None = None  # what the last settle claimed

    async def listen(self) -> None:
        await asyncio.Future()

    async def poll(self) -> None:
        """The server does."""

    async def hand_over(self, *_: object) -> bool:
        """Any settle may claim, as below."""
        return False

    def may_claim_ahead(self, _: int) -> bool:
        """The server does."""
        return False

    def on_room(self) -> None:
        self._taker.wake.set()

    async def held(self) -> list[Json]:
        """All but those that it is about to start."""
        async with self._turn:
            held = (await self._ask(self._server.call, workers.HELD, self._worker))["attempts"]
        self._is_idle = not (held or self._taker.isolated)
        coming = self._unstarted["attempts"] if self._unstarted and self._taker.accepting else ()
        passed_over = {each["attemptId"] for each in coming}
        return [each for each in held if each["attemptId"] not in passed_over]

    async def settle(self, outcomes: Sequence[Outcome]) -> None:
        # The code of an attempt that is set back may still have its slot.
        is_busy = self._turn.locked() or self._unstarted or isinstance(outcomes[0], Setback)
        if is_busy or not self._taker.accepting:
            await self._ask(self._server.settle, self._worker, outcomes)
            return
        async with self._turn:
            wanted = self._wanted(self._taker.free + len(outcomes))
            self._unstarted = await self._ask(self._server.settle, self._worker, outcomes, wanted)

    async def claim(self) -> bool:
        """What is claimed and not started is given back later, as if it was never heard of."""
        self._taker.take_released()  # the server knows of them from their settles
        if self._turn.locked():  # that settle's end wakes the claim loop
            return False
        was_idle, self._is_idle = self._is_idle, False
        claimed, self._unstarted = self._unstarted, None
        if not (claimed and any(claimed.values())):
            async with self._turn:
                claimed = await self._long_poll(was_idle)
        if not (claimed and self._taker.accepting) or len(claimed["attempts"]) > self._taker.free:
            return False
        if has_started := self._start(**claimed):
            await asyncio.sleep(0.001)  # runs that end at once then claim with their settle
        return has_started

    async def _long_poll(self, is_idle: bool) -> Json | None:
        wanted = self._wanted(self._taker.free)
        if not (wanted["slots"] or any(wanted["lookups"].values())):
            return None
        # The claim loop must come back in time to hear of cancels, and when it can take more.
        wait = IDLE_SECONDS if is_idle else POLL_SECONDS
        if 0 in (wanted["slots"], *wanted["most"].values(), *wanted["lookups"].values()):
            wait = 0
        self._claims += 1
        body = payloads.dumps(wanted | {"number": self._claims, "waitSeconds": wait})
        arguments = workers.CLAIM, self._worker, body, wait + PATIENCE_SECONDS
        reply: asyncio.Future[Json] = asyncio.ensure_future(
            self._ask(self._server.call, *arguments)
        )
        while not reply.done() and (self._taker.accepting or not is_idle):
            await asyncio.wait([reply], timeout=TICK_SECONDS)
        return None if reply.cancel() else reply.result()

    def _wanted(self, slots: int) -> Json:
        taker, named = self._taker, self._capabilities.items()
        cached = taker.lookups.capabilities
        lookups = {name: taker.lookups.wants(key) for name, key in named if key in cached}
        counts = ((name, taker.most(key) if taker.wants(key) else 0) for name, key in named)
        return {"slots": slots, "most": {k: n for k, n in counts if n < slots}, "lookups": lookups}

    def _start(self, attempts: list[Json], lookups: list[Json], **_: object) -> bool:
        for _key, lane in groupby(attempts, itemgetter("fanoutId", "capabilityName")):
            self._taker.start(self._as_row(list(lane)))
        for name, group in groupby(lookups, itemgetter("capabilityName")):
            runs = {parse_attempt_id(e["attemptId"])[0]: payloads.dumps(e["input"]) for e in group}
            row = Lookups(0, self._capabilities[name], 0, list(runs), list(runs.values()))
            self._taker.lookups.start(row.capability_id, [row])
        return bool(attempts or lookups)

    def _as_row(self, lane: list[Json]) -> Claimed:
        first = lane[0]
        keys, secrets = zip(*(ids.parse_run_id(each["runId"]) or () for each in lane), strict=True)
        return Claimed(
            fanout_id=ids.fanout_key_of(keys[0]),
            capability_id=self._capabilities[first["capabilityName"]],
            last_position=0,
            keys=list(keys),
            secrets=list(secrets),
            attempts=[each["attempt"] for each in lane],
            delegated_to=[None] * len(lane),
            inputs=[payloads.dumps(each["input"]) for each in lane],
            tenant_id=ONLY_TENANT,
            root_id=0,
            uuid=UUID(first["fanoutId"].removeprefix("fan_")),
            depth=first["depth"],
            traceparent=first["traceparent"],
            tenant=first["tenant"],
            has_window=False,
            is_drained=False,
            journal=None,
        )
