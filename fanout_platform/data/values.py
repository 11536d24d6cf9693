"""Python's everyday values as plain JSON: models, dataclasses, dates, sets and numpy's.

An output is written as pydantic writes it, for people and programs to read. An input or a typed
step is written as its type reads it, and is read back at once to prove that nothing is lost.
`payloads` loads this module only for values that are not plain JSON already.
"""

import dataclasses
import json
import math
import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Set
from contextlib import suppress
from datetime import datetime
from enum import Enum
from functools import lru_cache
from pathlib import PurePath
from typing import Any

from pydantic import (
    AliasChoices,
    BaseModel,
    RootModel,
    Secret,
    SecretBytes,
    SecretStr,
    TypeAdapter,
    ValidationError,
)
from pydantic_core import PydanticSerializationError, to_jsonable_python

from fanout_platform.data.payloads import Unfit
from fanout_platform.data.typehints import PYDANTIC_FIELDS, adapter_for, is_record_class, members_of

SECRETS = (Secret, SecretStr, SecretBytes)
SEQUENCES = (list, tuple, deque)
SCALARS = (str, int, float, type(None))
NOT_STORED = "cannot be stored"
MISFIT = "does not fit its type"


def json_form(value: Any, *, as_input: bool) -> Any:
    """Plain JSON for any value, or `Unfit`."""
    return _Writer(as_input).write(value)


def typed_json_form(value: Any, kind: Any) -> Any:
    """Plain JSON from which `read_typed` gives `value` as a `kind`, or `Unfit`."""
    adapter = adapter_for(kind)
    return _Writer(as_input=True).write_typed(validate(adapter, value), adapter)


def read_typed(stored: str, kind: Any) -> Any:
    adapter = adapter_for(kind)
    value = validate(adapter, json.loads(stored), by_name=True)
    # A step that was stored with no type has serialization aliases as its keys. Unless they are
    # renamed, a field with a different validation alias would silently get its default.
    plain = json.loads(stored)
    renamed = _Writer(as_input=True, only_renames=True).adjust(value, plain)
    return value if renamed == plain else validate(adapter, renamed, by_name=True)


def read(adapter: TypeAdapter[Any], plain: Any, **options: Any) -> Any:
    """JSON has no dates or tuples, so even a strict type must take them as text and lists."""
    return adapter.validate_python(plain, strict=False, **options)


