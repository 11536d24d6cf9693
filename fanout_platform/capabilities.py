"""`@capability`: a named function that workers can run."""

import inspect
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar, get_type_hints

from pydantic import TypeAdapter

from fanout_platform.context import Context

F = TypeVar("F", bound=Callable[..., Any])

NAME = re.compile(r"[A-Za-z0-9][\w.:/-]{0,199}", re.ASCII)
RATE = re.compile(r"([1-9]\d{0,8})/([1-9]\d{0,3})?([smhd])")
PERIOD_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
# The catalog's schema is all the checking that these need, so they skip conversion.
PLAIN_JSON = (Any, dict, list, str, dict[str, Any], list[Any])

declared: list["Capability"] = []


def parse_rate(rate: str) -> tuple[int, int]:
    """The starts and the period in seconds of a rate such as "60/m" or "5/10s"."""
    if not (match := RATE.fullmatch(str(rate))):
        raise ValueError(f'rate must look like "60/m" or "5/10s" (s, m, h or d), not {rate!r}')
    return int(match[1]), int(match[2] or 1) * PERIOD_SECONDS[match[3]]


@dataclass(kw_only=True, eq=False)
class Capability:
    name: str
    function: Callable[..., Any]
    timeout: float
    max_attempts: int
    retries: int
    concurrency: int | None
    rate: str | None
    limit_key: str
    read_only: bool
    requires_approval: bool
    recall: bool

    def __post_init__(self) -> None:
        if not (isinstance(self.timeout, int | float) and 0 < self.timeout < math.inf):
            raise ValueError(f"timeout must be a positive number of seconds, not {self.timeout!r}")
        _check_count("max_attempts", self.max_attempts, least=1)
        _check_count("retries", self.retries, least=0)
        if self.concurrency is not None:
            _check_count("concurrency", self.concurrency, least=1)
        if self.rate is not None:
            parse_rate(self.rate)
        self.is_async = inspect.iscoroutinefunction(self.function)
        self.input_parameter, self.context_parameter = _parameters(self.function)

    @property
    def description(self) -> str:
        return inspect.getdoc(self.function) or ""

    @cached_property
    def input_type(self) -> Any:
        if not self.input_parameter:
            return Any
        hints = get_type_hints(self.function, localns={"Context": Context}, include_extras=True)
        return hints.get(self.input_parameter, Any)

    @cached_property
    def input_schema(self) -> dict[str, Any]:
        from fanout_platform.schemas import schema_of

        return schema_of(self.input_type)

    @cached_property
    def convert(self) -> Callable[[Any], Any] | None:
        if self.input_type in PLAIN_JSON:
            return None
        return TypeAdapter(self.input_type).validate_python

    def call(self, value: Any, context: Context | None) -> Any:
        """Call the function on a JSON input. An `async def` gives its coroutine."""
        arguments = {self.context_parameter: context} if self.context_parameter else {}
        if self.input_parameter:
            arguments[self.input_parameter] = self.convert(value) if self.convert else value
        return self.function(**arguments)


def _check_count(option: str, value: object, least: int) -> None:
    if not (isinstance(value, int) and least <= value < 2**31):
        raise ValueError(f"{option} must be a whole number from {least} up, not {value!r}")


def _parameters(function: Callable[..., Any]) -> tuple[str | None, str | None]:
    """The names under which a function takes its input and its context."""
    parameters = inspect.signature(function).parameters.values()
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    context = next(
        (p for p in named if p.name == "ctx" or p.annotation in (Context, "Context")), None
    )
    inputs = [p for p in named if p is not context]
    if any(p.default is p.empty for p in inputs[1:]) or any(
        p.kind is p.POSITIONAL_ONLY for p in named
    ):
        raise TypeError(
            f"{function.__qualname__} must take one input and, optionally, ctx, both by name. "
            "To pass several values, take a dict, a dataclass or a pydantic model."
        )
    return inputs[0].name if inputs else None, context.name if context else None


def capability(
    name: str,
    *,
    timeout: float = 600,
    max_attempts: int = 3,
    retries: int = 0,
    concurrency: int | None = None,
    rate: str | None = None,
    limit_key: str | None = None,
    read_only: bool = False,
    requires_approval: bool = False,
    recall: bool = True,
) -> Callable[[F], F]:
    """Declare a function as a capability. It stays directly callable."""
    if not (isinstance(name, str) and NAME.fullmatch(name)):
        raise ValueError(
            f'A capability needs a name, as in @capability("docs.review"), not {name!r}'
        )

    def declare(function: F) -> F:
        declared.append(
            Capability(
                name=name,
                function=function,
                timeout=timeout,
                max_attempts=max_attempts,
                retries=retries,
                concurrency=concurrency,
                rate=rate,
                limit_key=limit_key or name,
                read_only=read_only,
                requires_approval=requires_approval,
                recall=recall,
            )
        )
        return function

    return declare
