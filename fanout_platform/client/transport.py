"""How a client reaches Fanout, and how long it keeps trying."""

import random
import time
from collections.abc import AsyncIterator, Iterator
from typing import Protocol

from fanout_platform.contracts.base import Operation, R, Request
from fanout_platform.errors import FanoutError

TRANSIENT_CODES = {"server_unreachable", "database_unavailable", "rate_limited"}
FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.05, 2


class Transport(Protocol):
    def call(self, operation: Operation[R], request: Request) -> R: ...
    def stream(self, operation: Operation[R], request: Request) -> Iterator[R]: ...
    def close(self) -> None: ...
    async def acall(self, operation: Operation[R], request: Request) -> R: ...
    def astream(self, operation: Operation[R], request: Request) -> AsyncIterator[R]: ...
    async def aclose(self) -> None: ...


class Patience:
    """Jittered pauses between the tries of one call, for `seconds` after its first failure."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.deadline: float | None = None
        self.pause = FIRST_PAUSE_SECONDS

    def pause_after(self, error: FanoutError) -> float:
        """How long to sleep before the next try. Raises the error if there should be none."""
        self.deadline = self.deadline or time.monotonic() + self.seconds
        pause = max(self.pause * random.uniform(0.5, 1), error.retry_after or 0)
        if error.code not in TRANSIENT_CODES or time.monotonic() + pause > self.deadline:
            raise error
        self.pause = min(self.pause * 2, LONGEST_PAUSE_SECONDS)
        return pause