@dataclasses.dataclass
class _Writer:
    """Writes containers itself, and has pydantic write models and dataclasses."""

    as_input: bool  # write models as their classes read them
    only_renames: bool = False  # `adjust` changes keys, but keeps defaults and the order of sets
    saw_nan: bool = False
    enclosing: set[int] = dataclasses.field(default_factory=set)  # to find cycles

    def write(self, value: Any) -> Any:
        if isinstance(value, SCALARS):
            return _checked_scalar(value)
        if id(value) in self.enclosing:
            raise Unfit("it contains itself")
        self.enclosing.add(id(value))
        plain = self._write_object(value)
        self.enclosing.remove(id(value))
        return plain

    def _write_object(self, value: Any) -> Any:
        if isinstance(value, SEQUENCES):
            return [for_member(index, self.write, item) for index, item in enumerate(value)]
        if is_record_class(type(value)):
            if self.as_input and (adapter := adapter_if_any(type(value))):
                return self.write_typed(value, adapter)
            return self._dump(value, adapter_for(Any))
        if isinstance(value, Mapping):
            plain = {self._key(k): for_member(k, self.write, v) for k, v in value.items()}
            if len(plain) < len(value):
                raise Unfit("two keys would be written alike")
            return plain
        if isinstance(value, Set):
            return sorted(self._write_object(list(value)), key=_set_order)
        if _is_numpy(value):
            return self.write(_from_numpy(value))
        if isinstance(value, Enum):
            return self.write(value.value)
        if isinstance(value, PurePath):
            return str(value)
        _refuse_secret(value)
        # pydantic would guess at the encoding of bytes, and use an iterator up.
        if not isinstance(value, bytes | bytearray | Iterator):
            with suppress(PydanticSerializationError, TypeError):
                return to_jsonable_python(value)
        raise Unfit(f"a value of type {type(value).__name__} has no JSON form")

    def _key(self, key: Any) -> Any:
        with suppress(Unfit):
            if isinstance(plain := self.write(key), SCALARS):
                return plain
        raise Unfit(f"a key of type {type(key).__name__} has no JSON form")

    def write_typed(self, value: Any, adapter: TypeAdapter[Any]) -> Any:
        plain = self._dump(value, adapter)
        # It is read back from a copy, because a validator may change what it is given.
        _check_equal(value, validate(adapter, json.loads(json.dumps(plain))))
        return plain

    def _dump(self, value: Any, adapter: TypeAdapter[Any]) -> Any:
        options: dict[str, Any] = {"round_trip": self.as_input, "warnings": False}
        self.saw_nan = False
        try:
            dumped = adapter.dump_python(
                value, mode="json", by_alias=True, fallback=_from_numpy, **options
            )
        except (TypeError, ValueError) as error:
            # pydantic does not say where, so the fields are tried one by one.
            _Writer(as_input=False).write(_fields(value) if is_record_class(type(value)) else value)
            raise Unfit(str(error)) from None
        plain = self.adjust(value, dumped)
        if self.saw_nan:
            # pydantic turns a NaN in an untyped field into null. Writing it again raises
            # `Unfit`, unless a serializer of the user's has replaced the NaN.
            self.write(adapter.dump_python(value, by_alias=False, **options))
        return plain

    def adjust(self, value: Any, dumped: Any) -> Any:
        """Correct what pydantic wrote for `value`: sort sets, and key an input as it is read.

        A part that a custom serializer gave another shape is left as it is.
        """
        if isinstance(value, SCALARS):
            self.saw_nan |= isinstance(value, float) and not math.isfinite(value)
            return dumped
        if self.as_input:
            _refuse_secret(value)
            if isinstance(value, Iterator):
                raise Unfit("an iterator is used up by reading it. Pass a list", NOT_STORED)
        if isinstance(value, RootModel):
            return self.adjust(value.root, dumped)
        if _is_numpy(value):
            return self.adjust(_from_numpy(value), dumped)
        if isinstance(dumped, dict):
            members, adjusted = _members(value, dumped), {}
            omits = self.as_input and not self.only_renames
            left_out = _invalid_defaults(value.__class__) if omits else {}
            for key, part in dumped.items():
                name, member, read_as = members.get(key, (key, None, key))
                part = for_member(name, self.adjust, member, part)
                if not (key in members and name in left_out and (member == left_out[name]) is True):
                    adjusted[read_as if self.as_input else key] = part
            return adjusted
        is_list = isinstance(dumped, list) and isinstance(value, (*SEQUENCES, Set))
        if is_list and len(value) == len(dumped):
            pairs = enumerate(zip(value, dumped, strict=True))
            items = [for_member(index, self.adjust, *pair) for index, pair in pairs]
            sorts = isinstance(value, Set) and not self.only_renames
            return sorted(items, key=_set_order) if sorts else items
        return dumped


def validate(adapter: TypeAdapter[Any], plain: Any, **options: Any) -> Any:
    try:
        return read(adapter, plain, **options)
    except ValidationError as error:
        first = error.errors(include_url=False, include_input=False)[0]
        raise Unfit(first["msg"], MISFIT, first["loc"]) from None


