"""Measuring a window of work, as a whole and over time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from django.conf import settings

from fanout_apps.fanouts.traffic import backlog
from fanout_apps.telemetry.figures import figure, unjudged
from fanout_apps.telemetry.health import assess, lags_by_kind
from fanout_apps.tenants.callers import Caller
from fanout_apps.tenants.models import Tenant
from fanout_platform.contracts.insight import Figure, Metrics, MetricsRequest
from fanout_platform.db.statements import Statements, query
from fanout_platform.db.transactions import atomic

T = TypeVar("T")

SQL = Statements(Path(__file__).with_suffix(".sql"))
BYTES_PER_TOKEN = 4
LEAST_WORTH_SAVING = 2000  # bytes of output, for each child
MOST_CHECKED_RUNS = 20_000
LEAST_EXPECTED_SECONDS = 15
SECONDS_BETWEEN_ROUNDS = 0.1
BY_STEP = ("work_by_step", "spend_by_step", "savings_by_step")


class Depth(NamedTuple):
    depth: int
    fanouts: int
    most: int  # descendants of one fan-out
    percentiles: list[int]  # the 50th and the 95th of those
    completed: float
    failed: float
    cached: float
    saved_usd: float


class Refusals(NamedTuple):
    code: str
    refusals: int


class Window:
    """The last `seconds`, by the database's clock, of some tenants."""

    def __init__(self, tenant_ids: Iterable[int], seconds: float) -> None:
        self.tenant_ids, self.seconds = list(tenant_ids), seconds
        self.since = SQL.column("window_start", datetime, seconds=seconds)[0]

    def rows(self, statement: str, kind: Callable[..., T], **parameters: Any) -> list[T]:
        """`kind` is given each row's columns by name."""
        parameters |= {"tenants": self.tenant_ids, "since": self.since}
        with atomic(savepoint=False):
            SQL.run("plan_afresh")
            rows = query(SQL[statement], parameters)
        return [kind(**row._asdict()) for row in rows]

    def figures(self, statement: str, **parameters: Any) -> list[Figure]:
        """Those of a statement that gives one row, whose columns are named after figures."""
        [row] = self.rows(statement, dict[str, float | None], **parameters)
        return [figure(name, value) for name, value in row.items()]


def metrics(caller: Caller, request: MetricsRequest) -> Metrics:
    backlog.flush()
    return measure(Window([caller.tenant_id], request.window_seconds))


def measure(window: Window, *, everything: bool = False) -> Metrics:
    health = assess(Tenant.objects.filter(id__in=window.tenant_ids), everything=everything)
    depths = window.rows("shapes", Depth)
    figures = [
        *_coordinators(window),
        *_recovery(window),
        *_shapes(window, depths),
        *_load(window, depths),
        *_lag(window),
    ]
    return Metrics(
        window_seconds=round(window.seconds),
        health=health,
        healthy=health.state == "healthy" and all(each.healthy is not False for each in figures),
        figures=figures,
    )


def _coordinators(window: Window) -> Iterator[Figure]:
    """Small outputs are hardly larger than their entries in an aggregate, so no saving is due."""
    [row] = window.rows("coordinators", dict[str, float | None], token_bytes=BYTES_PER_TOKEN)
    are_small = (row.pop("output_bytes") or 0) < LEAST_WORTH_SAVING
    for name, value in row.items():
        if name == "saved_ratio" and are_small:
            yield unjudged(name, value if value and value > 0 else None)
        else:
            yield figure(name, value)


def _recovery(window: Window) -> Iterator[Figure]:
    expired_leases, operator_actions = window.figures("event_counts")
    yield expired_leases
    yield from window.figures("restarts")
    yield from window.figures(
        "overdue",
        least=LEAST_EXPECTED_SECONDS,
        overhead=SECONDS_BETWEEN_ROUNDS,
        lease=settings.FANOUT_LEASE_SECONDS,
    )
    yield from window.figures("unexplained_starts", most=MOST_CHECKED_RUNS)
    yield operator_actions


def _shapes(window: Window, depths: list[Depth]) -> Iterator[Figure]:
    refusals = dict(window.rows("refusals", Refusals))
    for row in depths:
        yield figure("fanouts", row.fanouts, depth=str(row.depth))
    for roots in (row for row in depths if row.depth == 1):
        for percentile, runs in zip((50, 95, 100), [*roots.percentiles, roots.most], strict=True):
            yield figure("descendants", runs, percentile=str(percentile))
    yield figure("refusals", sum(refusals.values()))
    for code, count in refusals.items():
        yield figure("refusals_by_code", count, code=code)


def _load(window: Window, depths: list[Depth]) -> Iterator[Figure]:
    [spend] = series(window, 1, ["spend_by_step"])
    completed, failed = sum(row.completed for row in depths), sum(row.failed for row in depths)
    yield from window.figures("queue")
    yield figure("completed_runs", round(completed))
    yield figure("failed_runs", round(failed))
    yield figure("runs_per_second", (completed + failed) / window.seconds)
    yield figure("spend_usd", spend.cost_usd)
    yield figure("cached_runs", round(sum(row.cached for row in depths)))
    yield figure("saved_usd", sum(row.saved_usd for row in depths))
    yield figure("model_tokens", spend.input_tokens, direction="input")
    yield figure("model_tokens", spend.output_tokens, direction="output")


def _lag(window: Window) -> Iterator[Figure]:
    for consumer, behind in lags_by_kind(window.tenant_ids).items():
        oldest = max((lag.oldest_seconds for lag in behind), default=0)
        yield figure("outbox_backlog", sum(lag.waiting for lag in behind), consumer=consumer)
        yield figure("outbox_lag_seconds", oldest, consumer=consumer)


@dataclass
class Point:
    """One step of time, from `at`."""

    at: datetime
    completed: float = 0  # runs; each fan-out's are spread evenly over its life
    failed: float = 0
    queue_seconds: float = 0  # the longest that a fan-out had waited for its first start
    cost_usd: float = 0
    input_tokens: int = 0
    output_tokens: int = 0
    coordinator_bytes: int = 0
    relay_bytes: int = 0

    @property
    def tokens_saved(self) -> int:
        return max(self.relay_bytes - self.coordinator_bytes, 0) // BYTES_PER_TOKEN


def series(window: Window, steps: int = 60, statements: Sequence[str] = BY_STEP) -> list[Point]:
    """The window in equal steps, oldest first, as in `series(Window([tenant.id], 3600))`."""
    step = window.seconds / steps
    points = [Point(window.since + timedelta(seconds=step * n)) for n in range(steps)]
    for statement in statements:  # its columns are `step` and some fields of a point
        for row in window.rows(statement, dict[str, Any], step=step, last=steps - 1):
            index = row.pop("step")
            points[index] = replace(points[index], **row)
    return points
