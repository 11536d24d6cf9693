"""`@capability`: a named function that workers can run."""

import asyncio
import inspect
import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cached_property, partial
from types import CoroutineType
from typing import Any, TypeVar

from fanout_platform.data import durations, outputs, payloads, values
from fanout_platform.data.typehints import adapter_for, parameters_as_fields, type_of
from fanout_platform.sdk.caching import CacheKey, Caching, PerTask
from fanout_platform.sdk.context import Context
from fanout_platform.sdk.outcomes import is_pointer

F = TypeVar("F", bound=Callable[..., Any])

NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.:/-]{0,199}")
RATE = re.compile(r"([1-9]\d{0,8})/([1-9]\d{0,3})?([smhd])")
# The catalog's schema is all the checking that these need, so they skip conversion.
PLAIN_JSON = (Any, dict, list, str, dict[str, Any], list[Any])

declared: list["Capability"] = []


@dataclass(kw_only=True, eq=False)
class Capability:
    name: str
    function: Callable[..., Any]
    timeout: float
    max_attempts: int
    retries: int
    concurrency: int | None
    rate: str | None
    token_rate: str | None = None
    limit_key: str
    read_only: bool
    requires_approval: bool
    recall: bool
    cache: str | timedelta | PerTask | None
    version: str | int | None
    cache_key: Callable[[Any], Any] | None
    cache_per_task: bool = field(init=False)

    def __post_init__(self) -> None:
        if not (isinstance(self.timeout, int | float) and 0 < self.timeout < math.inf):
            raise ValueError(f"timeout must be a positive number of seconds, not {self.timeout!r}")
        _check_count("max_attempts", self.max_attempts, least=1)
        _check_count("retries", self.retries, least=0)
        if self.concurrency is not None:
            _check_count("concurrency", self.concurrency, least=1)
        if self.rate is not None:
            parse_rate(self.rate)
        if self.token_rate is not None:
            parse_rate(self.token_rate, "token_rate")
        self.caching = self._caching()
        self.cache_per_task = isinstance(self.cache, PerTask)
        inner = inspect.unwrap(self.function, stop=inspect.iscoroutinefunction)
        self.is_async = inspect.iscoroutinefunction(inner)
        self._has_plain_wrapper = self.is_async and inner is not self.function
        self.input_parameters, self.context_parameter = _parameters(self.function)

    def _caching(self) -> Caching | None:
        if self.cache is None:
            if self.cache_key is not None:
                raise ValueError('cache_key goes with cache, as in cache="7d"')
            return None
        if self.requires_approval:
            raise ValueError(
                "cache cannot be combined with requires_approval, since a hit would skip the "
                "action that was approved"
            )
        return Caching(
            self.name, self.function, self.cache, self.version, self.cache_key, self._keyed_schemas
        )

    def _keyed_schemas(self) -> list[Any]:
        """An input's defaults are in its schema. A `cache_key` sees those for itself."""
        return [None if self.cache_key else self.input_schema, self.output_schema]

    @property
    def cache_edition(self) -> str | None:
        return self.caching.edition if self.caching else None

    def key_for(self, input_text: str) -> CacheKey | None:
        """None for a task that is not cached. It calls the user's `cache_key`, so it may block."""
        return self.caching.key_for(input_text, self.convert) if self.caching else None

    @property
    def description(self) -> str:
        return inspect.getdoc(self.function) or ""

    @cached_property
    def input_type(self) -> Any:
        if not (names := self.input_parameters):
            return Any
        try:
            function = self.function
            kind = parameters_as_fields(function, names) if names[1:] else type_of(function, *names)
            if kind not in PLAIN_JSON:
                adapter_for(kind)  # the type's own fields may fail to resolve too
        except NameError as error:
            raise TypeError(
                f"The type of the input {', '.join(names)} of {self.name} cannot be resolved: "
                f"{str(error).splitlines()[0]}. Inputs are checked against it, so define or "
                "import it at the top of the module, outside `if TYPE_CHECKING`."
            ) from None
        return kind

    @cached_property
    def input_schema(self) -> dict[str, Any]:
        from fanout_platform.data.schemas import schema_of

        return schema_of(self.input_type)

    @cached_property
    def convert(self) -> Callable[[Any], Any] | None:
        if self.input_type in PLAIN_JSON:
            return None
        return partial(values.read, adapter_for(self.input_type))

    @cached_property
    def output_type(self) -> Any:
        """Any if the annotation is one that only a type checker can use."""
        try:
            kind = type_of(self.function, "return")
        except (NameError, AttributeError, TypeError):
            return Any
        return kind if kind in PLAIN_JSON or values.adapter_if_any(kind) else Any

    @cached_property
    def output_schema(self) -> dict[str, Any]:
        from fanout_platform.data.schemas import output_schema_of

        return output_schema_of(self.output_type)

    @cached_property
    def _checks_output(self) -> bool:
        return outputs.names_a_record(self.output_type)

    def serialize_output(self, output: Any) -> str:
        """The stored form of what the function returned, or the refusal that fails its run."""
        text = payloads.serialize(output, "The output", payloads.MAX_OUTPUT_BYTES)
        if self._checks_output and not is_pointer(output):
            try:
                outputs.check(output, self.output_type)
            except payloads.Unfit as error:
                raise error.refusal("The output", code="invalid_output") from None
        return text

    def read_output(self, plain: Any, run_id: str) -> Any:
        """A stored output as the annotated type."""
        try:
            return (
                plain if self.output_type in PLAIN_JSON else outputs.read(plain, self.output_type)
            )
        except payloads.Unfit as error:
            raise error.refusal(f"The output of {run_id}", code="invalid_output") from None

    def call(self, value: Any, context: Context | None) -> Any:
        """Call the function on a JSON input. An `async def` gives its coroutine."""
        arguments = {self.context_parameter: context} if self.context_parameter else {}
        if names := self.input_parameters:
            value = self.convert(value) if self.convert else value
            if len(names) == 1:
                arguments[names[0]] = value
            else:
                arguments |= value
        if context:
            context.begin(self.function)
        if self._has_plain_wrapper:
            return self._call_through_wrapper(arguments)
        output = self.function(**arguments)
        if not self.is_async and type(output) is CoroutineType:
            return asyncio.run(output)  # its decorator hides the `async def` altogether
        return output

    async def acall(self, value: Any, context: Context | None) -> Any:
        """As `call`, from an event loop. A plain `def` gets a thread."""

        def blocking() -> Any:
            try:
                return self.call(value, context)
            except StopIteration as error:  # a future cannot carry it, and would never finish
                raise RuntimeError("the capability raised StopIteration") from error

        return await (self.call(value, context) if self.is_async else asyncio.to_thread(blocking))

    async def _call_through_wrapper(self, arguments: dict[str, Any]) -> Any:
        """The wrapper gets a thread, because it may block, or run the coroutine by itself."""
        output = await asyncio.to_thread(partial(self.function, **arguments))
        return await output if inspect.isawaitable(output) else output


