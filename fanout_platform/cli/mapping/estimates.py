"""What a whole file would cost and take, judged by its first records."""

import math
from collections.abc import Iterator
from datetime import datetime

from fanout_platform.cli.files.inputs import Inputs
from fanout_platform.cli.output import count
from fanout_platform.cli.views import Wire
from fanout_platform.contracts.insight import Throughput
from fanout_platform.contracts.runs import Result

UNLIKE = 1.25  # the ratio of sizes past which the tried records are not like the file's


class Trial:
    """Hits and cancelled runs did no work, so only the others are measured."""

    def __init__(self, inputs: Inputs, max_parallel: int | None) -> None:
        self.inputs, self.max_parallel = inputs, max_parallel
        self.measured = self.failed = 0
        self.cost = self.seconds = 0.0
        self.span: tuple[datetime, datetime] | None = None

    def add(self, run: Result) -> None:
        if run.cached or run.status == "cancelled" or not (run.started_at and run.completed_at):
            return
        self.measured += 1
        self.failed += run.status == "failed"
        self.cost += run.cost_usd
        self.seconds += (run.completed_at - run.started_at).total_seconds()
        start, end = self.span or (run.started_at, run.completed_at)
        self.span = min(start, run.started_at), max(end, run.completed_at)

    def estimate(self, report: Wire, throughput: Throughput | None) -> Wire:
        """The estimate assumes no cache hits, since it is not known which records would be."""
        total, hits = self.inputs.file_count, report.get("cachedChildren", 0)
        found: Wire = {"records": total, "costUsd": None, "seconds": None}
        if priced := self.measured + hits:
            whole = (report.get("costUsd", 0) + report.get("savedUsd", 0)) / priced * total
            found["costUsd"] = round(whole, 9)
        if self.span and throughput:
            each = self.seconds / self.measured
            at_once = max(1, min(throughput.at_once, self.max_parallel or total, total))
            bounds = {f"with {at_once:,} at once": math.ceil(total / at_once) * each}
            for rate in throughput.rates:
                waits = (math.ceil(total / rate.starts) - 1) * rate.seconds
                bounds[f"at the limit of {rate.limit}"] = waits + each
            found["bound"] = bound = max(bounds, key=bounds.__getitem__)
            found["seconds"] = round(bounds[bound], 3)
            as_tried = (self.span[1] - self.span[0]).total_seconds() / self.measured * total
            found["secondsAtTrialPace"] = round(max(as_tried, bounds[bound]), 3)
        return found

    def lines(self, estimate: Wire) -> Iterator[str]:
        inputs, cost, seconds = self.inputs, estimate["costUsd"], estimate["seconds"]
        yield f"If all {count(inputs.file_count, 'record')} are like these, the whole file would:"
        if cost:
            yield f"  cost about {_dollars(cost)}, less what the cache already holds"
        elif cost is not None:
            yield "  cost $0.00, since these reported no spend"
        if seconds is None:
            yield "  take a time that is not known, since none of these ran. For hits, add --fresh"
            return
        yield f"  take about {_duration(seconds)}, {estimate['bound']}"
        if (slow := estimate["secondsAtTrialPace"]) > seconds * UNLIKE:
            yield f"  or {_duration(slow)} at this trial's pace, if a provider allows no more"
        if self.failed:
            yield f"{self.failed:,} of these failed, and a success may cost and take more."
        ratio = (inputs.file_size / inputs.file_count) / (inputs.size / inputs.count)
        if not 1 / UNLIKE <= ratio <= UNLIKE:
            yield f"The file's records are on average {ratio:.2g} times as long as these."


def _dollars(amount: float) -> str:
    """In cents, or in as many digits as a smaller amount needs."""
    return f"${amount:,.{max(2, 1 - math.floor(math.log10(amount)))}f}"


def _duration(seconds: float) -> str:
    for size, unit in ((86400, "days"), (3600, "hours"), (60, "minutes")):
        if seconds >= 2 * size:
            return f"{seconds / size:,.1f} {unit}"
    return f"{seconds:.1f} seconds"
