"""The worker protocol, which docs/worker-protocol.md specifies. Only REST serves it."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, AwareDatetime, BeforeValidator, Field, model_validator

from fanout_platform.contracts.base import Count, Operation, Reply, Request, Role, Text
from fanout_platform.contracts.executions import PREVIOUS
from fanout_platform.contracts.fanouts import AGGREGATE
from fanout_platform.contracts.journal import (
    UUID_PATTERN,
    AboutAttempt,
    Answers,
    AnyEntry,
    Digest,
    Schema,
    Seconds,
    ShownSchema,
    WaitEntry,
)
from fanout_platform.contracts.memory import RECALL
from fanout_platform.contracts.runs import RESULT, SIBLINGS
from fanout_platform.contracts.scheduling import read_time
from fanout_platform.data.payloads import MB
from fanout_platform.sdk.capabilities import NAME, parse_rate
from fanout_platform.sdk.outcomes import LONGEST_DEFERRAL_SECONDS

# What `ctx` reads. These are the only other operations that a worker's key may call.
READS = frozenset(each.name for each in (RESULT, SIBLINGS, AGGREGATE, PREVIOUS, RECALL))
MOST_IN_MESSAGE = 1000
MOST_CAPABILITIES = 2000  # that one tenant's workers have ever declared
MAX_CATALOG_BYTES = 16 * MB  # of all their schemas, which a listing reads at once
LONGEST_CLAIM_SECONDS = 60


def _as_rate(rate: str) -> str:
    parse_rate(rate)
    return rate


WorkerId = Annotated[
    str,
    Field(
        pattern=UUID_PATTERN,
        description="A random UUID that the process makes for itself.",
    ),
]
Slots = Annotated[int, Field(ge=1, le=100_000)]
Whole = Annotated[int, Field(ge=0, le=2**31 - 1)]
Rate = Annotated[str, AfterValidator(_as_rate), Field(description="As 60/m or 5/10s.")]
Deployed = Annotated[
    AwareDatetime, Field(gt=datetime(2020, 1, 1, tzinfo=UTC)), BeforeValidator(read_time)
]


class Declaration(Request):
    """A capability, with the options of `@capability`."""

    # Each field has the name of the attribute of `Capability` that it carries.
    name: str = Field(pattern=f"^{NAME.pattern}$")
    description: str = ""
    input_schema: Schema = {}
    output_schema: ShownSchema = {}
    timeout: float = Field(600, gt=0, le=10**9)
    max_attempts: Count = 3
    retries: Whole = 0
    concurrency: Count | None = None
    rate: Rate | None = None
    token_rate: Rate | None = None
    limit_key: Text = Field("", description="By default, its name.")
    read_only: bool = False
    requires_approval: bool = False
    recall: bool = True
    cache_edition: Text | None = Field(None, description="If cached, a digest of its code.")
    cache_per_task: bool = False

    @model_validator(mode="after")
    def _has_a_limit_key(self) -> Self:
        self.limit_key = self.limit_key or self.name
        return self


class WorkerRequest(Request):
    worker_id: WorkerId


class RegisterRequest(WorkerRequest):
    name: Text = Field(description="For people, as HOST:PID.")
    slots: Slots = Field(description="How many attempts it runs at once.")
    capabilities: list[Declaration] = Field(max_length=MOST_CAPABILITIES, fail_fast=True)
    since: Deployed | None = Field(None, description="When its code was deployed. By default, now.")
    isolated: bool = Field(False, description="It takes only runs that were in two crashes.")

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        _check_distinct("capabilities", [each.name for each in self.capabilities])
        return self


class Registered(Reply):
    lease_seconds: float
    hidden: list[str] = Field(description="Names that the installation has since taken.")


class HeartbeatRequest(Request):
    worker_ids: list[WorkerId] = Field(max_length=5000, fail_fast=True)


class Renewed(Reply):
    now: datetime
    lease_seconds: float
    isolated_runs: int = Field(description="Runs that wait for an isolated worker.")


class HeldAttempt(Reply):
    attempt_id: str
    stopping: bool = Field(description="It has been fenced, and its code must stop.")
    overdue_timeout: float | None = Field(description="Its timeout, once that has passed.")


class Holdings(Reply):
    attempts: list[HeldAttempt]


class RetireRequest(WorkerRequest):
    crash: Text | None = Field(None, description="How it crashed, as in: was killed by SIGKILL.")


class Retired(Reply):
    pass


class Wanted(Request):
    slots: Whole = Field(description="Take this many at most.")
    most: dict[str, Whole] = Field(
        {}, max_length=MOST_CAPABILITIES, description="Lower limits, by capability. 0 is none."
    )
    lookups: dict[str, Whole] = Field(
        {}, max_length=MOST_CAPABILITIES, description="How many to take, by cached capability."
    )


class ClaimRequest(Wanted, WorkerRequest):
    number: int = Field(ge=1, le=2**53, description="Higher than that of its last claim.")
    wait_seconds: float = Field(0, ge=0, le=LONGEST_CLAIM_SECONDS)


class ClaimedAttempt(Reply):
    attempt_id: str
    run_id: str
    fanout_id: str
    capability_name: str
    tenant: str
    attempt: int
    depth: int
    traceparent: str | None
    input: Any


class ClaimedLookup(Reply):
    """A run whose cache key the worker should work out. It takes no slot."""

    attempt_id: str
    capability_name: str
    input: Any


class ClaimedAttempts(Reply):
    attempts: list[ClaimedAttempt]
    lookups: list[ClaimedLookup]


class JournalRequest(WorkerRequest):
    entries: list[AnyEntry] = Field(min_length=1, max_length=MOST_IN_MESSAGE, fail_fast=True)

    @model_validator(mode="after")
    def _waits_differ(self) -> Self:
        waits = [each for each in self.entries if isinstance(each, WaitEntry)]
        _check_distinct("entries", [f"wait {each.place!r} of {each.attempt_id}" for each in waits])
        return self


class CompletedOutcome(AboutAttempt):
    kind: Literal["completed"]
    output: Any


class ParkedOutcome(AboutAttempt):
    """The run starts again when this fan-out, or any of these waits, has ended."""

    kind: Literal["parked"]
    fanout_id: Text | None = None
    wait_ids: list[Annotated[int, Field(ge=1, le=2**53)]] = Field([], max_length=10_000)

    @model_validator(mode="after")
    def _waits_for_something(self) -> Self:
        if not (self.fanout_id or self.wait_ids):
            raise ValueError("give fanoutId or waitIds")
        return self


class DeferredOutcome(AboutAttempt):
    kind: Literal["deferred"]
    seconds: float = Field(ge=0, le=LONGEST_DEFERRAL_SECONDS)
    hold: bool = False


class SetbackOutcome(AboutAttempt):
    kind: Literal["raised", "failed", "invalid", "lost", "crashed", "drained", "unstarted"]
    error: str
    traceback: str | None = None


class StoppedOutcome(AboutAttempt):
    """The code of an attempt that was fenced has stopped."""

    kind: Literal["stopped"]


class KeyedOutcome(AboutAttempt):
    """The answer to a lookup. With no digest, the run is simply queued."""

    kind: Literal["keyed"]
    digest: Digest | None = None
    seconds: Seconds = 0


AnyOutcome = Annotated[
    CompletedOutcome
    | ParkedOutcome
    | DeferredOutcome
    | SetbackOutcome
    | StoppedOutcome
    | KeyedOutcome,
    Field(discriminator="kind"),
]


class SettleRequest(WorkerRequest):
    outcomes: list[AnyOutcome] = Field(min_length=1, max_length=MOST_IN_MESSAGE, fail_fast=True)
    claim: Wanted | None = Field(None, description="Then claim, with no wait.")

    @model_validator(mode="after")
    def _attempts_differ(self) -> Self:
        _check_distinct("outcomes", [each.attempt_id for each in self.outcomes])
        return self


class SettleAnswers(Answers):
    claimed: ClaimedAttempts | None = None


def _check_distinct(field: str, names: list[str]) -> None:
    seen = set()
    for name in names:
        if name in seen:
            raise ValueError(f"{field}: {name} is given twice")
        seen.add(name)


def _operation(
    name: str, route: str, request: type[Request], reply: type[Reply], description: str
) -> Operation[Any, Any]:
    verb: Any
    verb, _, below = route.partition(" ")
    return Operation(
        name=f"agent.worker.{name}",
        command=f"workers {name}",
        verb=verb,
        path=f"/v1/workers{below}",
        description=description,
        request=request,
        reply=reply,
        role=Role.WORKER,
        status=200 if below else 201,
        on_mcp=False,
    )


REGISTER = _operation(
    "register", "POST", RegisterRequest, Registered, "Declare a process and its capabilities."
)
HEARTBEAT = _operation(
    "heartbeat", "POST /heartbeat", HeartbeatRequest, Renewed, "Renew these workers' leases."
)
HELD = _operation(
    "held", "GET /{worker_id}", WorkerRequest, Holdings, "List the attempts that a worker holds."
)
RETIRE = _operation(
    "retire", "DELETE /{worker_id}", RetireRequest, Retired, "Say that a process has ended."
)
CLAIM = _operation(
    "claim",
    "POST /{worker_id}/claim",
    ClaimRequest,
    ClaimedAttempts,
    "Take runs, or wait for some.",
)
JOURNAL = _operation(
    "journal",
    "POST /{worker_id}/journal",
    JournalRequest,
    Answers,
    "Store or read attempts' entries.",
)
SETTLE = _operation(
    "settle",
    "POST /{worker_id}/settle",
    SettleRequest,
    SettleAnswers,
    "Say how attempts have ended.",
)

OPERATIONS: tuple[Operation[Any], ...] = (REGISTER, HEARTBEAT, HELD, RETIRE, CLAIM, JOURNAL, SETTLE)
