"""Runs and fan-outs, as a harness keeps them."""

import json
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from functools import cached_property
from typing import Any
from uuid import UUID, uuid4

from fanout_platform.contracts.fanouts import FanoutStatus, RunStatus
from fanout_platform.contracts.insight import ReasonCode
from fanout_platform.contracts.limits import TIMED_OUT, first_affordable
from fanout_platform.contracts.logs import LogLine
from fanout_platform.contracts.scheduling import STOPPED_EARLY, StopAfter
from fanout_platform.contracts.signals import Question
from fanout_platform.data.summaries import clip, summarize
from fanout_platform.sdk.capabilities import Capability
from fanout_platform.sdk.outcomes import Retry
from fanout_platform.testing.clock import Clock
from fanout_platform.testing.waits import Mailbox


@dataclass(eq=False)
class Run:
    """A run, with all that happened in it. `input` and `output` are JSON text."""

    fanout: "Fanout" = field(repr=False)
    index: int
    capability: Capability = field(repr=False)
    input: str
    label: str | None = None
    run_id: str = field(default_factory=lambda: f"run_{uuid4().hex}")
    status: RunStatus = "pending"
    output: str | None = None
    summary: str | None = None
    error: str | None = None
    attempts: int = 0
    losses: int = 0
    descendants: int = 1  # in a job, where each run has a root's cap and counts against it
    cost_usd: Decimal = Decimal(0)
    started_at: datetime | None = None
    completed_at: datetime | None = None
    steps: dict[str, str] = field(default_factory=dict)
    progress: list[str] = field(default_factory=list)
    log: list[LogLine] = field(default_factory=list, repr=False)
    deferrals: list[Retry] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)  # why signals were dropped
    exceptions: list[BaseException] = field(default_factory=list)
    dispatched: dict[str, "Fanout"] = field(default_factory=dict, repr=False)
    wait_reason: ReasonCode | None = None
    waits_for: "Fanout | None" = field(default=None, repr=False)
    delegated_to: "Fanout | None" = field(default=None, repr=False)
    saved_usd: Decimal | None = None  # if it was a hit
    is_uncacheable: bool = field(default=False, repr=False)  # it used what its key does not cover

    @property
    def cached(self) -> bool:
        return self.saved_usd is not None

    @property
    def capability_name(self) -> str:
        return self.capability.name

    @property
    def ended(self) -> bool:
        return self.completed_at is not None

    @cached_property
    def mailbox(self) -> Mailbox:
        return Mailbox(self.fanout.clock)

    def enqueue(self) -> None:
        self._stop_waiting("pending")
        self.fanout.lineage()[0].queue.append(self)

    def park(self, reason: ReasonCode, until: datetime | None = None) -> None:
        """It is queued again at `until`, unless something does that sooner."""
        self.status, self.wait_reason = "waiting", reason
        if until:
            self.fanout.clock.set_alarm(self, until, self.enqueue)

    def _stop_waiting(self, status: RunStatus) -> None:
        self.status, self.wait_reason, self.waits_for = status, None, None
        self.fanout.clock.clear_alarm(self)

    def complete(self, output: str, summary: str | None = None) -> None:
        self.output, self.summary = output, summary or summarize(json.loads(output), output)
        self._end("completed")

    def fail(self, error: str, status: RunStatus = "failed") -> None:
        """End the run with an error, and cancel whatever it dispatched."""
        self.output, self.error, self.summary = None, error, clip(error)
        self._end(status)
        for nested in self.dispatched.values():
            nested.cancel()

    def _end(self, status: RunStatus) -> None:
        self._stop_waiting(status)
        self.completed_at = self.fanout.clock.now
        self.fanout.unfinished -= 1
        self.fanout.feed.append(self)
        self.fanout.start_next()
        if not self.fanout.unfinished:
            self.fanout.end()
        if self.fanout.stop_after and not self.fanout.verdict:
            self.fanout.stop_if_decided(self.fanout.stop_after)


