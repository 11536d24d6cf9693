"""An output and its annotation: checking one against the other, and reading it back as that type.

An output is stored for readers, by serialization alias and with computed fields. Its class does not
read that form, so the check looks at the value itself, and reading first undoes the differences.
"""

from collections.abc import Iterable, Mapping, Set
from contextlib import suppress
from dataclasses import MISSING
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import RootModel
from typing_extensions import is_typeddict

from fanout_platform.data import values
from fanout_platform.data.payloads import Unfit
from fanout_platform.data.typehints import Member, adapter_for, is_record_class, members_of


def names_a_record(kind: Any, enclosing: tuple[Any, ...] = ()) -> bool:
    """Whether a type is a model or a dataclass, or holds one, as `list[Verdict] | None` does."""
    cls, inner = get_origin(kind) or kind, _inner_types(kind)
    if is_typeddict(cls) and cls not in enclosing:
        inner += [member.kind for member in members_of(cls).values()]
    return is_record_class(cls) or any(names_a_record(each, (*enclosing, cls)) for each in inner)


def check(output: Any, kind: Any) -> None:
    """Raises `Unfit`, with the path, unless the output is a `kind` or is data that makes one."""
    if type(output) is not kind:
        read(output, kind)  # a dict may be in the stored form too, as from `model_dump`
    _check_instances(output)


def read(plain: Any, kind: Any) -> Any:
    """The stored JSON of an output as a `kind`, or `Unfit`."""
    return values.validate(adapter_for(kind), _as_input(plain, kind), by_name=True)


def _check_instances(value: Any) -> None:
    """pydantic trusts an instance, but a dataclass checks nothing and a model can be changed."""
    if isinstance(value, values.SCALARS):
        return
    parts: Iterable[tuple[Any, Any]] = ()
    if is_record_class(type(value)):
        for name, member in members_of(value.__class__).items():
            values.for_member(name, _check_member, getattr(value, name, MISSING), member)
    elif isinstance(value, Mapping):
        parts = value.items()
    elif isinstance(value, (*values.SEQUENCES, Set)):
        parts = enumerate(value)
    for step, part in parts:
        values.for_member(step, _check_instances, part)


def _check_member(value: Any, member: Member) -> None:
    if value is MISSING:
        raise Unfit("Field required", values.MISFIT)
    # A default need not fit its type, as in `name: str = None`.
    if value is not member.default and (adapter := values.adapter_if_any(member.kind)):
        values.validate(adapter, value, by_name=True)
    _check_instances(value)


def _as_input(plain: Any, kind: Any) -> Any:
    if not isinstance(plain, dict | list):
        return plain
    cls, inner = get_origin(kind) or kind, _inner_types(kind)
    if cls in (Union, UnionType):
        for choice in inner:
            with suppress(Unfit):
                read(plain, choice)
                return _as_input(plain, choice)
        return plain
    if cls is Annotated or not isinstance(cls, type):  # also Required and NotRequired
        return _as_input(plain, inner[0]) if inner else plain
    if issubclass(cls, RootModel):
        return _as_input(plain, cls.model_fields["root"].annotation)
    if isinstance(plain, dict) and (is_record_class(cls) or is_typeddict(cls)):
        return _record_as_input(plain, cls)
    if not inner:
        return plain
    if isinstance(plain, dict):
        return {key: _as_input(part, inner[-1]) for key, part in plain.items()}
    kinds = inner if cls is tuple and len(inner) == len(plain) else inner[:1] * len(plain)
    return list(map(_as_input, plain, kinds))


def _record_as_input(plain: dict[str, Any], cls: Any) -> dict[str, Any]:
    members, record = members_of(cls), {}
    keys = {written: (name, read_as) for name, written, read_as in values.field_keys(cls)}
    for key, part in plain.items():
        name, read_as = keys.get(key, (key, key))
        if member := members.get(name):
            if not (part is None and member.default is None):
                record[read_as] = _as_input(part, member.kind)
        elif key not in keys:  # otherwise it is a computed field
            record[key] = part
    return record


def _inner_types(kind: Any) -> list[Any]:
    arguments = get_args(kind)[:1] if get_origin(kind) is Annotated else get_args(kind)
    return [each for each in arguments if each is not ...]
