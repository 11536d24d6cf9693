"""The columns of a table of results. Each record may bring new ones."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Protocol

from fanout_platform.contracts.runs import Result

# A record's result, and the cells that are copied from its row.
Outcome = tuple[Result, Mapping[str, Any] | None]
# Gives every outcome in the file's order, each time that it is called.
Outcomes = Callable[[], Iterable[Outcome]]
# What is kept of an outcome until the table is written.
Kept = tuple[Any, ...]
Convert = Callable[[Any], Any]

MOST_KEYS = 200


class Part:
    """The columns for one value of each record: one for each key that any of them has.

    If some value is no object, or the keys are too many, there is one column for the whole value.
    """

    def __init__(self, name: str, keys: Iterable[str] = ()) -> None:
        self.name = name
        self.keys = dict.fromkeys(keys)
        self.most_keys = len(self.keys) + MOST_KEYS
        self.is_whole = False

    def see(self, value: Any) -> None:
        if value is None or self.is_whole:
            return
        if type(value) is not dict:
            self.is_whole = True
        elif not self.keys.keys() >= value.keys():
            self.keys |= dict.fromkeys(value)
            self.is_whole = len(self.keys) > self.most_keys

    def titles(self, prefix: str = "") -> list[str]:
        return [self.name] if self.is_whole or not self.keys else [prefix + k for k in self.keys]

    def cells(self, value: Any) -> Iterable[Any]:
        return (value,) if self.is_whole or not self.keys else map((value or {}).get, self.keys)


class Copies(Part):
    """The file's own columns, of which there may be none, or as many as its first row has."""

    def __init__(self) -> None:
        super().__init__("columns")

    def see(self, value: Any) -> None:
        if value and not self.keys:
            self.most_keys = len(value) + MOST_KEYS
        super().see(value)

    def titles(self, prefix: str = "") -> list[str]:
        return super().titles(prefix) if self.keys else []

    def cells(self, value: Any) -> Iterable[Any]:
        return super().cells(value) if self.keys else ()


class Layout(Protocol):
    def keep(self, outcome: Outcome) -> Kept: ...
    def titles(self) -> list[str]: ...
    def cells(self, kept: Kept, own: Convert, copied: Convert) -> list[Any]:
        """`copied` converts the cells that come from the file, and `own` the others."""


class CapabilityLayout:
    """Programs rely on these titles, so on a clash it is the copied column that is renamed."""

    def __init__(self) -> None:
        self.copies, self.input, self.output = Copies(), Part("input"), Part("output")

    def keep(self, outcome: Outcome) -> Kept:
        run, columns = outcome
        self.copies.see(columns)
        self.input.see(run.input)
        self.output.see(run.output)
        last = run.error_reason, run.attempts, run.cost_usd, run.run_id, run.fanout_id
        return run.index + 1, run.status, columns, run.input, run.output, last

    def titles(self) -> list[str]:
        first = ["record", "status"]
        last = [*self.input.titles("input."), *self.output.titles("output.")]
        last += ["errorReason", "attempts", "costUsd", "runId", "fanoutId"]
        return [*first, *_apart(self.copies.titles(), first + last, "input."), *last]

    def cells(self, kept: Kept, own: Convert, copied: Convert) -> list[Any]:
        record, status, columns, value, output, last = kept
        rest = *self.input.cells(value), *self.output.cells(output), *last
        return [own(record), own(status), *map(copied, self.copies.cells(columns)), *map(own, rest)]


class PromptLayout:
    """The user's table with new columns. On a clash it is the new column that is renamed."""

    def __init__(self, fields: list[str]) -> None:
        self.copies, self.answer = Copies(), Part("result", fields)

    def keep(self, outcome: Outcome) -> Kept:
        run, columns = outcome
        answer = run.output["result"] if run.status == "completed" else None
        self.copies.see(columns)
        self.answer.see(answer)
        return columns, answer, run.status, run.error_reason, run.cost_usd, run.run_id

    def titles(self) -> list[str]:
        titles = self.copies.titles()
        titles += _apart(self.answer.titles(), titles, "output.")
        return titles + _apart(["status", "errorReason", "costUsd", "runId"], titles, "run.")

    def cells(self, kept: Kept, own: Convert, copied: Convert) -> list[Any]:
        columns, answer, *last = kept
        new = *self.answer.cells(answer), *last
        return [*map(copied, self.copies.cells(columns)), *map(own, new)]


def _apart(titles: list[str], others: list[str], prefix: str) -> list[str]:
    """The titles, with a prefix on each that is among the others."""
    clashing, taken, found = set(others), {*others, *titles}, []
    for title in titles:
        if title in clashing:
            while title in taken:
                title = prefix + title
            taken.add(title)
        found.append(title)
    return found
