"""The refusals that a dispatch can meet, on a server and in `testing` alike."""

import math
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Protocol

from fanout_platform.errors import FanoutError, LimitExceeded, did_you_mean

WIDTH, DEPTH, DESCENDANTS = 100, 3, 250
DESCENDANTS_PER_WIDTH = 2.5
LARGEST_CLAIM = 250  # runs that a worker process takes at once
UNSTARTED_OVER_BUDGET = "budget_exceeded: maxCostUsd was spent before it started"
TIMED_OUT = "timed_out: the fan-out reached its timeoutSeconds"


class TreeLimits(Protocol):
    @property
    def organization(self) -> str: ...
    @property
    def width(self) -> int: ...
    @property
    def depth(self) -> int: ...
    @property
    def descendants(self) -> int: ...


def check_width(limits: TreeLimits, width: int) -> None:
    if width > limits.width:
        raise LimitExceeded(
            "width_exceeded",
            f"{width:,} tasks are more than the {limits.width:,} allowed in one dispatch. "
            f"Send fewer, or have an operator run: fanout limits {limits.organization} "
            f"--width {width}",
        )


def check_depth(limits: TreeLimits, depth: int) -> None:
    if depth > limits.depth:
        raise LimitExceeded(
            "depth_exceeded",
            f"This fan-out would be at level {depth}, past the limit of {limits.depth}. "
            "Do the work in this run, or have an operator run: "
            f"fanout limits {limits.organization} --depth {depth}",
        )


def check_descendants(limits: TreeLimits, existing: int, added: int) -> None:
    if existing + added > limits.descendants:
        suggested = math.ceil((existing + added) * DESCENDANTS_PER_WIDTH)
        raise LimitExceeded(
            "descendants_exceeded",
            f"{added:,} more runs would pass the limit of {limits.descendants:,} under one root, "
            f"which has room for {max(limits.descendants - existing, 0):,}. Dispatch fewer, or "
            f"have an operator run: fanout limits {limits.organization} --descendants {suggested}",
        )


def budget_spent() -> LimitExceeded:
    return LimitExceeded(
        "budget_exceeded", "The budget above this run is spent. Retry with a higher maxCostUsd."
    )


def first_affordable(costs_usd: Sequence[Decimal], budgets: Iterable[tuple[Decimal, str]]) -> int:
    """The index of the first cost that fits what is left of each of these named budgets."""
    left, name = min(budgets, default=(costs_usd[0], ""))
    for index, cost_usd in enumerate(costs_usd):
        if cost_usd <= left:
            return index
    raise LimitExceeded(
        "budget_exceeded",
        f"The next model call could cost ${float(costs_usd[-1]):g}, and "
        f"${max(float(left), 0):g} is left of {name}.",
    )


def unknown_capability(index: int, name: str, known: Iterable[str]) -> FanoutError:
    hint = capability_hint(name, known)
    remedy = hint or "See the capabilities list, or start a worker that has it."
    return FanoutError(
        "unknown_capability", f"tasks[{index}]: this tenant has no capability {name!r}. {remedy}"
    )


def capability_hint(name: str, known: Iterable[str]) -> str | None:
    if name == "agent.run":
        return "A worker offers it when it is started with FANOUT_MODEL set."
    return did_you_mean(name, known)
