"""Whose log the running code writes to.

An attempt's threads, tasks and pool jobs write to its log. But one of them may be shared, as a
queue's consumer is, and then it prints other runs' text. So once another tenant's run has executed
beside the attempt, only those that the attempt waits for are heard.
"""

import asyncio
import contextlib
import functools
import threading
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import Context, ContextVar, copy_context
from typing import Any, Protocol, TypeVar

from fanout_platform.observability.run_log import KEPT_BYTES, RunLog

T = TypeVar("T")

# These wait for a task through a callback, as `gather`, `wait_for` and task groups do.
WAITING_MODULES = {
    *("asyncio.tasks", "asyncio.taskgroups", "asyncio.base_events", "anyio._backends._asyncio")
}


class Attempt(Protocol):
    """Its log is opened at the first write, so one that prints nothing has none."""

    @property
    def log(self) -> RunLog | None: ...
    @property
    def task(self) -> object: ...
    @property
    def has_met_another_tenant(self) -> bool: ...
    def open_log(self) -> RunLog: ...
    def open_context(self) -> object: ...


class Helper:
    """A thread, task or pool job that an attempt's code has started."""

    def __init__(self, starter: "Owner") -> None:
        self.attempt: Attempt = attempt_of(starter)
        self.future: Callable[[], object] = lambda: None  # a weak reference to what is awaited
        self._waiters: set[Owner] = set()
        self._held: list[Callable[[], object]] = []
        self._room, self._lock = KEPT_BYTES, threading.RLock()

    @property
    def task(self) -> object:
        return self.future()

    def is_waited_for(self) -> bool:
        """By its attempt, directly or through other helpers, and by no other attempt."""
        helpers = [self]
        for helper in helpers:
            helper._waiters.update(_awaiting(helper.future()))
            waiters = list(helper._waiters)
            if all(attempt_of(each) is self.attempt for each in waiters):
                if self.attempt in waiters:
                    return True
                helpers += [w for w in waiters if isinstance(w, Helper) and w not in helpers]
        return False

    def note_waiter(self, waiter: "Owner | None") -> None:
        if waiter and waiter is not self:
            self._waiters.add(waiter)
            self.release()

    def hold(self, write: Callable[[], object], size: int) -> None:
        """A thread often prints before it is joined, so its write is put off until then."""
        with self._lock:
            _log_of(self.attempt).withheld += 1
            self._room -= size + 1
            if self._room >= 0:
                self._held.append(write)
            self.release()

    def release(self) -> None:
        with self._lock:
            if self.is_waited_for():
                held, self._held = self._held, []
                for write in held:
                    _log_of(self.attempt).withheld -= 1
                    write()


Owner = Attempt | Helper
owner: ContextVar[Owner | None] = ContextVar("log_owner", default=None)


def attempt_of(whose: Owner) -> Attempt:
    return whose.attempt if isinstance(whose, Helper) else whose


