from datetime import UTC, datetime
from functools import cached_property
from typing import get_args

from django.db import models
from django.db.models import Case, F, Q, Value, When
from django.db.models.functions import Now

from fanout_apps.fanouts import ids
from fanout_apps.fanouts.models.fields import DOLLARS, UNCHECKED
from fanout_apps.tenants.models import Tenant, TenantOwned
from fanout_platform.contracts.fanouts import FanoutStatus
from fanout_platform.contracts.jobs import LONGEST_JOB
from fanout_platform.contracts.scheduling import StopAfter
from fanout_platform.db.fields import ArrayField

ENDED = F("completed") + F("failed") + F("cancelled")
OPEN = Q(ended_at=None)
PARENT_LABEL = F("parent_run__label")  # to annotate with
BY_SCHEDULE = "schedule:"  # starts the `dispatched_by` of a schedule's fan-outs
STATUS = Case(
    When(OPEN & Q(started_at=None, completed=0, failed=0), then=Value("pending")),
    When(OPEN, then=Value("running")),
    When(completed=F("total"), then=Value("completed")),
    When(stop_reason__in=["cancelled", "timed_out"], cancelled__gt=0, then=F("stop_reason")),
    When(completed__gt=0, then=Value("partial")),
    When(failed=0, then=Value("cancelled")),
    default=Value("failed"),
    output_field=models.TextField(),
)


def in_state(state: str) -> Q:
    """A filter on `Fanout.state`."""
    return Q(status=state) & (OPEN | Q(verdict=None)) | ~OPEN & Q(verdict=state)


