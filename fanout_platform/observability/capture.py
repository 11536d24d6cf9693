"""Copying what a run prints and logs to its log. All of it still goes where it went before.

Streams and `logging` belong to the whole process, so the hooks here ask `owners` whose code is
running.
"""

import codecs
import contextlib
import functools
import io
import logging
import os
import sys
import threading
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

from fanout_platform.observability import owners
from fanout_platform.observability.owners import Helper, Owner, attempt_of, call_as, owner

T = TypeVar("T")

# These loggers serve all the runs of a process, so their records may name other tenants.
NOT_OF_A_RUN = {
    *("django", "django_tasks", "django-q", "psycopg", "uvicorn"),
    *("fanout_apps", "fanout_platform", "asyncio", "concurrent", "axes", "opentelemetry"),
    *("neo4j", "neomodel", "fastembed", "huggingface_hub", "httpx2", "httpcore2"),
    *("mcp", "pydantic_ai", "openai", "anthropic", "google_genai"),
}
STREAMS = ("stdout", "stderr")
_plain = logging.Formatter()


def start() -> None:
    """It is safe to call again, which is needed once `sys.stdout` has been replaced."""
    _hook_process()
    for name in STREAMS:
        _tap(getattr(sys, name), name)


def start_in_worker() -> None:
    """Call this before users' modules are imported, and `start` again afterwards."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(line_buffering=True, errors="backslashreplace")
            if isinstance(buffer := stream.buffer, io.BufferedWriter):
                # Another thread may hold the buffer's lock at a fork, so the fork makes a new one.
                renew = functools.partial(io.BufferedWriter.__init__, buffer, buffer.raw)
                os.register_at_fork(after_in_child=renew)
    # The garbage collector may finalize any run's object, on any run's thread.
    sys.unraisablehook = functools.partial(call_as, None, sys.unraisablehook)
    owners.hook_waiting()
    _Redirects(contextlib.redirect_stdout, "stdout")
    _Redirects(contextlib.redirect_stderr, "stderr")
    start()


@functools.cache
def _hook_process() -> None:
    _hook_logging()
    owners.hook_helpers()
    os.register_at_fork(after_in_child=lambda: owner.set(None))  # nothing would store a fork's log


def _tap(stream: Any, level: str) -> None:
    """The stream stays the same object, so its `fileno` and all references to it go on working."""
    if isinstance(stream, io.TextIOWrapper) and _is_untapped(stream):
        # Text that waited in the stream would later reach the buffer as if another run wrote it.
        stream.reconfigure(write_through=True)
        decoders: dict[Owner, codecs.IncrementalDecoder] = {}
        _copy_writes(stream.buffer, level, functools.partial(_decode, decoders))
    _copy_writes(stream, level, lambda _, text: text if isinstance(text, str) else "")


def _is_untapped(stream: Any) -> bool:
    return hasattr(stream, "__dict__") and not hasattr(getattr(stream, "write", None), "is_tap")


def _copy_writes(stream: Any, level: str, as_text: Callable[[Owner, Any], str]) -> None:
    if not _is_untapped(stream):
        return
    write = stream.write

    def tapped(data: Any) -> Any:
        if (whose := owner.get()) is None:
            return write(data)
        owners.write(whose, level, as_text(whose, data))
        return call_as(None, write, data)  # or the stream below it would copy the text again

    tapped.is_tap = True  # type: ignore[attr-defined]
    stream.write = tapped


def _decode(decoders: dict[Owner, codecs.IncrementalDecoder], whose: Owner, data: Any) -> str:
    """A decoder is kept only while it holds the first bytes of a character."""
    decoder = decoders.pop(whose, None) or codecs.getincrementaldecoder("utf-8")("backslashreplace")
    text = decoder.decode(bytes(memoryview(data)))
    if decoder.getstate()[0]:
        for each in list(decoders):
            if (log := attempt_of(each).log) and log.is_closed:
                decoders.pop(each, None)
        decoders[whose] = decoder
    return text


def _hook_logging() -> None:
    """A handler of ours would turn `basicConfig` off, and miss loggers that do not propagate."""
    is_enabled, call_handlers = logging.Logger.isEnabledFor, logging.Logger.callHandlers
    handle = logging.Handler.handle

    def is_only_for_the_log(logger: logging.Logger, level: int) -> bool:
        """A run's log takes `info` under the default levels, which handlers still do not get."""
        if not logging.INFO <= level < logging.WARNING or not _owner_for(logger.name):
            return False
        is_off = logger.disabled or logger.manager.disable >= level
        while not logger.level and logger.parent:
            logger = logger.parent
        return not is_off and logger is logging.root and logger.level == logging.WARNING

    def is_wanted(logger: logging.Logger, level: int) -> bool:
        return is_enabled(logger, level) or is_only_for_the_log(logger, level)

    def call_handlers_and_keep(logger: logging.Logger, record: logging.LogRecord) -> None:
        # A thread may pass on records that other runs have made.
        whose = _owner_for(record.name) if record.thread in (threading.get_ident(), None) else None
        if not (whose and is_only_for_the_log(logger, record.levelno)):
            call_as(None, call_handlers, logger, record)
        if whose:  # last, since a handler's filter may redact the record
            with contextlib.suppress(Exception):  # `logging` never raises for a bad format either
                text = _plain.format(record)
                owners.write(whose, record.levelname.lower(), text + "\n")

    def handle_unseen(handler: logging.Handler, record: logging.LogRecord) -> Any:
        """A `QueueListener` calls handlers itself, with the records of all runs."""
        return call_as(None, handle, handler, record)

    logging.Logger.isEnabledFor = is_wanted  # type: ignore[method-assign,assignment]
    logging.Logger.callHandlers = call_handlers_and_keep  # type: ignore[method-assign,assignment]
    logging.Handler.handle = handle_unseen  # type: ignore[method-assign,assignment]