def call_as(whose: Owner | None, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Call a function whose output goes to that attempt's log, or with None to no log."""
    if (earlier := owner.get()) is whose:
        return function(*args, **kwargs)
    try:
        owner.set(whose)
        return function(*args, **kwargs)
    finally:
        owner.set(earlier)


def write(whose: Owner, level: str, text: str) -> None:
    attempt = attempt_of(whose)
    log = _log_of(attempt)
    if not attempt.has_met_another_tenant or log.is_closed:
        log.write(level, text)
    elif _is_a_callback(whose):
        log.withheld += 1
    elif not isinstance(whose, Helper):
        log.write(level, text)
    elif whose.is_waited_for():
        whose.release()
        log.write(level, text)
    else:
        whose.hold(functools.partial(log.write, level, text, threading.get_ident()), len(text))


def _log_of(attempt: Attempt) -> RunLog:
    return attempt.log or attempt.open_log()


def heard_attempt() -> Attempt | None:
    """The attempt whose log would take what the running code printed now."""
    if (whose := owner.get()) is None:
        return None
    if not (attempt := attempt_of(whose)).has_met_another_tenant:
        return attempt
    is_loose = _is_a_callback(whose) or (isinstance(whose, Helper) and not whose.is_waited_for())
    return None if is_loose else attempt


def _is_a_callback(whose: Owner) -> bool:
    """Whether this is a timer or another callback of an event loop, which nobody waits for."""
    if not asyncio._get_running_loop():
        return False
    task = asyncio.current_task()
    return task is None or task is not whose.task


def _awaiting(future: object) -> Iterator[Owner]:
    """asyncio has no public way to ask who awaits a future, so this reads its callbacks."""
    for callback, context in getattr(future, "_callbacks", None) or ():
        function = getattr(callback, "func", callback)
        names = getattr(getattr(function, "__code__", None), "co_freevars", ())
        is_waiting = getattr(function, "__module__", None) in WAITING_MODULES
        if is_waiting and "outer" in names:  # the future that `gather` or `shield` returned
            yield from _awaiting(function.__closure__[names.index("outer")].cell_contents)
        elif is_waiting or isinstance(getattr(function, "__self__", None), asyncio.Task):
            yield from filter(None, [context.get(owner)])


def create_task(create: Callable[..., T], /, *args: Any, **options: Any) -> T:
    """Call an event loop's `create_task`, so that the task is a helper of the running code."""
    given: Context | None = options.get("context")
    if not (whose := owner.get()) or (given is not None and not given.get(owner)):
        return create(*args, **options)
    helper, context = Helper(whose), given or copy_context()
    with contextlib.suppress(RuntimeError):  # it was given a context that is in use
        context.run(owner.set, helper)
    task = create(*args, **options | {"context": context})
    helper.future = weakref.ref(task)
    return task


def run_in_executor(run: Callable[..., asyncio.Future[T]], /, *call: Any) -> asyncio.Future[T]:
    """The same for a loop's `run_in_executor`, which `run` is with its executor filled in."""
    if not (whose := owner.get()):
        return run(*call)
    future = run(call_as, helper := Helper(whose), *call)
    helper.future = weakref.ref(future)
    if helper.attempt.has_met_another_tenant:  # the job may end before its caller awaits it
        future.get_loop().call_soon(helper.release)
    return future


def hook_helpers() -> None:
    """A thread works for the run that started it, and a pool's thread for each caller in turn."""
    start_thread, submit = threading.Thread.start, ThreadPoolExecutor.submit

    def start_for_owner(thread: threading.Thread) -> None:
        if whose := owner.get():
            run, helper = thread.run, Helper(whose)

            def run_for_owner() -> None:
                vars(thread).pop("run", None)  # or the thread and this function would form a cycle
                owner.set(helper)
                run()

            vars(thread).update(run=run_for_owner, log_helper=helper)
        start_thread(thread)

    def submit_for_owner(pool: Any, fn: Any, /, *args: Any, **kwargs: Any) -> Future[Any]:
        if not (whose := owner.get()):
            return submit(pool, fn, *args, **kwargs)
        future = call_as(None, submit, pool, call_as, helper := Helper(whose), fn, *args, **kwargs)
        vars(future)["log_helper"] = helper
        return future

    threading.Thread.start = start_for_owner  # type: ignore[method-assign,assignment]
    ThreadPoolExecutor.submit = submit_for_owner  # type: ignore[method-assign]


def hook_waiting() -> None:
    """Only a worker needs this, because no other process runs two tenants at once."""
    create = asyncio.BaseEventLoop.create_task
    asyncio.BaseEventLoop.create_task = lambda *args, **options: create_task(  # type: ignore[method-assign]
        create, *args, **options
    )
    _note_waiters(threading.Thread, "join")
    _note_waiters(Future, "result")


def _note_waiters(kind: type, method: str) -> None:
    wait = getattr(kind, method)

    @functools.wraps(wait)
    def noting(self: Any, *args: Any, **kwargs: Any) -> Any:
        if helper := getattr(self, "log_helper", None):
            helper.note_waiter(owner.get())
        return wait(self, *args, **kwargs)

    setattr(kind, method, noting)
