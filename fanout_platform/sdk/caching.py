"""What makes two tasks equal for the cache, in a worker and in `testing` alike."""

import ast
import asyncio
import hashlib
import inspect
import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from types import CodeType
from typing import Any, NamedTuple

from fanout_platform.data import durations, payloads

FIELD = "cache"  # of an input, where the cache is `PerTask`
_canonical = json.JSONEncoder(separators=(",", ":"), sort_keys=True).encode


@dataclass(frozen=True)
class PerTask:
    """As `cache=`: only a task whose input has the field `cache` is cached, for that long."""

    setting: str  # whatever its `cache_key` reads from the worker's environment


class CacheKey(NamedTuple):
    digest: str
    seconds: float  # how old an output this task accepts, and how long its own is kept


def may_ask_for_cache(input_text: str) -> bool:
    """Whether a task of a `PerTask` capability can have the field, without parsing its input."""
    return f'"{FIELD}":"' in input_text


class Caching:
    """The cache options of one capability. It reads the source now, before a deploy replaces it."""

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        cache: str | timedelta | PerTask,
        version: str | int | None,
        cache_key: Callable[[Any], Any] | None,
    ) -> None:
        if not isinstance(version, str | int | None):
            raise ValueError(f"version must be a text or a whole number, not {version!r}")
        if not (cache_key is None or callable(cache_key)):
            raise ValueError(f"cache_key must be a function of the input, not {cache_key!r}")
        self.cache_key = cache_key
        self._seconds = None if isinstance(cache, PerTask) else _seconds_in(cache)
        self._code = _digest([name, version, _codes(function), cache_key and _codes(cache_key)])
        # Workers with different editions may disagree on what a hit is, so the newest decide.
        self.edition = _digest([self._code, self._seconds or repr(cache)])

    def may_apply_to(self, input_text: str) -> bool:
        return self._seconds is not None or may_ask_for_cache(input_text)

    def key_for(self, input_text: str, convert: Callable[[Any], Any] | None) -> CacheKey | None:
        if not self.may_apply_to(input_text):
            return None
        value = payloads.loads(input_text)
        if not (seconds := self._seconds or (value.get(FIELD) and _seconds_in(value[FIELD]))):
            return None
        if self.cache_key:
            value = self.cache_key(convert(value) if convert else value)
            if (value := asyncio.run(value) if inspect.iscoroutine(value) else value) is None:
                return None
            value = value.hex() if isinstance(value, bytes) else value
            what = "The value of cache_key"
            value = payloads.loads(payloads.serialize(value, what, payloads.MAX_OUTPUT_BYTES))
        return CacheKey(_digest([self._code, value]), seconds)


def _digest(value: Any) -> str:
    """The order of an object's keys makes no difference. That between 1, 1.0 and true does."""
    return hashlib.sha256(_canonical(value).encode()).hexdigest()[:32]


def _seconds_in(cache: object) -> float:
    span = durations.parse_span(cache) if isinstance(cache, str) else cache
    if not (isinstance(span, timedelta) and timedelta(0) < span):
        raise ValueError(
            f'cache is how long to keep an output, as in "7d" (s, m, h, d or w), not {cache!r}'
        )
    return min(span, durations.LONGEST).total_seconds()


def _codes(function: Callable[..., Any]) -> list[Any]:
    """Its code and that of the functions it closes over, as a wrapper without `wraps` does."""
    functions = [function]
    for each in functions:
        for cell in getattr(inspect.unwrap(each), "__closure__", None) or ():
            with suppress(ValueError):  # the name is not bound yet
                if inspect.isfunction(inner := cell.cell_contents) and inner not in functions:
                    functions.append(inner)
    return list(map(_code_of, functions))


def _code_of(function: Any) -> Any:
    """What stands for a callable in a key: its source, or else what it was compiled to."""
    function = inspect.unwrap(function)
    if isinstance(function, partial):
        return [_code_of(function.func), repr(function.args), repr(function.keywords)]
    if not hasattr(function, "__code__"):
        is_own_class = inspect.isfunction(call := type(function).__call__)
        return _code_of(call) if is_own_class else repr(function)
    if function.__name__ != "<lambda>":  # a lambda's source is all of the lines that it is on
        try:
            return _without_declaration(inspect.getsource(function))
        except OSError:  # it was typed at a prompt, or shipped without its source
            pass
    return [_compiled(function.__code__), repr(function.__defaults__)]


def _without_declaration(source: str) -> str:
    """A change of `rate=` or `cache=` does not change what a function gives."""
    # Below an `if`, a method parses as it is indented, whatever the margins of its strings are.
    indented = source[0].isspace()
    source = "if True:\n" * indented + source
    definition: Any = ast.parse(source).body[0]
    definition = definition.body[0] if indented else definition
    lines = source.split("\n")
    for each in reversed(definition.decorator_list):
        if isinstance(each, ast.Call) and ast.unparse(each.func).split(".")[-1] == "capability":
            del lines[each.lineno - 1 : each.end_lineno]
    return "\n".join(lines)


def _compiled(code: CodeType) -> list[Any]:
    constants = [_compiled(c) if isinstance(c, CodeType) else repr(c) for c in code.co_consts]
    return [code.co_code.hex(), code.co_names, constants]
