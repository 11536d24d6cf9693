"""What `map` is in the clients, in `ctx` and in `Harness`: its tasks, and its reply."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, Generic, NamedTuple

from fanout_platform.contracts.base import Output
from fanout_platform.contracts.fanouts import Aggregate, Child
from fanout_platform.contracts.paging import Flow
from fanout_platform.contracts.runs import RESULT, Result, ResultRequest
from fanout_platform.errors import ChildFailed, FanoutError


class Target(NamedTuple):
    """The capability that is mapped."""

    name: str
    read_output: Callable[[Any, str], Any] | None = None  # known if its function was given

    @classmethod
    def of(cls, capability: str | Callable[..., Any]) -> "Target":
        if not callable(capability):
            return cls(capability)
        # A program that gives only names need not load this, and it imports `Context`.
        from fanout_platform.sdk.capabilities import declaration_of

        declaration = declaration_of(capability)
        return cls(declaration.name, declaration.read_output)

    def tasks(self, inputs: Iterable[Any]) -> list[dict[str, Any]]:
        if isinstance(inputs, str | bytes | dict):  # which would give its letters or its keys
            raise FanoutError(
                "invalid_request", "inputs: give a list. Put [ ] around a single input."
            )
        return [{"capabilityName": self.name, "input": each} for each in inputs]

    def typed(self, output: Any, run_id: str) -> Any:
        return self.read_output(output, run_id) if self.read_output else output

    def typed_record(self, record: Result) -> Result:
        if self.read_output and record.status == "completed":
            record.output = self.read_output(record.output, record.run_id)
        return record


class Ending:
    """The ended children of a map, which are fetched and converted when they are first needed."""

    def __init__(self, target: Target, fetch: Callable[[], Aggregate]) -> None:
        self.target, self._fetch = target, fetch

    @cached_property
    def done(self) -> Aggregate:
        return self._fetch()

    @cached_property
    def succeeded(self) -> dict[int, Any]:
        return {
            index: self.target.typed(child.output, child.run_id)
            for index, child in enumerate(self.done.children)
            if child.status == "completed"
        }

    @cached_property
    def outputs(self) -> list[Any]:
        done = self.done
        if others := [each for each in enumerate(done.children) if each[1].status != "completed"]:
            raise _child_failed(done, others)
        if len(done.children) < done.total_children:
            raise FanoutError("not_finished", f"A retry has reopened {done.fanout_id}.")
        return list(self.succeeded.values())


class Mapped(Aggregate, Generic[Output]):
    """The reply of `map`: an aggregate that can also give its children's outputs."""

    __slots__ = ("_ending",)  # pydantic neither compares nor pickles a slot

    @classmethod
    def of(cls, reply: Aggregate, ending: Ending) -> "Mapped[Any]":
        mapped = cls.__new__(cls)
        mapped.__setstate__(reply.__getstate__())
        object.__setattr__(mapped, "_ending", ending)
        return mapped

    @property
    def outputs(self) -> list[Output]:
        """Every child's output, in task order. Raises `ChildFailed` unless all have succeeded."""
        return _own_ending(self).outputs

    @property
    def succeeded(self) -> dict[int, Output]:
        """The outputs of the children that have succeeded, by their task's index."""
        return _own_ending(self).succeeded

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Aggregate) and vars(self) == vars(other)


def ending_of(reply: object) -> Ending | None:
    return getattr(reply, "_ending", None)


def with_whole_outputs(done: Aggregate) -> Flow[Aggregate]:
    """An aggregate includes only the start of a large output, so this reads the rest."""
    for child in done.children:
        if child.output_truncated:
            whole = yield RESULT, ResultRequest(run_id=child.run_id, include_input=False)
            child.output, child.output_truncated = whole.output, False
    return done


def _own_ending(reply: Aggregate) -> Ending:
    if ending := ending_of(reply):
        return ending
    raise FanoutError("no_outputs", "A copy of map's reply has no outputs. Use the reply itself.")


def _child_failed(done: Aggregate, others: list[tuple[int, Child]]) -> ChildFailed:
    # The failure says more than the cancels that it may have caused.
    index, child = min(others, key=lambda each: each[1].status != "failed")
    return ChildFailed(
        "child_failed",
        f"{len(others):,} of {done.total_children:,} children of {done.fanout_id} did not succeed. "
        f"inputs[{index}] ({child.run_id}) ended as {child.status}: {child.error_reason}",
    )