class Fanout(TenantOwned):
    """Runs that were dispatched together, with the counters that make their fan-in free."""

    class Stop(models.TextChoices):
        CANCELLED = "cancelled"
        TIMED_OUT = "timed_out"
        BUDGET_EXCEEDED = "budget_exceeded"

    tenant = models.ForeignKey(Tenant, models.PROTECT, db_index=False, related_name="+")
    uuid = models.UUIDField(unique=True)
    name = models.TextField(null=True)
    parent_message_id = models.TextField(null=True)
    dispatched_by = models.TextField()
    traceparent = models.TextField(null=True)
    idempotency_key = models.TextField(null=True)
    body_digest = models.TextField(null=True)

    root = models.ForeignKey("self", **UNCHECKED)
    parent_run = models.ForeignKey("Run", null=True, **UNCHECKED)
    dispatch_key = models.TextField(null=True, help_text="Empty once a retry has replaced it.")
    awaited_by = models.IntegerField(
        null=True,
        help_text="The parent's last attempt to join it, or 0. Empty if joins are not recorded.",
    )
    joined_at = models.DateTimeField(null=True, help_text="When a join first gave its outcome.")
    ancestor_runs = ArrayField(models.BigIntegerField(), help_text="From the root down.")
    depth = models.IntegerField()
    descendants = models.IntegerField(help_text="Runs at and below this fan-out.")

    capability_ids = ArrayField(models.IntegerField())
    max_parallel = models.IntegerField(help_text="The total, when there is no limit.")
    timeout_seconds = models.FloatField(null=True)
    deadline = models.DateTimeField(null=True, help_text="Its own, or an earlier one above it.")
    max_cost_usd = models.DecimalField(null=True, **DOLLARS)
    cost_usd = models.DecimalField(db_default=0, **DOLLARS)
    paused = models.BooleanField(db_default=False)
    stop_reason = models.TextField(null=True, choices=Stop)
    outcome = models.TextField(null=True, help_text="An execution's, if its driver completes.")
    outcome_reason = models.TextField(null=True)

    priority = models.SmallIntegerField(db_default=0, help_text="The same throughout a tree.")
    start_at = models.DateTimeField(null=True)
    reopened_at = models.DateTimeField(null=True, help_text="When a retry restarted its timeout.")
    stage_parallel = models.IntegerField(null=True, help_text="An execution's updated maxParallel.")
    stop_after_successes = models.IntegerField(null=True)
    stop_after_failures = models.IntegerField(null=True)
    verdict = models.TextField(null=True, help_text="The status that stopAfter has decided on.")
    below_stop_after = models.BooleanField(db_default=False, help_text="One above has stopAfter.")

    open_until = models.DateTimeField(
        null=True, help_text="How long a job waits for more input. Empty after its last."
    )

    fresh = models.BooleanField(db_default=False, help_text="It, or one above, reuses no output.")
    cached = models.IntegerField(db_default=0, help_text="Its own children that were hits.")
    saved_usd = models.DecimalField(db_default=0, help_text="By those hits.", **DOLLARS)

    total = models.IntegerField()
    completed = models.IntegerField(db_default=0)
    failed = models.IntegerField(db_default=0)
    cancelled = models.IntegerField(db_default=0)
    created_at = models.DateTimeField(db_default=Now())
    started_at = models.DateTimeField(null=True)
    ended_at = models.DateTimeField(null=True)
    status = models.GeneratedField(
        expression=STATUS,
        output_field=models.TextField(),
        db_persist=True,
        choices=[(status, status) for status in get_args(FanoutStatus)],
    )

    class Meta:
        db_table = "fanout_fanout"
        verbose_name = "fan-out"
        indexes = [
            models.Index(name="fanout_executions", fields=["tenant", "id"], condition=Q(depth=0)),
            models.Index(name="fanout_open", fields=["id"], condition=OPEN),
            models.Index(
                name="fanout_by_deadline",
                fields=["deadline"],
                condition=OPEN & Q(deadline__isnull=False),
            ),
            models.Index(
                name="fanout_stopping", fields=["id"], condition=OPEN & Q(stop_reason__isnull=False)
            ),
            models.Index(
                name="fanout_nested_endings",
                fields=["ended_at"],
                condition=Q(parent_run__isnull=False, ended_at__isnull=False),
            ),
            models.Index(
                name="fanout_open_firings",
                fields=["tenant", "dispatched_by"],
                condition=OPEN & Q(dispatched_by__startswith=BY_SCHEDULE),
            ),
            models.Index(
                name="fanout_firings",
                fields=["tenant", "dispatched_by", "id"],
                condition=Q(dispatched_by__startswith=BY_SCHEDULE),
            ),
            models.Index(name="fanout_by_tenant", fields=["tenant", "id"]),
            models.Index(name="fanout_by_root", fields=["root"]),
            models.Index(name="fanout_by_name", fields=["name"], condition=Q(name__isnull=False)),
            models.Index(
                name="fanout_by_message",
                fields=["parent_message_id"],
                condition=Q(parent_message_id__isnull=False),
            ),
        ]
        constraints = [
            models.UniqueConstraint(
                name="fanout_once_per_key",
                fields=["tenant", "idempotency_key"],
                condition=Q(idempotency_key__isnull=False),
            ),
            models.UniqueConstraint(
                name="fanout_once_per_parent",
                fields=["parent_run", "dispatch_key"],
                condition=Q(parent_run__isnull=False),
            ),
            models.CheckConstraint(
                name="fanout_ends_with_its_last_child",
                condition=OPEN & Q(total__gt=ENDED)
                | Q(total=ENDED) & (~OPEN | Q(open_until__isnull=False)),
            ),
        ]

    def __str__(self) -> str:
        return self.public_id

    @property
    def public_id(self) -> str:
        return ids.fanout_id(self.uuid)

    @property
    def callers_id(self) -> str:
        return ids.callers_id(self.uuid, self.depth)

    @property
    def ended(self) -> int:
        return self.completed + self.failed + self.cancelled

    @cached_property
    def state(self) -> str:
        """The status that callers see. The column `status` knows nothing of stopAfter."""
        return self.verdict if self.verdict and self.ended_at else self.status

    @property
    def shown_state(self) -> str:
        """For people, to whom work that is held back on purpose is not pending or running."""
        if self.is_paused:
            return "paused"
        return "delayed" if self.is_delayed else self.state

    @property
    def is_paused(self) -> bool:
        return self.paused and not self.ended_at

    @property
    def is_job(self) -> bool:
        return ids.is_job(self.id)

    @property
    def most_runs(self) -> int:
        """It is also its `max_parallel` when there is no limit."""
        return LONGEST_JOB if self.is_job else self.total

    @property
    def stopped_by(self) -> str | None:
        """A job's other verdicts only say that it ended short of its input."""
        return "stop_after" if self.verdict in ("completed", "failed") else self.stop_reason

    @property
    def is_delayed(self) -> bool:
        """By this host's clock, so it is only for showing."""
        return not self.ended_at and self.start_at is not None and self.start_at > datetime.now(UTC)

    @property
    def stop_after(self) -> StopAfter | None:
        counts = {"successes": self.stop_after_successes, "failures": self.stop_after_failures}
        given = {name: count for name, count in counts.items() if count}
        return StopAfter(**given) if given else None

    @property
    def schedule_name(self) -> str | None:
        """Of the schedule that started it, which may have been deleted since."""
        is_firing = not self.parent_run_id and self.dispatched_by.startswith(BY_SCHEDULE)
        return self.dispatched_by.removeprefix(BY_SCHEDULE) if is_firing else None

    @property
    def is_replaced(self) -> bool:
        return self.parent_run_id is not None and self.dispatch_key is None

    @property
    def used_since(self) -> datetime | None:
        """From when on its parent may have acted on its outcome.

        Joins are not recorded for an execution's stages, and were not by version 0.1.0.
        """
        return self.joined_at or (None if self.awaited_by == 0 else self.ended_at)

    @property
    def run_keys(self) -> tuple[int, int]:
        return ids.run_keys(self.id)

    def span(self, start: int, count: int) -> dict[str, int]:
        """The key of the run at this index, and the key after that many runs."""
        first = ids.first_run_key(self.id) + start
        return {"first": first, "after": first + count}

    @property
    def ancestor_keys(self) -> list[int]:
        return [ids.fanout_key_of(run_key) for run_key in self.ancestor_runs]

    def subtree(self) -> models.QuerySet["Fanout"]:
        """This fan-out and all below it."""
        below = Q((f"ancestor_runs__{len(self.ancestor_runs)}__range", self.run_keys))
        return Fanout.all_tenants.filter(Q(id=self.id) | below, root_id=self.root_id)


class Merge(TenantOwned):
    """A finished fan-out's merged outputs and conflicts, worked out on first read."""

    fanout = models.OneToOneField(Fanout, primary_key=True, **UNCHECKED)
    ended_at = models.DateTimeField(help_text="Of the ending that it describes.")
    document = models.TextField()

    class Meta:
        db_table = "fanout_merge"
