"""What each figure is called, and what is healthy for it."""

from collections.abc import Callable
from typing import NamedTuple

from fanout_platform.contracts.insight import Figure, Unit

TITLES: dict[str, tuple[Unit, str]] = {
    "collected_fanouts": ("count", "Fan-outs whose final aggregate was read"),
    "coordinator_bytes": ("bytes", "Sent to the coordinator, per fan-out"),
    "relay_bytes": ("bytes", "Relaying every output, per fan-out"),
    "coordinator_tokens": ("tokens", "Estimated coordinator tokens, per fan-out"),
    "relay_tokens": ("tokens", "Estimated relay tokens, per fan-out"),
    "saved_ratio": ("ratio", "Saved against a relay"),
    "turn_after_aggregate_tokens": ("tokens", "Agent's turn after an aggregate, median input"),
    "turn_after_aggregate_seconds": ("seconds", "Agent's turn after an aggregate, median time"),
    "aggregate_calls": ("count", "Aggregate calls per fan-out, median"),
    "fan_back_ratio": ("ratio", "Fan-back: children fetched whole"),
    "sibling_reads": ("count", "Sibling reads per fan-out"),
    "expired_leases": ("count", "Leases expired"),
    "reclaimed_runs": ("count", "Runs reclaimed"),
    "restart_median_seconds": ("seconds", "Lost lease to next start, median"),
    "restart_longest_seconds": ("seconds", "Lost lease to next start, longest"),
    "overdue_fanouts": ("count", "Fan-outs past twice their expected time"),
    "unexplained_starts": ("count", "Attempts started without a cause"),
    "checked_runs": ("count", "Runs checked for starts without a cause"),
    "fanouts": ("count", "Fan-outs"),
    "descendants": ("count", "Runs under one root"),
    "refusals": ("count", "Limit refusals"),
    "refusals_by_code": ("count", "Limit refusals of one kind"),
    "operator_actions": ("count", "Cancels, retries, pauses and resumes"),
    "queue_depth": ("count", "Runs pending"),
    "queue_age_seconds": ("seconds", "Longest wait of an unstarted run"),
    "running_runs": ("count", "Runs running"),
    "waiting_runs": ("count", "Runs waiting"),
    "completed_runs": ("count", "Runs completed"),
    "failed_runs": ("count", "Runs failed"),
    "runs_per_second": ("per_second", "Throughput"),
    "spend_usd": ("usd", "Spend"),
    "cached_runs": ("count", "Runs served from the cache"),
    "saved_usd": ("usd", "Saved by the cache"),
    "model_tokens": ("tokens", "Model tokens"),
    "outbox_backlog": ("count", "Items to index or deliver"),
    "outbox_lag_seconds": ("seconds", "Age of the oldest of those"),
}


class Target(NamedTuple):
    text: str
    holds: Callable[[float], bool]
    advice: str


TARGETS = {
    "saved_ratio": Target(
        "80% or more",
        lambda saved: saved >= 0.8,
        "Read summaries rather than outputs.",
    ),
    "aggregate_calls": Target(
        "2 or fewer",
        lambda calls: calls <= 2,
        "Coordinators are polling. Pass waitSeconds, and respect recheckAfterMs.",
    ),
    "fan_back_ratio": Target(
        "under 50%",
        lambda share: share < 0.5,
        "Summaries say too little. Put the finding in each output's summary field.",
    ),
    "restart_longest_seconds": Target(
        "under 60 s",
        lambda seconds: seconds < 60,
        "Reclaimed runs wait for a slot. Start more workers.",
    ),
    "overdue_fanouts": Target(
        "0", lambda count: count == 0, "Find them with fanout list, and ask fanout explain why."
    ),
    "unexplained_starts": Target(
        "0",
        lambda count: count == 0,
        "Runs restarted with no event to say why. Look for outside writes to Fanout's tables.",
    ),
    "refusals": Target(
        "0", lambda count: count == 0, "Dispatch less, or raise the limit with fanout limits."
    ),
}


def unjudged(name: str, value: float | None) -> Figure:
    unit, title = TITLES[name]
    return Figure(name=name, title=title, value=value, unit=unit)


def figure(name: str, value: float | None, **labels: str) -> Figure:
    shown = unjudged(name, value)
    if labels:
        shown.labels = labels
    if target := TARGETS.get(name):
        shown.target = target.text
        shown.healthy = None if value is None else target.holds(value)
        if shown.healthy is False:
            shown.advice = target.advice
    return shown
