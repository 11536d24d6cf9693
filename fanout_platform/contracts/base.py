"""What every operation is made of."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from functools import cache, cached_property
from typing import Annotated, Any, Generic, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic.alias_generators import to_camel
from typing_extensions import TypeVar

from fanout_platform.data.payloads import spell_path
from fanout_platform.errors import FanoutError

MAX_WAIT_SECONDS = 300
SHOWN_MISTAKES = 3
MOST_FIELDS = 100
JSON_LINES = "application/jsonl"
EVENT_STREAM = "text/event-stream"
TOTAL_HEADER = "Fanout-Total"  # how many lines a whole stream has
_PLAIN = {str, int, float, bool, dict, type(None)}


class Role(StrEnum):
    """What a key may do. Every role but a worker's may read."""

    READER = "reader"
    DISPATCHER = "dispatcher"
    APPROVER = "approver"
    WORKER = "worker"


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("it cannot hold a NUL character")
    return text


Text = Annotated[str, Field(max_length=255), AfterValidator(_without_nul)]
Count = Annotated[int, Field(ge=1, le=2**31 - 1)]
WaitSeconds = Annotated[
    float,
    Field(ge=0, le=MAX_WAIT_SECONDS, description="Wait this long at most for it to end."),
]
Cursor = Annotated[
    str, Field(pattern=r"^[0-9a-z_]{1,40}$", description="The nextCursor of the page before.")
]


class Message(BaseModel):
    """What requests and replies share. In JSON, their fields are in camel case."""

    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True, defer_build=True)

    def wire(self) -> dict[str, Any]:
        """pydantic's own JSON methods would refuse the lone surrogates that payloads may hold."""
        given, aliases = self.__pydantic_fields_set__, _aliases(type(self))
        return {
            aliases[name]: value if type(value) in _PLAIN else _wire_value(value)
            for name, value in vars(self).items()
            if name in given
        }


class Request(Message):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _few_fields(cls, fields: Any) -> Any:
        """Refuse a flood of unknown fields early, because pydantic would describe each one."""
        if type(fields) is dict and len(fields) > MOST_FIELDS:
            known = {*cls.model_fields, *map(to_camel, cls.model_fields)}
            first = next(name for name in fields if name not in known)
            raise ValueError(f"{ascii(first)[:120]} is an unknown field, among {len(fields):,}")
        return fields

    @classmethod
    def parse(cls, fields: Any, *, strict: bool = True, by_name: bool = True) -> Self:
        """Validate `fields`. Turn off `strict` for a query string, and `by_name` for JSON."""
        try:
            return cls.model_validate(fields, strict=strict, by_alias=True, by_name=by_name)
        except ValidationError as error:
            raise FanoutError("invalid_request", describe_mistakes(error)) from None

    @classmethod
    def by_python_names(cls, fields: dict[str, Any]) -> dict[str, Any]:
        names = {field.alias: name for name, field in cls.model_fields.items()}
        return {names.get(key) or key: value for key, value in fields.items()}

    @classmethod
    def without_nulls(cls, fields: dict[str, Any]) -> dict[str, Any]:
        """Drop the options that are null, which is how programs and models leave one unset."""
        names = _optional(cls)
        return {k: value for k, value in fields.items() if value is not None or k not in names}


class Reply(Message):
    """A field that was never set is left out of the JSON, which keeps replies short."""

    @classmethod
    def from_row(cls, row: object, **given: Any) -> Self:
        """The required fields that are not given come from the row's attributes of their names."""
        rest = _aliases(cls).keys() - _optional(cls) - given.keys()
        return cls(**{name: getattr(row, name) for name in rest}, **given)


class Listing(Reply):
    # This reply acts as the list in its first field, as in `for each in client.list()`.

    def __iter__(self) -> Any:
        return iter(self._items())

    def __len__(self) -> int:
        return len(self._items())

    def __getitem__(self, index: Any) -> Any:
        return self._items()[index]

    def _items(self) -> Any:
        return getattr(self, next(iter(type(self).model_fields)))


@cache
def _aliases(kind: type[BaseModel]) -> dict[str, str]:
    return {name: field.alias or name for name, field in kind.model_fields.items()}


@cache
def _optional(kind: type[BaseModel]) -> set[str]:
    """Both spellings of each field that has a default."""
    names = {name for name, field in kind.model_fields.items() if not field.is_required()}
    return names | {_aliases(kind)[name] for name in names}


def _wire_value(value: Any) -> Any:
    kind = type(value)
    if kind is list and value and isinstance(value[0], Message):
        return [_wire_value(item) for item in value]
    if kind is datetime:
        return value.isoformat().replace("+00:00", "Z")
    # Not isinstance, which is slow on pydantic's classes.
    return value.wire() if Message in kind.__mro__ else value


def describe_mistakes(error: ValidationError) -> str:
    mistakes = error.errors(include_url=False, include_input=False)
    lines = [_describe(mistake) for mistake in mistakes[:SHOWN_MISTAKES]]
    if len(mistakes) > SHOWN_MISTAKES:
        lines.append(f"and {len(mistakes) - SHOWN_MISTAKES} more")
    return "; ".join(lines) + "."


def _describe(mistake: Mapping[str, Any]) -> str:
    place = spell_path(mistake["loc"]).removeprefix(".")
    if mistake["type"] == "value_error":  # from a validator of ours, so drop pydantic's prefix
        return ": ".join(filter(None, [place, mistake["msg"].removeprefix("Value error, ")]))
    plain = {"extra_forbidden": "unknown field", "model_type": "Input should be an object"}
    return f"{place or 'the value'}: {plain.get(mistake['type'], mistake['msg'])}"


Output = TypeVar("Output", default=Any)  # of a capability
R = TypeVar("R", bound=Reply)
Q = TypeVar("Q", bound=Request, default=Request, covariant=True)


@dataclass(frozen=True, kw_only=True)
class Operation(Generic[R, Q]):
    """One definition, from which REST, MCP, the command and the clients are all made.

    The app that carries it out binds a function to it, in its `apps.py`.
    """

    name: str
    command: str  # `fanout COMMAND`, and the client's method
    verb: Literal["GET", "POST", "PATCH", "DELETE"]
    path: str  # its {placeholders} are fields of the request, by their Python names
    description: str
    request: type[Q]
    reply: type[R]
    role: Role = Role.READER
    also_positional: tuple[str, ...] = ()
    status: int = 200
    on_mcp: bool = True
    streams: bool = False  # the answer is any number of replies, as JSON Lines
    live: bool = False  # the answer is replies as they come about, as server-sent events

    @property
    def read_only(self) -> bool:
        return self.role is Role.READER

    @cached_property
    def path_fields(self) -> list[str]:
        return re.findall(r"{(\w+)}", self.path)

    @cached_property
    def positional(self) -> list[str]:
        """The fields that the command and the clients take by position."""
        return [*self.path_fields, *self.also_positional]
