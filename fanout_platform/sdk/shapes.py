"""The shapes of function that `map` takes, from which a type checker reads inputs and outputs."""

from collections.abc import Callable, Coroutine, Iterable, Mapping
from datetime import date, time, timedelta
from enum import Enum
from pathlib import PurePath
from typing import (
    TYPE_CHECKING,
    Any,
    ClassVar,
    Concatenate,
    Never,
    ParamSpec,
    Protocol,
    Self,
    SupportsFloat,
    TypeAlias,
    cast,
)
from uuid import UUID

from typing_extensions import TypeVar

if TYPE_CHECKING:
    from fanout_platform.sdk.context import Context


class Dataclass(Protocol):
    __dataclass_fields__: ClassVar[dict[str, Any]]


# What Fanout can store. Text, containers and pydantic's models are all iterable. As a bound, it
# tells an output from the coroutine that gives it, and a second input from `ctx`.
Value: TypeAlias = (
    Iterable[Any]
    | SupportsFloat
    | Dataclass
    | date
    | time
    | timedelta
    | UUID
    | Enum
    | PurePath
    | None
)
In = TypeVar("In", contravariant=True)
Out = TypeVar("Out", bound=Value, covariant=True, default=Any)
First = TypeVar("First", bound=Value)
Second = TypeVar("Second", bound=Value)

Gives: TypeAlias = Coroutine[Any, Any, Out] | Out
OneInput: TypeAlias = Callable[[In], Gives[Out]] | Callable[[In, "Context"], Gives[Out]]
ContextFirst: TypeAlias = Callable[["Context", In], Gives[Out]]
Fields: TypeAlias = Callable[Concatenate[First, Second, ...], Gives[Out]]
ContextAndFields: TypeAlias = Callable[Concatenate["Context", First, Second, ...], Gives[Out]]
NoInput: TypeAlias = Callable[[], Gives[Out]] | Callable[["Context"], Gives[Out]]

# mypy settles on the type of a literal such as [{"day": day}] before it reads a `Callable`, and so
# would find that it is no TypedDict. With these two, it reads the function first.
Container = TypeVar(
    "Container", bound=Mapping[Any, object] | list[Any] | set[Any] | tuple[Any, ...]
)
Rest = ParamSpec("Rest")
TakesContainer: TypeAlias = Callable[Concatenate[Container, Rest], Gives[Out]]
ReadLast: TypeAlias = Callable[[Container, Never], Never]  # no value is meant to be one


class ContextByName(Protocol[In, Out]):
    def __call__(self, input: In, /, *, ctx: "Context") -> Gives[Out]: ...


class Overloads(Protocol):
    """A method's overloads, which several methods can share."""

    @classmethod
    def of(cls, method: Callable[..., Any]) -> Self:
        """Give the method these overloads. It stays what it was."""
        return cast(Self, method)
