"""From users' annotations to the pydantic adapters that check and convert their values."""

import dataclasses
import inspect
import types
import typing
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache
from typing import (
    Annotated,
    Any,
    Generic,
    NamedTuple,
    NotRequired,
    Required,
    get_args,
    get_origin,
    get_type_hints,
)

import typing_extensions
from pydantic import BaseModel, GetCoreSchemaHandler, TypeAdapter
from pydantic_core import PydanticUndefined

PYDANTIC_FIELDS = "__pydantic_fields__"  # on its models and on its dataclasses


class Member(NamedTuple):
    """A field of a model, a dataclass or a TypedDict."""

    annotation: Any
    kind: Any  # the same, without the validators that a pydantic class has already run
    default: Any = dataclasses.MISSING


def is_record_class(cls: Any) -> bool:
    return isinstance(cls, type) and (BaseModel in cls.__mro__ or dataclasses.is_dataclass(cls))


@lru_cache(maxsize=1024)
def members_of(cls: Any) -> dict[str, Member]:
    if (fields := getattr(cls, PYDANTIC_FIELDS, None)) is not None:
        return {name: _member(field) for name, field in fields.items() if not field.init_var}
    try:
        hints = get_type_hints(cls, include_extras=True)
    except NameError:
        hints = {}
    if typing_extensions.is_typeddict(cls):
        return {name: Member(kind, kind) for name, kind in hints.items()}
    kinds = {field: hints.get(field.name, Any) for field in dataclasses.fields(cls)}
    return {field.name: Member(kind, kind, field.default) for field, kind in kinds.items()}


def _member(field: Any) -> Member:
    # Bounds and lengths are objects of the package annotated_types, and validators are not.
    bounds = [each for each in field.metadata if type(each).__module__ == "annotated_types"]
    kind = Annotated[field.annotation, *bounds] if bounds else field.annotation
    default = dataclasses.MISSING if field.default is PydanticUndefined else field.default
    return Member(field.rebuild_annotation(), kind, default)


def type_of(function: Callable[..., Any], parameter: str) -> Any:
    """One parameter's type, or that of "return". The others may name what is never imported."""
    signature = inspect.signature(function)
    is_output = parameter == "return"
    annotation = (
        signature.return_annotation if is_output else signature.parameters[parameter].annotation
    )
    if annotation is inspect.Parameter.empty:
        return Any
    original = inspect.unwrap(function)
    names = getattr(original, "__globals__", None) or vars(inspect.getmodule(original))
    alone = types.SimpleNamespace(__annotations__={parameter: annotation})
    return get_type_hints(alone, names, include_extras=True)[parameter]


def parameters_as_fields(function: Callable[..., Any], names: Iterable[str]) -> Any:
    """A TypedDict with a key for each of these parameters."""
    parameters, fields = inspect.signature(function).parameters, {}
    for name in names:
        kind, is_required = (
            type_of(function, name),
            parameters[name].default is inspect.Parameter.empty,
        )
        fields[name] = kind if is_required else NotRequired[kind]
    make: Any = typing_extensions.TypedDict
    return make("Input", fields)


def adapter_for(kind: Any) -> TypeAdapter[Any]:
    """Raises NameError if the type refers to a name that does not exist."""
    try:
        hash(kind)
    except TypeError:  # `Annotated` may hold anything
        return _adapter.__wrapped__(kind)
    return _adapter(kind)


@lru_cache(maxsize=1024)
def _adapter(kind: Any) -> TypeAdapter[Any]:
    _admit_typed_dicts(kind, set())
    adapter = TypeAdapter(kind)
    adapter.rebuild()
    return adapter


def _admit_typed_dicts(kind: Any, seen: set[type]) -> None:
    """Before Python 3.12, pydantic refuses `typing.TypedDict` and wants typing_extensions' own.

    So each one that `kind` refers to is given such a copy, which pydantic validates in its place.
    """
    inner = list(get_args(kind))
    cls = get_origin(kind) or kind
    is_record = isinstance(cls, type) and (
        issubclass(cls, dict | tuple) or dataclasses.is_dataclass(cls)
    )
    if is_record and cls not in seen:
        seen.add(cls)
        with suppress(NameError):  # pydantic will report a name that it cannot resolve either
            inner += get_type_hints(cls, localns={cls.__name__: cls}).values()
        if typing.is_typeddict(cls) and not hasattr(cls, "__get_pydantic_core_schema__"):
            _redirect_to_copy(cls)
    for each in inner:
        _admit_typed_dicts(each, seen)


def _redirect_to_copy(original: Any) -> None:
    hints = get_type_hints(original, localns={original.__name__: original}, include_extras=True)
    # Under `from __future__ import annotations`, only the hints know which keys are required.
    for name, hint in hints.items():
        if name in original.__optional_keys__ and get_origin(hint) not in (Required, NotRequired):
            hints[name] = NotRequired[hint]
    kept = ("__module__", "__doc__", "__pydantic_config__")
    body = {name: value for name, value in vars(original).items() if name in kept}
    bases: list[Any] = [typing_extensions.TypedDict]
    if parameters := getattr(original, "__parameters__", None):
        bases.append(Generic[parameters])  # type: ignore[index]
    copy: Any = types.new_class(
        original.__name__, bases, exec_body=lambda ns: ns.update(body, __annotations__=hints)
    )

    def schema(source: Any, handler: GetCoreSchemaHandler) -> Any:
        return handler.generate_schema(copy[get_args(source)] if get_args(source) else copy)

    original.__get_pydantic_core_schema__ = staticmethod(schema)