def for_member(step: Any, function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function on a member of a value. If it raises `Unfit`, `step` joins the path."""
    try:
        return function(*arguments)
    except Unfit as error:
        error.path.insert(0, step)
        raise


def _members(value: Any, dumped: dict[str, Any]) -> dict[str, tuple[Any, Any, str]]:
    """For each key that pydantic wrote: the member's name, its value, and its key in an input."""
    if keys := field_keys(value.__class__):
        extra = getattr(value, "__pydantic_extra__", None) or {}
        return {key: (key, member, key) for key, member in extra.items()} | {
            written: (name, getattr(value, name, None), read_as)
            for name, written, read_as in keys
            if written in dumped
        }
    given = _fields(value) if is_record_class(type(value)) else value
    if not isinstance(given, Mapping):
        return {}
    # Dates as keys and aliases from an enclosing model change the keys, but not their order.
    in_order = len(given) == len(dumped) and given.keys() != dumped.keys()
    written = dumped if in_order else given
    return {key: (name, given[name], key) for key, name in zip(written, given, strict=True)}


def _checked_scalar(scalar: Any) -> Any:
    if isinstance(scalar, float) and not math.isfinite(scalar):
        raise Unfit(f"{scalar} is not a number that JSON can hold")
    if isinstance(scalar, int) and scalar.bit_length() > 64:
        try:
            str(scalar)
        except ValueError:
            raise Unfit(f"it has more than {sys.get_int_max_str_digits():,} digits") from None
    return scalar


def _set_order(plain: Any) -> tuple[int, Any]:
    """A sort key for a set's members, whose own order differs between processes and replays."""
    if isinstance(plain, int | float):
        return 1, plain
    if isinstance(plain, str):
        return 2, plain
    return (0, 0) if plain is None else (3, json.dumps(plain))


def _refuse_secret(value: Any) -> None:
    if isinstance(value, SECRETS):
        raise Unfit(
            "it is a secret, and what Fanout stores can be read back. Pass the name of a secret "
            "that the worker looks up",
            NOT_STORED,
        )


def _is_numpy(value: Any) -> bool:
    numpy = sys.modules.get("numpy")  # a program that has such values has imported it
    return numpy is not None and isinstance(value, (numpy.ndarray, numpy.generic))


def _from_numpy(value: Any) -> Any:
    if not _is_numpy(value):
        raise TypeError(f"a value of type {type(value).__name__} has no JSON form")
    # `tolist` gives a count for a time in nanoseconds, and leaves a long double as it is.
    wanted = {"f": "float64", "c": "complex128"}.get(value.dtype.kind)
    if value.dtype.kind in "mM" and value.dtype.name.endswith("[ns]"):
        wanted = f"{value.dtype.kind}8[us]"
    return (value.astype(wanted) if wanted else value).tolist()


def _fields(record: Any) -> dict[str, Any]:
    if isinstance(record, BaseModel):
        names, extra = list(type(record).model_fields), record.model_extra or {}
    else:
        names, extra = [field.name for field in dataclasses.fields(record)], {}
    return {name: getattr(record, name, None) for name in names} | extra


def adapter_if_any(kind: Any) -> TypeAdapter[Any] | None:
    """None for a type that pydantic cannot read, which no capability can ask for either."""
    with suppress(NameError, TypeError, RuntimeError):
        return adapter_for(kind)
    return None


@lru_cache(maxsize=1024)
def field_keys(cls: Any) -> list[tuple[str, str, str]]:
    """Each field of a pydantic class: its name, the key it is written under, and the one read."""
    config = getattr(cls, "model_config", None) or getattr(cls, "__pydantic_config__", {})
    keys = []
    for name, field in getattr(cls, PYDANTIC_FIELDS, {}).items():
        alias = field.validation_alias if config.get("validate_by_alias", True) else None
        choices = alias.choices if isinstance(alias, AliasChoices) else [alias or name]
        paths = [[each] if isinstance(each, str) else each.path for each in choices]
        # As in pydantic's JSON Schema, which the input must fit.
        read_as = next((str(path[0]) for path in paths if len(path) == 1), name)
        keys.append((name, field.serialization_alias or name, read_as))
    for name, field in getattr(cls, "__pydantic_computed_fields__", {}).items():
        keys.append((name, field.alias or name, field.alias or name))
    return keys


@lru_cache(maxsize=1024)
def _invalid_defaults(cls: Any) -> dict[str, Any]:
    """Defaults that miss their field's type, as in `name: str = None`, and so must be left out."""
    unfit = {}
    for name, (annotation, _, default) in members_of(cls).items() if is_record_class(cls) else ():
        if default is not dataclasses.MISSING and (adapter := adapter_if_any(annotation)):
            try:
                _Writer(as_input=True).write_typed(default, adapter)
            except Exception:  # a validator may raise anything, since it never sees a default
                unfit[name] = default
    return unfit


def _check_equal(given: Any, back: Any) -> None:
    """Raises `Unfit` at the first place where what was read back differs from what was given."""
    with suppress(ValueError):  # numpy's arrays have no truth value
        if given == back:
            return
    same_type = type(given) is type(back)
    if same_type and is_record_class(type(given)):
        _check_equal(_comparable_state(given), _comparable_state(back))
    elif isinstance(given, Mapping) and isinstance(back, Mapping) and given.keys() == back.keys():
        for key in given:
            for_member(key, _check_equal, given[key], back[key])
    elif same_type and isinstance(given, SEQUENCES) and len(given) == len(back):
        for index, pair in enumerate(zip(given, back, strict=True)):
            for_member(index, _check_equal, *pair)
    elif not same_type:
        raise Unfit(
            f"this {type(given).__name__} would come back as {type(back).__name__}. "
            "Annotate the field with the type that it holds",
            NOT_STORED,
        )
    elif not _is_alike(given, back):
        raise Unfit(
            "it would come back with another value. Look for an alias, an exclusion, a serializer "
            "or a validator that changes it",
            NOT_STORED,
        )


def _comparable_state(record: Any) -> dict[str, Any]:
    """Its fields, and the private attributes that hold data rather than a lock or a cache."""
    state = _fields(record)
    for name, private in getattr(record, "__private_attributes__", {}).items():
        value = getattr(record, name, None)
        if not private.default_factory:
            state[name] = value if isinstance(value, SCALARS) else None
    return state


def _is_alike(given: Any, back: Any) -> bool:
    """For values of one type that `==` cannot judge."""
    if isinstance(given, datetime):  # `==` is false across zones when the clocks go back
        return bool(given.isoformat() == back.isoformat())
    if _is_numpy(given):
        return bool(given.tolist() == back.tolist())
    return given.__class__.__eq__ is object.__eq__ and not isinstance(given, Enum)
