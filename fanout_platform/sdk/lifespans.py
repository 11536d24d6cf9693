"""`@lifespan`: what a worker process opens once, for its runs to share as `ctx.state`."""

import asyncio
import inspect
import logging
import os
import sys
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import Any, Self, TypeVar, overload

from fanout_platform.errors import FanoutError
from fanout_platform.sdk.outcomes import cause_of

logger = logging.getLogger(__name__)

F = TypeVar("F", bound=Callable[[], Any])

TIMEOUT_SECONDS = 600
SLOW_SECONDS = 10


@dataclass(frozen=True)
class Lifespan:
    name: str
    file: str
    make: Callable[[], Any]  # gives the context manager
    timeout: float

    def __str__(self) -> str:
        return f"{self.name} in {self.file}"


# By file and name, since one file may be imported under two names.
declared: dict[tuple[str, str], Lifespan] = {}


@overload
def lifespan(function: F, /) -> F: ...
@overload
def lifespan(*, timeout: float = TIMEOUT_SECONDS) -> Callable[[F], F]: ...
def lifespan(function: Any = None, /, *, timeout: float = TIMEOUT_SECONDS) -> Any:
    """Have each worker process enter a context manager once. What it yields is `ctx.state`.

    It marks a generator, or a function or class that gives a context manager, sync or async.
    A process that has not entered it after `timeout` seconds fails to start.
    """
    if not (isinstance(timeout, int | float) and timeout > 0):
        raise ValueError(f"timeout must be a positive number of seconds, not {timeout!r}")

    def declare(function: F) -> F:
        make: Any = function
        if inspect.isasyncgenfunction(function):
            make = asynccontextmanager(function)
        elif inspect.isgeneratorfunction(function):
            make = contextmanager(function)
        each = Lifespan(function.__qualname__, _file_of(function), make, timeout)
        declared[each.file, each.name] = each
        return function

    return declare if function is None else declare(function)


class States:
    """What the lifespans have yielded, while they are entered."""

    def __init__(self) -> None:
        self._values: dict[Lifespan, Any] = {}
        self._by_function: dict[Any, Any] = {}

    @asynccontextmanager
    async def entered(self, threads: Callable[..., ThreadPoolExecutor]) -> AsyncIterator[Self]:
        """Enter them in the order of their declaration, and leave them in reverse."""
        async with AsyncExitStack() as stack:
            stack.callback(self._by_function.clear)
            for each in list(declared.values()):
                # A thread has no running loop to refuse its calls, and can be given up on.
                thread = threads(1, "lifespan")
                stack.callback(thread.shutdown, wait=False)
                self._values[each], leave = await _enter(each, thread)
                # A generator with no `finally` would skip its clean-up if it were told of an error.
                stack.push_async_callback(leave, None, None, None)
                stack.callback(self._values.pop, each)
            yield self

    def of(self, function: Callable[..., Any] | None) -> Any:
        """A capability's state: that of the lifespan in its own file, or else of the nearest."""
        if function not in self._by_function:
            self._by_function[function] = self._nearest(_file_of(function))
        return self._by_function[function]

    def _nearest(self, file: str) -> Any:
        if not self._values:
            raise FanoutError(
                "no_lifespan",
                "ctx.state is what a @lifespan yields, and none was declared when the worker "
                "started. Put one in a file that the capability's own file imports.",
            )
        nearness = {
            each: len(os.path.commonpath([each.file, file]))
            for each, value in self._values.items()
            if value is not None
        }
        nearest = [each for each, near in nearness.items() if near == max(nearness.values())]
        if len(nearest) > 1:
            raise FanoutError(
                "ambiguous_lifespan",
                f"ctx.state could be what {nearest[0]} yields, or {nearest[1]}. Join them into "
                "one, or put each in the file of the capabilities that use it.",
            )
        return self._values[nearest[0]] if nearest else None


@dataclass
class GivenState(States):
    """One state for every capability, with no lifespan behind it."""

    value: Any

    def of(self, function: Callable[..., Any] | None) -> Any:
        return self.value


of_this_process = States()


async def _enter(each: Lifespan, thread: Executor) -> tuple[Any, Callable[..., Any]]:
    """Enter a lifespan. Gives what it yields, and the function that leaves it."""
    loop = asyncio.get_running_loop()

    def on_thread(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *arguments: loop.run_in_executor(thread, function, *arguments)

    warning = loop.call_later(SLOW_SECONDS, logger.warning, "Still entering the lifespan %s", each)
    limit = asyncio.timeout(each.timeout)
    try:
        async with limit:
            manager = each.make()
            if hasattr(manager, "__aenter__"):
                return await manager.__aenter__(), manager.__aexit__
            if hasattr(manager, "__enter__"):
                return await on_thread(manager.__enter__)(), on_thread(manager.__exit__)
            raise TypeError("it must yield once, or give a context manager")
    except (Exception, SystemExit) as error:
        late = f"it took over {each.timeout:g} s. To allow more: @lifespan(timeout=SECONDS)"
        cause = late if limit.expired() else cause_of(error)
        raise FanoutError(
            "lifespan_failed", f"Cannot enter the lifespan {each}: {cause}"
        ) from error
    finally:
        warning.cancel()


def _file_of(function: Callable[..., Any] | None) -> str:
    module = getattr(function, "__module__", "")
    return os.path.realpath(getattr(sys.modules.get(module), "__file__", None) or module)
