"""Figures over time, for charts."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from fanout_apps.telemetry.windows import BYTES_PER_TOKEN, Window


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
        return (self.relay_bytes - self.coordinator_bytes) // BYTES_PER_TOKEN


def series(window: Window, steps: int = 60) -> list[Point]:
    """The window in equal steps, oldest first, as in `series(Window([tenant.id], 3600))`."""
    step = window.seconds / steps
    points = [Point(window.since + timedelta(seconds=step * n)) for n in range(steps)]
    for statement in ("work_by_step", "spend_by_step", "savings_by_step"):
        for row in window.rows(statement, step=step, last=steps - 1):
            for name, value in row._asdict().items():
                if name != "step" and value is not None:
                    setattr(points[row.step], name, value)
    return points
