"""What makes two tasks equal for the cache, in a worker and in `testing` alike."""

import ast
import asyncio
import hashlib
import inspect
import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, is_dataclass
from datetime import timedelta
from decimal import Decimal
from enum import Enum
from functools import cached_property, partial
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from pydantic import BaseModel

from fanout_platform.data import durations, payloads
from fanout_platform.sdk.sources import Sources, is_declaration

FIELD = "cache"  # of an input, where the cache is `PerTask`
PLAIN = (str, bytes, int, float, Decimal, timedelta, type(None))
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
        schemas: Callable[[], Any],
    ) -> None:
        """`schemas` is called later, since an annotation may name what is defined further down."""
        if not isinstance(version, str | int | None):
            raise ValueError(f"version must be a text or a whole number, not {version!r}")
        if not (cache_key is None or callable(cache_key)):
            raise ValueError(f"cache_key must be a function of the input, not {cache_key!r}")
        self.cache_key = cache_key
        self._seconds = None if isinstance(cache, PerTask) else _seconds_in(cache)
        self._cache, self._schemas = cache, schemas
        described = _describe([function, cache_key], sources := Sources())
        self._source = _digest([name, version, described, sources.texts])

    @cached_property
    def _code(self) -> str:
        return _digest([self._source, self._schemas()])

    @property
    def edition(self) -> str:
        """Workers with different editions may disagree on what a hit is, so the newest decide."""
        return _digest([self._code, self._seconds or repr(self._cache)])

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


def _describe(value: Any, sources: Sources, within: tuple[int, ...] = ()) -> Any:
    """What stands for a function in a key: its code, and the data that it was made with.

    It must be the same in every process, so it holds no address and no set's own order. The
    code that it refers to goes to `sources`.
    """
    if id(value) in within:
        return "itself"
    describe = partial(_describe, sources=sources, within=(*within, id(value)))
    if isinstance(value, Enum):
        return describe([type(value), value.name, value.value])
    if isinstance(value, PLAIN):
        return repr(value)
    if isinstance(value, list | tuple | dict):
        return list(map(describe, value.items() if isinstance(value, dict) else value))
    if isinstance(value, set | frozenset):
        apart = [[describe(each, sources=(own := Sources())), own.texts] for each in value]
        return sorted(apart, key=_canonical)
    if isinstance(value, CodeType):
        return [value.co_code.hex(), value.co_names, describe(value.co_consts)]
    if isinstance(value, partial):
        return describe([value.func, value.args, value.keywords])
    if inspect.ismethod(value):
        owner = value.__self__
        kind = owner if inspect.isclass(owner) else type(owner)
        return describe([value.__func__, kind, getattr(owner, "__dict__", None)])
    if inspect.isclass(value):
        sources.add(value)
    if inspect.isclass(value) or inspect.isbuiltin(value):
        return value.__qualname__
    if callable(value) and "__wrapped__" in getattr(value, "__dict__", ()):
        return describe(value.__wrapped__)
    if inspect.isfunction(value):
        sources.add(value)
        code = _source_of(value) or value.__code__
        return describe([code, value.__defaults__, value.__kwdefaults__, _closed_over(value)])
    if callable(value) and inspect.ismethod(value.__call__):
        return describe(value.__call__)
    # Any other object, such as a client, is mostly connections and counters.
    is_record = is_dataclass(value) or isinstance(value, BaseModel)
    return describe([type(value), is_record and getattr(value, "__dict__", None)])


def _closed_over(function: FunctionType) -> list[Any]:
    values = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # the name is not bound yet
            values.append(cell.cell_contents)
    return values


def _source_of(function: FunctionType) -> str | None:
    if function.__name__ == "<lambda>":  # its source is all of the lines that it is on
        return None
    try:
        return _without_declaration(inspect.getsource(function))
    except OSError:  # it was typed at a prompt, or shipped without its source
        return None


def _without_declaration(source: str) -> str:
    """A change of `rate=` or `cache=` does not change what a function gives."""
    # Below an `if`, a method parses as it is indented, whatever the margins of its strings are.
    indented = source[0].isspace()
    source = "if True:\n" * indented + source
    definition: Any = ast.parse(source).body[0]
    definition = definition.body[0] if indented else definition
    lines = source.split("\n")
    for each in reversed(definition.decorator_list):
        if is_declaration(each):
            del lines[each.lineno - 1 : each.end_lineno]
    return "\n".join(lines)
