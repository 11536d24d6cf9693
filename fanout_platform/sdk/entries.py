"""What a running attempt can ask of its journal. Each entry's type parameter is its answer."""

import os
import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Generic, NamedTuple, TypeVar
from uuid import UUID

from fanout_platform.contracts.fanouts import Aggregate, AggregateRequest, DispatchRequest
from fanout_platform.observability.run_log import Chunk

T = TypeVar("T")

# `uuid4` lets go of the GIL, which a thread among a hundred takes long to get back.
_random = random.Random()
os.register_at_fork(after_in_child=_random.seed)


def _new_report() -> UUID:
    return UUID(int=_random.getrandbits(128))


class Entry(Generic[T]):
    __slots__ = ()


class Joined(NamedTuple):
    finished: bool
    # For each earlier attempt that parked on a fan-out to which no replay came back, its key.
    abandoned: Sequence[str] = ()
    aggregate: Aggregate | None = None  # the reply to the join's `read`, if that was quick to give


@dataclass(slots=True)
class Progress(Entry[None]):
    """The run does not wait for it to be stored."""

    summary: str


@dataclass(slots=True)
class Printed(Entry[None]):
    """What is new in the attempt's log. The worker sends it, and the run does not wait for it."""

    chunks: Sequence[Chunk]

    @property
    def size(self) -> int:
        return sum(len(text) for chunk in self.chunks for _, _, text in chunk.pieces)


@dataclass(slots=True)
class Spend(Entry[bool]):
    """Its answer, like a step's, is whether it is new."""

    input_tokens: int
    output_tokens: int
    cost_usd: float
    report: UUID = field(default_factory=_new_report)  # so that one which is sent twice counts once


@dataclass(slots=True)
class BudgetLeft(Entry[float | None]):
    """Its answer is the dollars left of the tightest `maxCostUsd` above the run, if any."""


@dataclass(slots=True)
class Reserve(Entry[int | None]):
    """Reserve the first of these costs that the budgets above the run can afford.

    Its answer is that cost's index, or None while other calls in flight leave no room for it.
    """

    call: UUID
    costs_usd: Sequence[Decimal]


@dataclass(slots=True)
class Release(Entry[None]):
    """The call has ended. If it may be billed though no spend was reported, it goes on counting."""

    call: UUID
    may_be_billed: bool = False


@dataclass(slots=True)
class SaveStep(Entry[bool]):
    name: str
    value: str  # as JSON text


@dataclass(slots=True)
class LoadSteps(Entry[dict[str, str]]):
    """One step's value by its name, or else all, with an empty text in place of a large one.

    With all come the waits that have ended, so that a replay needs one read.
    """

    name: str | None = None


@dataclass(slots=True)
class Dispatch(Entry[str]):
    """Its answer is the id of the run's fan-out with this key, which may have been made before."""

    key: str
    request: DispatchRequest
    internal: bool = False  # an execution's driver may use hidden capabilities


@dataclass(slots=True)
class Join(Entry[Joined | None]):
    """Its answer is None unless the run dispatched this fan-out."""

    fanout_id: str
    read: AggregateRequest | None = None  # what the run will ask for once it has ended


@dataclass(slots=True)
class Pause(Entry[bool]):
    """Its answer is whether other runs can have made progress meanwhile."""

    seconds: float


WAIT_PREFIX = "\0"  # `LoadSteps` gives each ended wait under this and its place, as no step's name
NO_VALUE = "-"  # what a sleep or a timeout ends with; no JSON is like it


class Waited(NamedTuple):
    key: int
    value: str | None  # the signal's JSON text or NO_VALUE, once the wait has ended
    seconds_left: float | None


@dataclass(slots=True, eq=False)
class Wait(Entry[Waited]):
    """Begin a sleep or a receive, unless an earlier attempt has, and end it if it can end now."""

    name: str
    seconds: float | None
    is_sleep: bool = False
    prompt: str | None = None
    schema: str | None = None  # as JSON text
    place: str = ""


@dataclass(slots=True)
class Refuse(Entry[bool]):
    """Drop the signal that a receive took. Its answer is False if the run has already used it."""

    place: str
    cause: str


@dataclass(slots=True)
class Withdraw(Entry[None]):
    """Forget a receive that the run's code cancelled, and pass on any signal that it had taken."""

    place: str


@dataclass(slots=True)
class CheckCache(Entry[bool]):
    """Its answer is whether to call the function. If not, the run has had a hit or is parked."""

    digest: str
    seconds: float


@dataclass(slots=True)
class OfferOutput(Entry[None]):
    """Give the cache this run's output or, with no digest, tell it that there will be none."""

    digest: str | None = None
    seconds: float = 0
    output: str = ""  # as JSON text
    summary: str = ""
    gives_up: bool = True  # if False, the run stays the leader unless it waits for a signal
