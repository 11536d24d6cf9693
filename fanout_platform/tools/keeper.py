"""Keeping one MCP server at work for all the runs of a worker process.

A call that was sent and never answered may have had its effect, so as few as possible must be in
that state when a server fails. A call is therefore sent only once the server has answered a probe.
Calls then wait here, and not in the pipe of a server that is dead, stuck or busy.
"""

import asyncio
import time
from collections import Counter
from contextlib import AsyncExitStack
from contextvars import Context
from typing import Any

from mcp import types

from fanout_platform.errors import Unavailable
from fanout_platform.tools.session import CONNECT_SECONDS, Session, Target

PROBE_SECONDS = 5  # a server that has no call in hand and is silent for this long is stuck
LOOK_SECONDS = 0.1
LONGEST_PAUSE_SECONDS = 30  # between tries to start a server


class NotSent(Exception):
    """The call never left this process, and can be made in `after` seconds."""

    def __init__(self, cause: str, after: float, *, is_down: bool) -> None:
        super().__init__(cause)
        self.after, self.is_down = after, is_down


class Keeper:
    def __init__(self, target: Target, timeout: float) -> None:
        self.target, self.timeout = target, timeout
        self.longest_wait = timeout + PROBE_SECONDS + CONNECT_SECONDS  # until a call is sent
        self._session: Session | None = None
        self._calls: Counter[Session] = Counter()  # in flight, also on sessions that were retired
        self._turn = asyncio.Lock()
        self._failed_starts, self._start_at, self._why_down = 0, 0.0, ""

    async def call(
        self, tool: str, arguments: dict[str, Any], *, alone: bool = False
    ) -> types.CallToolResult:
        """Raises as `Session.call` does, or else `NotSent`.

        With `alone`, no other call is in flight, so a crash of the server loses only this one.
        """
        async with AsyncExitStack() as turn:
            try:
                async with asyncio.timeout(self.longest_wait):
                    await turn.enter_async_context(self._turn)
                    while alone and self._calls:
                        await asyncio.sleep(LOOK_SECONDS)
                    session = await self._ready()
            except TimeoutError:
                cause = f"The MCP server {self.target.name!r} is busy with other calls."
                raise NotSent(cause, 1, is_down=False) from None
            self._calls[session] += 1
            try:
                if not alone:
                    await turn.aclose()
                return await session.call(tool, arguments, self.timeout)
            except (Unavailable, asyncio.CancelledError):
                # Whatever holds up this call may hold up the next, even if probes get through.
                self._retire(session)
                raise
            finally:
                self._calls -= Counter([session])
                if session is not self._session:
                    self._retire(session)

    async def _ready(self) -> Session:
        if session := self._session:
            if await self._answers(session):
                return session
            self._retire(session)
        if (left := self._start_at - time.monotonic()) > 0:
            raise NotSent(self._why_down, left, is_down=True)
        # With no run's context, the server is not stopped with the run that happened to start it.
        session = Context().run(Session, self.target)
        try:
            await session.tools()  # the client needs their schemas for the headers of a call
        except Unavailable as error:
            session.close()
            pause = min(2**self._failed_starts, LONGEST_PAUSE_SECONDS)
            self._failed_starts += 1
            self._start_at, self._why_down = time.monotonic() + pause, error.detail
            raise NotSent(error.detail, pause, is_down=True) from error
        except asyncio.CancelledError:
            session.close()
            raise
        self._session, self._failed_starts = session, 0
        return session

    async def _answers(self, session: Session) -> bool:
        """Probe the server. One with a call in hand may just be busy, so it gets longer."""
        probe, idle = asyncio.create_task(session.answers()), 0.0
        try:
            while session is self._session and idle < PROBE_SECONDS:
                if probe.done():
                    return probe.result()
                await asyncio.wait([probe], timeout=LOOK_SECONDS)
                idle = 0 if self._calls[session] else idle + LOOK_SECONDS
            return False
        finally:
            probe.cancel()

    def _retire(self, session: Session) -> None:
        """Send a session no more calls, and close it once those in flight have ended."""
        if session is self._session:
            self._session = None
        if not self._calls[session]:
            session.close()