def _owner_for(logger: str) -> Owner | None:
    whose = owner.get()
    return whose if whose and str(logger).partition(".")[0] not in NOT_OF_A_RUN else None


class _Redirects:
    """Stands in for a stream while any run redirects it, so that the run's neighbours keep theirs.

    It is never freed, because `print` uses `sys.stdout` without holding a reference to it.
    """

    def __init__(self, kind: Any, name: str) -> None:
        self._name, self._lock = name, threading.RLock()
        self._stream = self._first_stream = getattr(sys, name)
        self._nowhere = open(os.devnull, "w", errors="replace")  # noqa: PTH123, SIM115
        self._targets: dict[Owner | None, list[Any]] = {}
        self._depth = ContextVar("redirect_depth", default=0)
        enter, leave = kind.__enter__, kind.__exit__
        kind.__enter__ = lambda block: (
            self._enter(block, whose) if (whose := owner.get()) else enter(block)
        )
        kind.__exit__ = lambda block, *error: (
            self._leave(block) if vars(block).get("entered_by") else leave(block, *error)
        )

    def _enter(self, block: Any, whose: Owner) -> Any:
        # A helper that its attempt does not hear may be shared, so it redirects only itself.
        key = owners.heard_attempt() or whose
        target = self._nowhere if block._new_target is None else block._new_target
        vars(block).setdefault("entered_by", []).append((key, target))
        with self._lock:
            self._targets[key] = [target, *self._targets.get(key, ())]
            if getattr(sys, self._name) is not self:
                self._stream = getattr(sys, self._name)
                setattr(sys, self._name, self)
        return block._new_target

    def _leave(self, block: Any) -> None:
        whose, target = block.entered_by.pop()
        with self._lock:
            self._targets[whose].remove(target)
            if not self._targets[whose]:
                del self._targets[whose]
            if not self._targets and getattr(sys, self._name) is self:
                setattr(sys, self._name, self._stream)

    def __getattr__(self, name: str) -> Any:
        whose, heard = owner.get(), owners.heard_attempt()
        targets = self._targets.get(heard, [])
        if isinstance(whose, Helper):
            if heard:
                whose.release()  # what it wrote earlier goes first
            targets = self._targets.get(whose, []) + targets
            if name == "write" and not targets and (ahead := self._targets.get(whose.attempt)):
                return functools.partial(self._hold, whose, ahead[0])
        streams = [*targets, self._stream, self._first_stream]
        found = self._one_deeper(getattr, streams[min(self._depth.get(), len(streams) - 1)], name)
        return functools.partial(self._one_deeper, found) if callable(found) else found

    def _hold(self, helper: Helper, target: Any, text: str) -> Any:
        """The attempt's target gets this text only if the attempt comes to wait for the helper."""

        def write() -> None:
            with contextlib.suppress(ValueError):  # the target has been closed meanwhile
                self._one_deeper(target.write, text)

        helper.hold(write, len(text))
        return call_as(None, self._first_stream.write, text)

    def _one_deeper(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
        """A target that passes its text on to `sys.stdout` must reach the stream below itself."""
        depth = self._depth.get()
        try:
            self._depth.set(depth + 1)
            return function(*args, **kwargs)
        finally:
            self._depth.set(depth)