@dataclass(eq=False)
class Fanout:
    clock: Clock
    parent: Run | None = None
    max_cost_usd: float | None = None
    previous: "Fanout | None" = None
    fanout_id: str = field(default_factory=lambda: f"fan_{uuid4().hex}")
    runs: list[Run] = field(default_factory=list)
    feed: list[Run] = field(default_factory=list)  # its runs, in the order in which they ended
    queue: deque[Run] = field(default_factory=deque)  # of a root, for its whole tree
    held_back: deque[Run] = field(default_factory=deque)  # by maxParallel
    deadline: datetime | None = None  # its own, or an earlier one above it
    awaited_by: int = 0  # the parent's last attempt to park on it, until it is joined
    timed_out: bool = False
    stop_after: StopAfter | None = None
    verdict: FanoutStatus | None = None  # the status that `stop_after` has decided on
    fresh: bool = False
    unfinished: int = 0
    descendants: int = 0
    is_job: bool = False
    start: datetime | None = None
    cost_usd: Decimal = Decimal(0)
    reserved: dict[UUID, Decimal] = field(default_factory=dict)  # for model calls in flight
    unanswered_usd: Decimal = Decimal(0)  # reserved for calls that may be billed

    def end(self) -> None:
        self.clock.clear_alarm(self)
        if self.parent and self.parent.waits_for is self:
            self.parent.enqueue()

    def start_next(self) -> None:
        if self.held_back and not (run := self.held_back.popleft()).ended:
            run.enqueue()

    def cancel(self) -> None:
        for run in self.all_runs():
            if not run.ended:
                run.fail("cancelled", "cancelled")

    def time_out(self) -> None:
        for run in self.runs:
            for nested in run.dispatched.values():
                if nested.unfinished:
                    nested.time_out()
        self.timed_out = True
        self._cancel_rest(TIMED_OUT)

    def stop_if_decided(self, counts: StopAfter) -> None:
        if counts.successes and self.count("completed") >= counts.successes:
            self.verdict = "completed"
        elif counts.failures and self.count("failed") >= counts.failures and not self.over_budget:
            self.verdict = "failed"
        if self.verdict:
            self._cancel_rest(STOPPED_EARLY)

    def _cancel_rest(self, error: str) -> None:
        for run in self.runs:
            if not run.ended:
                run.fail(error, "cancelled")

    def lineage(self) -> list["Fanout"]:
        """From the root down to this one."""
        return [*self.parent.fanout.lineage(), self] if self.parent else [self]

    def capped_by(self) -> "Fanout | Run":
        """What holds the count of descendants that this fan-out's runs add to."""
        root, *below = self.lineage()
        return below[0].parent if root.is_job and below and below[0].parent else root

    def all_runs(self) -> Iterator[Run]:
        for run in self.runs:
            yield run
            for nested in run.dispatched.values():
                yield from nested.all_runs()

    def subtree(self) -> list["Fanout"]:
        return [self, *(each for run in self.all_runs() for each in run.dispatched.values())]

    @property
    def is_fresh(self) -> bool:
        return any(each.fresh for each in self.lineage())

    @property
    def saved_usd(self) -> Decimal:
        return sum((run.saved_usd or Decimal(0) for run in self.all_runs()), Decimal(0))

    def savings(self) -> dict[str, Any]:
        if self.unfinished or not any(run.cached for run in self.all_runs()):
            return {}
        hits = sum(run.cached for run in self.runs)
        return {"cached_children": hits, "saved_usd": float(self.saved_usd)}

    def has_work_left(self) -> bool:
        """Here or below, where there may be work that no run has joined."""
        return bool(self.unfinished) or not all(run.ended for run in self.all_runs())

    def questions(self) -> list[Question]:
        asking = (run for run in self.all_runs() if not run.ended)
        return [each for run in asking for each in run.mailbox.questions(run.run_id)]

    def count(self, status: RunStatus) -> int:
        return sum(run.status == status for run in self.runs)

    @property
    def budget_left(self) -> Decimal | None:
        capped = (each for each in self.lineage() if each.max_cost_usd is not None)
        return min((Decimal(str(f.max_cost_usd)) - f.cost_usd for f in capped), default=None)

    def reserve(self, call: UUID, costs_usd: Sequence[Decimal]) -> int | None:
        capped = (each for each in self.lineage() if each.max_cost_usd is not None)
        left = {f: Decimal(str(f.max_cost_usd)) - f.cost_usd - f.unanswered_usd for f in capped}
        named = [(left[f], f"the maxCostUsd of ${f.max_cost_usd:g}") for f in left]
        cost_usd = costs_usd[choice := first_affordable(costs_usd, named)]
        if any(cost_usd > left[each] - sum(each.reserved.values()) for each in left):
            return None
        for each in left:
            each.reserved[call] = cost_usd
        return choice

    def release(self, call: UUID, may_be_billed: bool) -> None:
        for each in self.lineage():
            each.unanswered_usd += each.reserved.pop(call, 0) * may_be_billed

    @property
    def over_budget(self) -> bool:
        return (left := self.budget_left) is not None and left <= 0

    @property
    def status(self) -> FanoutStatus:
        if self.unfinished:
            return "running" if any(run.attempts for run in self.runs) else "pending"
        if self.verdict:
            return self.verdict
        if self.count("completed") == len(self.runs):
            return "completed"
        if self.count("cancelled"):
            return "timed_out" if self.timed_out else "cancelled"
        return "partial" if self.count("completed") else "failed"

    def counts(self) -> dict[str, Any]:
        return {
            "fanout_id": self.fanout_id,
            "status": self.status,
            "total_children": len(self.runs),
            "completed_children": self.count("completed"),
            "failed_children": self.count("failed"),
        }
