"""Dispatching into memory under the real limits, and the operations that `Context` reads."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from fanout_platform.contracts import limits
from fanout_platform.contracts.excerpts import excerpt, fit, included
from fanout_platform.contracts.fanouts import (
    FIRST_RECHECK_MS,
    Aggregate,
    AggregateRequest,
    Child,
    Counts,
    DispatchRequest,
    Task,
)
from fanout_platform.contracts.memory import Hit, Recalled, RecallRequest
from fanout_platform.contracts.runs import Result, ResultRequest, RunRequest, Sibling, Siblings
from fanout_platform.contracts.signals import Signalled, SignalRequest, run_ended
from fanout_platform.contracts.watching import (
    MOST_ACTIVE,
    Progress,
    WatchEvent,
    WatchRequest,
    position_of,
    since_at,
)
from fanout_platform.data import payloads
from fanout_platform.data.merging import merge
from fanout_platform.data.schemas import check_input
from fanout_platform.errors import no_previous_stage, not_found
from fanout_platform.sdk.capabilities import Capability
from fanout_platform.testing.cache import Cache
from fanout_platform.testing.clock import Clock
from fanout_platform.testing.records import Fanout, Run


@dataclass
class Store:
    catalog: dict[str, Capability]
    organization: str
    width: int
    depth: int
    descendants: int
    fanouts: dict[str, Fanout] = field(default_factory=dict)
    runs: dict[str, Run] = field(default_factory=dict)
    clock: Clock = field(default_factory=Clock)
    cache: Cache = field(default_factory=Cache)

    def dispatch(self, request: DispatchRequest, parent: Run | None = None) -> Fanout:
        fanout = Fanout(
            self.clock,
            parent,
            request.max_cost_usd,
            stop_after=request.stop_after,
            fresh=request.fresh,
        )
        runs, lineage = self.admit(request, fanout), fanout.lineage()
        limits.check_depth(self, len(lineage))
        if fanout.over_budget:
            raise limits.budget_spent()
        limits.check_descendants(self, fanout.capped_by().descendants, len(runs))
        fanout.capped_by().descendants += len(runs)
        asked = request.start_at or self.clock.after(request.delay_seconds or 0)
        fanout.start = start = max(self.clock.now, asked)
        deadlines = [each.deadline for each in lineage if each.deadline]
        if request.timeout_seconds:
            deadlines.append(start + timedelta(seconds=request.timeout_seconds))
        fanout.deadline = min(deadlines, default=None)
        return self.queue(fanout, runs, request.max_parallel)

    def queue(self, fanout: Fanout, runs: Sequence[Run], max_parallel: int | None) -> Fanout:
        """Add runs to a fan-out that has no unfinished one."""
        most, start = max_parallel or len(runs), fanout.start or self.clock.now
        fanout.held_back.extend(runs[most:])
        for run in runs[:most]:
            run.park("delayed", start) if start > self.clock.now else run.enqueue()
        if fanout.deadline and runs:
            self.clock.set_alarm(fanout, fanout.deadline, fanout.time_out)
        return self.add(fanout, runs)

    def admit(self, request: DispatchRequest, fanout: Fanout) -> list[Run]:
        limits.check_width(self, len(request.tasks))
        runs, size = [], 0
        for index, task in enumerate(request.tasks):
            runs.append(run := self.new_run(fanout, index, task))
            size += payloads.byte_size(run.input)
            payloads.check_size(size, "The request", payloads.MAX_REQUEST_BYTES)
        return runs

    def new_run(self, fanout: Fanout, index: int, task: Task) -> Run:
        capability = self.capability(task.capability_name, index)
        text = payloads.serialize_input(task.input, f"tasks[{index}].input")
        check_input(payloads.dumps(capability.input_schema), text, index, capability.name)
        return Run(fanout, index, capability, text, task.label)

    def capability(self, name: str, index: int) -> Capability:
        if name not in self.catalog:
            raise limits.unknown_capability(index, name, self.catalog)
        return self.catalog[name]

    def refuse_as_before(self, request: DispatchRequest, earlier: Fanout) -> None:
        """Repeat the refusal that these tasks got, if any, before `earlier` took their key."""
        others = earlier.capped_by().descendants - len(list(earlier.all_runs()))
        limits.check_descendants(self, others, len(self.admit(request, earlier)))

    def add(self, fanout: Fanout, runs: Sequence[Run]) -> Fanout:
        fanout.runs += runs
        fanout.unfinished += len(runs)
        self.fanouts[fanout.fanout_id] = fanout
        self.runs |= {run.run_id: run for run in runs}
        return fanout

    def fanout(self, fanout_id: str) -> Fanout:
        if fanout_id not in self.fanouts:
            raise not_found("fan-out", fanout_id)
        return self.fanouts[fanout_id]

    def run(self, run_id: str) -> Run:
        if run_id not in self.runs:
            raise not_found("run", run_id)
        return self.runs[run_id]

    def signal(self, request: SignalRequest) -> Signalled:
        run = self.run(request.run_id)
        if not (sent_at := run.mailbox.sent_before(request)):
            if run.ended:
                raise run_ended(run.run_id, run.status)
            if run.mailbox.send(request) and run.wait_reason == "awaiting_signal":
                run.enqueue()
        return Signalled(run_id=run.run_id, name=request.name, sent_at=sent_at or self.clock.now)

    def aggregate(self, request: AggregateRequest) -> Aggregate:
        fanout = self.fanout(request.fanout_id)
        if fanout.unfinished and not (request.since or request.status):
            return Aggregate(**fanout.counts(), recheck_after_ms=FIRST_RECHECK_MS)
        if request.since:
            rest = _ended_since(fanout, request.cursor or request.since)
        else:
            rest = [(str(run.index), run) for run in fanout.runs[int(request.cursor or 0) :]]
        wanted = [(cursor, run) for cursor, run in rest if request.status in (None, run.status)]
        page, later = wanted[: request.limit], wanted[request.limit :]
        whole = Aggregate(
            **fanout.counts(),
            **_outcome(fanout, request),
            cancelled_children=fanout.count("cancelled"),
            next_cursor=later[0][0] if later else None,
            children=[_child(run, request.include_outputs) for _, run in page],
        )
        if request.since:
            whole.next_since = whole.next_cursor or since_at(len(fanout.feed), fanout.fanout_id)
            for child, (_, run) in zip(whole.children, page, strict=True):
                child.index = run.index
        if request.max_bytes:
            fit(whole, request.max_bytes, [cursor for cursor, _ in page])
        return whole

    def watch(self, request: WatchRequest) -> list[WatchEvent]:
        fanout, events = self.fanout(request.fanout_id), []
        after = position_of(request.since, fanout.fanout_id, len(fanout.feed))
        for position, run in enumerate(fanout.feed[after:], after + 1):
            whole = ResultRequest(run_id=run.run_id)
            data = self.result(whole) if request.records else _line(run)
            since = since_at(position, fanout.fanout_id)
            events.append(WatchEvent(event="ended", id=since, data=data))
        last = WatchEvent(
            event="progress" if fanout.unfinished else "finished",
            id=since_at(len(fanout.feed), fanout.fanout_id),
            data=_progress(fanout),
        )
        return [*events, last]

    def result(self, request: ResultRequest) -> Result:
        run = self.run(request.run_id)
        shown = excerpt(run.output if run.ended else None, request)
        if run.cached:
            shown["cached"] = True
        if request.include_input:
            shown["input"] = json.loads(run.input)
        return Result.from_row(run, **shown, fanout_id=run.fanout.fanout_id, error_reason=run.error)

    def siblings(self, request: RunRequest) -> Siblings:
        own = self.run(request.run_id)
        siblings = [Sibling.from_row(run) for run in own.fanout.runs if run is not own]
        return Siblings(siblings=siblings, next_cursor=None)

    def previous(self, request: RunRequest) -> Counts:
        if not (before := self.run(request.run_id).fanout.lineage()[0].previous):
            raise no_previous_stage()
        return Counts(**before.counts())


def recall(given: Fanout, request: RecallRequest) -> Recalled:
    runs = given.runs[: request.limit]
    return Recalled.of([Hit.from_row(run, fanout_id=given.fanout_id, score=1) for run in runs])


def _ended_since(fanout: Fanout, since: str) -> list[tuple[str, Run]]:
    """Each run comes with the `since` just before it."""
    after = position_of(since, fanout.fanout_id, len(fanout.feed))
    rest = enumerate(fanout.feed[after:], after)
    return [(since_at(position, fanout.fanout_id), run) for position, run in rest]


def _outcome(fanout: Fanout, request: AggregateRequest) -> dict[str, Any]:
    if fanout.unfinished:
        return {"recheck_after_ms": FIRST_RECHECK_MS}
    fields = merge((run.run_id, json.loads(run.output)) for run in fanout.runs if run.output)
    fields["cost_usd"] = float(fanout.cost_usd)
    if not request.include_merged:
        fields |= {"aggregated_data": None, "aggregated_data_truncated": False}
    return fields | _failed_below(fanout) | fanout.savings()


def _failed_below(fanout: Fanout) -> dict[str, Any]:
    below = (run for run in fanout.all_runs() if run.fanout is not fanout)
    failed = sum(run.status == "failed" for run in below)
    return {"failed_below": failed} if failed and not fanout.unfinished else {}


def _progress(fanout: Fanout) -> Progress:
    return Progress(
        **fanout.counts(),
        **_failed_below(fanout),
        **fanout.savings(),
        cancelled_children=fanout.count("cancelled"),
        cost_usd=float(fanout.cost_usd),
        paused=False,
        running=[],  # a test can ask only between attempts
        waiting=[_line(run) for run in fanout.runs if run.status == "waiting"][:MOST_ACTIVE],
        questions=fanout.questions(),
    )


def _line(run: Run) -> Child:
    child = _child(run, include_output=False)
    child.index = run.index
    return child


def _child(run: Run, include_output: bool) -> Child:
    size = payloads.byte_size(run.output or "")
    extras = included(run.output, size) if include_output else {}
    if run.label is not None:
        extras["label"] = run.label
    if run.delegated_to:
        extras["delegated_fanout_id"] = run.delegated_to.fanout_id
    if run.cached:
        extras["cached"] = True
    reason = run.summary if run.error else None
    return Child.from_row(run, output_bytes=size, error_reason=reason, **extras)
