"""The calls of `ctx` that an attempt's tasks have open. The run parks only when there are none."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from fanout_platform.data.summaries import clip
from fanout_platform.errors import FanoutError
from fanout_platform.sdk.entries import Wait
from fanout_platform.sdk.waits import LONGEST_NAME

QUIET_TURNS = 10  # of the event loop, in which a task gets from one call of ctx to its next

_enclosing: ContextVar[tuple["OpenCall", ...]] = ContextVar("enclosing", default=())


class InFlight:
    def __init__(self) -> None:
        self.names: dict[tuple[str, str], object] = {}  # of the steps and dispatches so far
        self.working: set[object] = set()  # the open calls that are not waiting
        self.parts: set[OpenCall] = set()

    @contextmanager
    def busy(self) -> Iterator[None]:
        """No other task parks the run meanwhile."""
        self.working.add(call := object())
        try:
            yield
        finally:
            self.working.discard(call)

    @contextmanager
    def part(self, scope: str) -> Iterator[None]:
        part = OpenCall(self, scope)
        part.loop = asyncio.get_running_loop()
        with part:
            self.parts.add(part)
            try:
                yield
            finally:
                self.parts.discard(part)

    def innermost_part(self) -> "OpenCall | None":
        if not self.parts:
            return None
        return next((each for each in reversed(_enclosing.get()) if each in self.parts), None)

    async def let_others_catch_up(self, seconds: float) -> bool:
        """Gives whether they did. A step around the caller cannot finish, so is not waited for."""
        self.working.difference_update(_enclosing.get())
        deadline, quiet_turns = time.monotonic() + seconds, 0
        while quiet_turns < QUIET_TURNS:
            if self.working and time.monotonic() > deadline:
                return False
            quiet_turns = 0 if self.working else quiet_turns + 1
            await asyncio.sleep(0 if quiet_turns else 0.005)
        return True

    def resume_enclosing(self) -> None:
        """The steps around a call that has waited go on, so no task may park until they end."""
        self.working.update(each for each in _enclosing.get() if each.is_open)


class OpenCall:
    """A step, dispatch, join or part, from its start to its end.

    One with a name claims that for the rest of the attempt, and gives it back if it raises.
    """

    loop: asyncio.AbstractEventLoop  # only a part has it

    def __init__(self, among: InFlight, scope: str, kind: str = "", name: str = "") -> None:
        if not (isinstance(name, str) and name == clip(name, LONGEST_NAME)):
            raise ValueError(f"A {kind} must be text of at most {LONGEST_NAME} characters.")
        self.among, self.scope, self.kind, self.name = among, scope, kind, name
        self.key = kind, scope + name
        # A step's unanswered receives, by place: the task in each, or None once it is cancelled.
        self.receives: dict[str, asyncio.Task[Any] | None] = {}

    def cancelled_receives(self) -> list[str]:
        return [place for place, task in self.receives.items() if not task or task.cancelling()]

    def __enter__(self) -> None:
        if self.kind and self.among.names.setdefault(self.key, self) is not self:
            raise FanoutError(
                "duplicate_key",
                f"The {self.kind} {self.name!r} was used twice in one attempt. "
                "Give each use its own.",
            )
        self.among.working.add(self)
        self.is_open = True
        self.token = _enclosing.set((*_enclosing.get(), self))

    def __exit__(self, error_type: object, *_: object) -> None:
        _enclosing.reset(self.token)
        self.among.working.discard(self)
        self.is_open = False
        if error_type and self.kind:
            del self.among.names[self.key]
        elif self.kind:  # the name stays taken, with no cycle that would wait for the collector
            self.among.names[self.key] = None


def innermost_step() -> OpenCall | None:
    return next((each for each in reversed(_enclosing.get()) if each.kind == "step"), None)


@contextmanager
def noting_cancel(wait: Wait) -> Iterator[None]:
    """Let the step around a receive know if that is cancelled."""
    step = None if wait.is_sleep else innermost_step()
    receives = step.receives if step else {}
    receives[wait.place] = asyncio.current_task()
    try:
        yield
    except asyncio.CancelledError:
        receives[wait.place] = None
        raise
    finally:
        if receives[wait.place]:
            del receives[wait.place]