def capability(
    name: str,
    *,
    timeout: float = 600,
    max_attempts: int = 3,
    retries: int = 0,
    concurrency: int | None = None,
    rate: str | None = None,
    token_rate: str | None = None,
    limit_key: str | None = None,
    read_only: bool = False,
    requires_approval: bool = False,
    recall: bool = True,
    cache: str | timedelta | PerTask | None = None,
    version: str | int | None = None,
    cache_key: Callable[[Any], Any] | None = None,
) -> Callable[[F], F]:
    """Declare a function as a capability. It stays directly callable."""
    # Each parameter is a field of `Capability`.
    options: dict[str, Any] = locals() | {"limit_key": limit_key or name}
    if not (isinstance(name, str) and NAME.fullmatch(name)):
        raise ValueError(
            f'A capability needs a name, as in @capability("docs.review"), not {name!r}'
        )

    def declare(function: F) -> F:
        declared.append(Capability(function=function, **options))
        return function

    return declare


def declaration_of(function: Callable[..., Any]) -> Capability:
    for each in reversed(declared):
        if each.function == function:
            return each
    raise TypeError(
        f"{function!r} is not a capability. Declare it with @capability, above any other "
        "decorator, or give a name."
    )


def parse_rate(rate: str, option: str = "rate") -> tuple[int, int]:
    """The count and the period in seconds of a rate such as "60/m" or "5/10s"."""
    if not (match := RATE.fullmatch(str(rate))):
        raise ValueError(f'{option} must look like "60/m" or "5/10s" (s, m, h or d), not {rate!r}')
    return int(match[1]), int(match[2] or 1) * durations.UNITS[match[3]]


def _check_count(option: str, value: object, least: int) -> None:
    if not (isinstance(value, int) and least <= value < 2**31):
        raise ValueError(f"{option} must be a whole number from {least} up, not {value!r}")


def _parameters(function: Callable[..., Any]) -> tuple[list[str], str | None]:
    """The names under which a function takes its input and its context.

    The input has one name, unless later parameters are required too. Then all are its fields.
    """
    parameters = inspect.signature(function).parameters.values()
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    context = next((p for p in named if p.name == "ctx" or _is_context(p.annotation)), None)
    inputs = [p for p in named if p is not context]
    if any(p.kind is p.POSITIONAL_ONLY for p in named):
        raise TypeError(f"{function.__qualname__} must take its input and ctx by name. Drop the /.")
    if all(p.default is not p.empty for p in inputs[1:]):
        inputs = inputs[:1]
    return [p.name for p in inputs], context.name if context else None


def _is_context(annotation: Any) -> bool:
    return annotation in (Context, "Context", "fanout_platform.Context")
