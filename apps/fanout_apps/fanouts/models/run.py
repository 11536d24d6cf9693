from typing import get_args

from django.db import models
from django.db.models import Func, Q
from django.db.models.functions import Now

from fanout_apps.fanouts import ids
from fanout_apps.fanouts.models.catalog import Capability, Worker
from fanout_apps.fanouts.models.fanout import Fanout
from fanout_apps.fanouts.models.fields import DOLLARS, UNCHECKED, PackedText
from fanout_apps.tenants.models import TenantOwned
from fanout_platform.contracts.approvals import ApprovalStatus
from fanout_platform.contracts.fanouts import RunStatus

UNFINISHED_RUNS = ("pending", "running", "waiting")
# A run that was in this many crashes of a shared process goes on in a process of its own.
CRASHES_BEFORE_ISOLATION = 2
# A lookup whose worker dies is tried again, but one that kills its workers must come to an end.
LOOKUPS = 2
PENDING = Q(status="pending")
PROPOSAL_BYTES = Func("proposal", function="octet_length", output_field=models.IntegerField())


class Run(TenantOwned):
    """The durable record of one task. Payloads are JSON text, exactly as they were serialized."""

    class Wait(models.TextChoices):
        CHILDREN = "awaiting_children"
        APPROVAL = "awaiting_approval"
        BACKOFF = "backoff"
        SLEEP = "sleeping"
        SIGNAL = "awaiting_signal"
        DELAYED = "delayed"
        LOOKUP = "checking_cache", "Cache lookup"
        EQUAL = "awaiting_equal", "Equal task"

    id = models.BigIntegerField(primary_key=True)
    secret = models.BigIntegerField()
    # Unindexed: find a fan-out's runs with `id__range=fanout.run_keys`.
    fanout = models.ForeignKey(Fanout, **UNCHECKED)
    capability = models.ForeignKey(Capability, **UNCHECKED)
    position = models.IntegerField(help_text="Its place in the queue of its fan-out.")
    label = models.TextField(null=True)
    status = models.TextField(
        db_default="pending", choices=[(status, status) for status in get_args(RunStatus)]
    )

    attempts = models.IntegerField(db_default=0, help_text="Starts. It fences writes.")
    losses = models.IntegerField(db_default=0, help_text="Counted against max_attempts.")
    failures = models.IntegerField(db_default=0, help_text="Counted against retries.")
    deferrals = models.SmallIntegerField(db_default=0)
    crashes = models.SmallIntegerField(db_default=0, help_text="Of processes that it shared.")
    claimed_by = models.ForeignKey(Worker, null=True, db_column="claimed_by", **UNCHECKED)
    lease_expires_at = models.DateTimeField(null=True)
    stopping = models.BooleanField(db_default=False, help_text="A fenced attempt may still run.")
    appended_at = models.DateTimeField(null=True, help_text="Only a job's runs have it.")
    started_at = models.DateTimeField(null=True)
    completed_at = models.DateTimeField(null=True)

    wait_reason = models.TextField(null=True, choices=Wait)
    wake_at = models.DateTimeField(null=True)
    waits_for = models.UUIDField(null=True, help_text="A nested fan-out.")
    delegated_to = models.UUIDField(null=True, help_text="The fan-out that gives its outcome.")

    lookups = models.SmallIntegerField(db_default=0, help_text="Tries left, or -1 after a miss.")
    cached = models.BooleanField(db_default=False)

    cost_usd = models.DecimalField(db_default=0, **DOLLARS)
    output_bytes = models.IntegerField(null=True)
    summary = models.TextField(null=True)
    error = models.TextField(null=True)
    place = models.TextField(null=True, help_text="The line of code that failed.")
    cause = models.BigIntegerField(null=True, help_text="Shared by like failures.")
    input = models.TextField()
    output = PackedText(null=True)

    class Meta:
        db_table = "fanout_run"
        indexes = [
            models.Index(
                name="run_pending",
                fields=["fanout", "capability", "position"],
                condition=PENDING,
            ),
            models.Index(
                name="run_to_look_up",
                fields=["fanout", "capability", "position"],
                condition=PENDING & Q(lookups__gt=0),
            ),
            models.Index(name="run_running", fields=["id"], condition=Q(status="running")),
            models.Index(name="run_due", fields=["wake_at"], condition=Q(wake_at__isnull=False)),
            # Statuses share it because every write of a run pays a little for each index.
            models.Index(
                name="run_by_status",
                fields=["status", "id"],
                include=["cause"],
                condition=Q(status__in=["waiting", "failed", "cancelled"]),
            ),
            models.Index(name="run_joining", fields=["id"], condition=Q(waits_for__isnull=False)),
            models.Index(name="run_stopping", fields=["id"], condition=Q(stopping=True)),
            models.Index(
                name="run_isolated",
                fields=["id"],
                condition=Q(status="pending", crashes__gte=CRASHES_BEFORE_ISOLATION),
            ),
        ]
        constraints = [
            models.CheckConstraint(
                name="run_is_leased_while_running",
                condition=Q(status="running", lease_expires_at__isnull=False)
                | ~Q(status="running") & Q(lease_expires_at=None),
            )
        ]

    def __str__(self) -> str:
        return self.public_id

    @property
    def public_id(self) -> str:
        return ids.run_id(self.id, self.secret)

    @property
    def index(self) -> int:
        return ids.index_of(self.id)


class Step(TenantOwned):
    """A value that `ctx.step` stored for later attempts."""

    run = models.ForeignKey(Run, **UNCHECKED)
    name = models.TextField()
    value = models.TextField()
    stored_at = models.DateTimeField(null=True, db_default=Now(), help_text="Unknown for 0.1.0's.")

    class Meta:
        db_table = "fanout_step"
        constraints = [models.UniqueConstraint(name="step_once", fields=["run", "name"])]


class Approval(TenantOwned):
    """A decision that a run waits for: before it starts, or at a gate that it opened."""

    uuid = models.UUIDField(unique=True)
    run = models.ForeignKey(Run, **UNCHECKED)
    root = models.ForeignKey(Fanout, **UNCHECKED)
    name = models.TextField(help_text="Of the gate, or of the capability that waits to start.")
    before_start = models.BooleanField(help_text="Rejecting it fails the run.")
    summary = models.TextField()
    proposal = models.TextField(help_text="What will happen, as JSON text.")
    hash = models.TextField()
    status = models.TextField(
        db_default="pending", choices=[(status, status) for status in get_args(ApprovalStatus)]
    )
    superseded = models.BooleanField(db_default=False, help_text="A retry asks again.")
    requested_at = models.DateTimeField(db_default=Now())
    decided_at = models.DateTimeField(null=True, help_text="Or withdrawn.")
    decided_by = models.TextField(null=True)
    note = models.TextField(null=True)

    class Meta:
        db_table = "fanout_approval"
        indexes = [
            models.Index(name="approval_by_run", fields=["run"]),
            models.Index(name="approval_by_root", fields=["root", "status", "id"]),
            models.Index(name="approval_by_status", fields=["tenant", "status", "id"]),
        ]
        constraints = [
            models.UniqueConstraint(name="approval_one_open", fields=["run"], condition=PENDING),
            models.CheckConstraint(
                name="approval_names_its_decider",
                condition=Q(status__in=["pending", "withdrawn"]) | Q(decided_by__isnull=False),
            ),
        ]

    def __str__(self) -> str:
        return self.public_id

    @property
    def public_id(self) -> str:
        return ids.approval_id(self.uuid)
