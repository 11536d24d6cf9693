"""Why a tree of work has not finished, or did not succeed."""

import math
import shlex
from collections.abc import Iterable
from datetime import datetime
from functools import cached_property
from typing import Any, Literal, NamedTuple, get_args
from uuid import UUID

from fanout_apps.fanouts import ids
from fanout_apps.fanouts.catalog import DJANGO_TASKS, MODEL_TOKENS, title_of
from fanout_apps.fanouts.models import Allowance, Capability, Fanout, Worker
from fanout_apps.fanouts.queries.failures import causes_of
from fanout_apps.fanouts.queries.job_input import about_input
from fanout_apps.fanouts.queries.lookups import find_fanout
from fanout_apps.fanouts.queries.questions import awaited_by, questions_below
from fanout_apps.fanouts.queries.status import shown_status
from fanout_apps.fanouts.statements import SQL
from fanout_apps.fanouts.transitions import leases, token_rate
from fanout_apps.fanouts.transitions.claim import headroom
from fanout_apps.tenants.callers import Caller
from fanout_platform.contracts.insight import ExplainRequest, Explanation, Reason, ReasonCode
from fanout_platform.data.summaries import clip
from fanout_platform.tools.limit_keys import server_of

SHOWN_RUNS = 3


class Unfinished(NamedTuple):
    """The runs of one capability that are held up by the same thing."""

    capability_id: int
    state: ReasonCode | Literal["queued"]
    runs: int
    keys: list[int]  # of the first few
    secrets: list[int]
    wakes_in: float | None
    wakes_at: datetime | None
    capability: str
    part: int | None  # the highest paused fan-out above them


def explain(caller: Caller, request: ExplainRequest) -> Explanation:
    fanout = find_fanout(request.fanout_id)
    causes, cursor = causes_of(fanout, request.cursor, with_places=caller.may_read_logs)
    reasons = reasons_for(fanout) + (causes if fanout.ended_at else [])
    if fanout.open_until:
        reasons += about_input(fanout, fanout.open_until, is_idle=not reasons)
    reply = Explanation(fanout_id=fanout.public_id, status=shown_status(fanout), reasons=reasons)
    if cursor:
        reply.next_cursor = cursor
    if not fanout.ended_at:
        if causes:
            reply.failures = causes
        questions, more = questions_below(fanout)
        if questions:
            reply.questions = questions
        if more:
            reply.more_questions = more
    return reply


def reasons_for(fanout: Fanout) -> list[Reason]:
    """One reason for each unfinished run below this fan-out, grouped, the most urgent first."""
    still_open = fanout.subtree().filter(ended_at=None).order_by("id")
    parts = _paused_parts(still_open.values_list("id", "paused", "ancestor_runs"))
    fleet = _Fleet()
    reasons: dict[str, Reason] = {}
    for group in SQL.rows("unfinished_runs", Unfinished, fanouts=[*parts], parts=[*parts.values()]):
        code, facts = _diagnose(group, fanout.tenant_id, fleet)
        if code == "paused" and group.part and group.part != fanout.id:
            part = Fanout.all_tenants.get(id=group.part)
            facts |= {"wording": PAUSED_BELOW, "part": part.name or part.public_id, "id": part}
        owner = _owner(group, fanout) if code in ("delayed", "max_parallel") else None
        detail, remedy = worded(
            code, fanout=fanout.public_id, name=fanout.name, owner=owner, **facts
        )
        blank = Reason(code=code, detail=detail, remedy=remedy, runs=0, run_ids=[])
        reason = reasons.setdefault(remedy if code == "paused" else detail, blank)
        reason.runs += group.runs
        reason.run_ids = [*reason.run_ids, *map(ids.run_id, group.keys, group.secrets)][:SHOWN_RUNS]
    return sorted(reasons.values(), key=lambda reason: get_args(ReasonCode).index(reason.code))


def _paused_parts(rows: Iterable[tuple[int, bool, list[int]]]) -> dict[int, int | None]:
    """For each fan-out, the one that a pause named. Parents must come first."""
    parts: dict[int, int | None] = {}
    for key, paused, above in rows:
        inherited = parts.get(ids.fanout_key_of(above[-1])) if above else None
        parts[key] = inherited or key if paused else None
    return parts


def _owner(group: Unfinished, top: Fanout) -> str:
    """The id of the fan-out that the first of these runs is in."""
    key = ids.fanout_key_of(group.keys[0])
    return (top if key == top.id else Fanout.all_tenants.get(id=key)).callers_id


class _Fleet:
    """What a diagnosis may need to know about the workers. Each part is read at most once."""

    @cached_property
    def workers(self) -> list[Worker]:
        return list(Worker.live.all())

    @cached_property
    def busy_slots(self) -> dict[UUID, int]:
        return leases.busy_slots()


def _diagnose(
    group: Unfinished, tenant_id: int, fleet: _Fleet
) -> tuple[ReasonCode, dict[str, Any]]:
    facts: dict[str, Any] = {"capability": group.capability}
    if group.state == "awaiting_signal":
        return group.state, facts | _about_signal(group)
    if group.state != "queued" and group.state != "isolated":
        seconds = math.ceil(max(group.wakes_in or 0, 0))
        return group.state, facts | {"seconds": seconds, "time": group.wakes_at}
    able = [worker for worker in fleet.workers if group.capability_id in worker.capability_ids]
    if not able:
        is_remote = Capability.objects.filter(id=group.capability_id, tenant=tenant_id).exists()
        return "no_worker", facts | {"wording": NO_REMOTE_WORKER if is_remote else None}
    if room := headroom(tenant_id, group.capability_id):
        limits = facts | room._asdict() | {"seconds": math.ceil(room.opens_in)}
        if room.held_for:
            return "rate_limited", limits | {"on_hold": True, "is_own": able[0].tenant_id}
        if room.tenant_is_full:
            return "tenant_limit", limits
        if room.key_is_full:
            return "capability_limit", limits
        if room.opens_in:
            return "rate_limited", limits
        if room.allowance_id and (short := _short_of_tokens(room.allowance_id, group)):
            return "rate_limited", limits | short
    if group.state == "isolated":
        return "isolated", facts
    if all(fleet.busy_slots.get(worker.id, 0) >= worker.slots for worker in able):
        return "workers_busy", facts
    return "starting", facts


def _short_of_tokens(allowance_id: int, group: Unfinished) -> dict[str, Any] | None:
    allowance = Allowance.objects.get(pk=allowance_id)
    starts, wait = token_rate.read(allowance).room(group.capability_id, 1)
    if starts:
        return None
    for_agents = allowance.owner.key == MODEL_TOKENS
    return {
        "wording": (OUT_OF_TOKENS, RAISE_OPTION) if wait else LEARNING_SIZES,
        "seconds": math.ceil(wait),
        "token_rate": f"{allowance.tokens:,} tokens in {allowance.seconds} s",
        "option": "FANOUT_MODEL_TOKEN_RATE" if for_agents else "token_rate in its @capability",
    }


def _about_signal(group: Unfinished) -> dict[str, str]:
    """The group's first run stands for the others, which may wait for other names."""
    wait = awaited_by(group.keys[0])
    name = wait.name if wait else "NAME"  # the signal has just come
    awaited = f"the signal {name!r}" if group.runs == 1 else f"signals, such as {name!r}"
    if wait and wait.prompt:
        awaited += f", to answer “{clip(wait.prompt)}”"
    run_id = ids.run_id(group.keys[0], group.secrets[0])
    return {"awaited": awaited, "arguments": shlex.join([run_id, name])}


WORDING: dict[ReasonCode, tuple[str, str]] = {
    "paused": ("The fan-out is paused.", "Resume it: fanout resume {fanout}"),
    "no_worker": (
        "No live worker has the capability {capability}.",
        "Start one that has it: fanout worker --capabilities FILE_OR_MODULE",
    ),
    "lease_expired": (
        "The worker stopped renewing its leases, and no sweeper has freed the runs yet.",
        "Start a worker, or free them now: fanout sweep",
    ),
    "awaiting_approval": (
        "{capability} waits for an approval.",
        "Decide it in the console, or see: fanout approvals list",
    ),
    "awaiting_signal": (
        "{capability} waits for {awaited}.",
        "Send it: fanout signal {arguments} VALUE",
    ),
    "checking_cache": ("A worker is looking for {capability} in the cache.", "Wait."),
    "awaiting_equal": (
        "{capability} waits for an equal task that is under way, to reuse its output.",
        "Wait. If that task fails or is held up, this one runs in its place.",
    ),
    "sleeping": ("{capability} sleeps, and wakes in {seconds} s.", "Wait."),
    "tenant_limit": (
        "The tenant is at its limit of {tenant_concurrency} runs at once.",
        "Wait, or raise it: fanout limits {organization} --concurrency N",
    ),
    "capability_limit": (
        "{key} is at its limit of {concurrency} runs at once.",
        "Wait, or raise concurrency in its @capability and restart the workers.",
    ),
    "rate_limited": (
        "{key} is held back by its rate, for {seconds} s more.",
        "Wait, or raise rate in its @capability and restart the workers.",
    ),
    "backoff": (
        "{capability} failed or asked to wait, and tries again in {seconds} s.",
        "Wait. For the cause, see: fanout events {fanout}",
    ),
    "delayed": (
        "{capability} is delayed until {time:%Y-%m-%d %H:%M:%S %Z}.",
        "Wait, or start it now: fanout update {owner} --delay-seconds 0",
    ),
    "workers_busy": (
        "Every worker that has {capability} is full.",
        "Wait, or add workers: fanout worker --processes N --concurrency N",
    ),
    "max_parallel": (
        "The fan-out is at its maxParallel.",
        "Wait for earlier children to end, or raise it: fanout update {owner} --max-parallel N",
    ),
    "isolated": (
        "{capability} was in two crashes, so each run waits for a process of its own.",
        "Wait: the run that crashes alone will fail. See: fanout events {fanout}",
    ),
    "earlier_attempt": (
        "An attempt of {capability} was cancelled or timed out, and its code has not stopped yet.",
        "Wait until it does, or its process exits. Give its blocking calls a timeout.",
    ),
    "stopping": (
        "The fan-out was cancelled, or reached its timeout, budget or stopAfter, and its runs are "
        "being ended.",
        "Wait a second, or end them now: fanout sweep",
    ),
    "starting": ("A worker has a free slot, and is about to start {capability}.", "Wait."),
    "awaiting_children": (
        "{capability} waits for a fan-out that it dispatched.",
        "See the other reasons, or: fanout tree {fanout}",
    ),
    "running": ("{capability} is running.", "Wait, or stop it: fanout cancel {fanout}"),
}
PAUSED_BELOW = ("Its part {part} is paused.", "Resume that: fanout resume {id}")
ON_HOLD = "{key} is on hold{whom}, for {seconds} s more, because a run was told to back off."
OUT_OF_TOKENS = "{capability} is held to {token_rate}. The next run starts in about {seconds} s."
RAISE_OPTION = "Wait, or raise {option} and restart the workers."
LEARNING_SIZES = (
    "{capability} is held to {token_rate}, and its first runs have yet to show what one uses.",
    "Wait: each run that ends lets more start.",
)
NO_REMOTE_WORKER = (
    "No live remote worker has the capability {capability}.",
    "Start one, with a worker's key in FANOUT_API_KEY: fanout worker --url URL --capabilities FILE",
)
NO_WORKER_FOR_TASK = (
    "No live worker serves the queue of {capability}.",
    "Start one with the project's settings: python manage.py fanout worker",
)
LIMIT_OPTIONS = {"capability_limit": "concurrency", "rate_limited": "rate"}
NO_WORKER_FOR_EXECUTION = (
    "No live worker can run {capability}.",
    "Start one, with FANOUT_MODEL set if it needs a model, and --workloads DIR if it is of a "
    "workload: fanout worker",
)


def lifting(limit_key: str) -> str:
    """The remedy for a hold."""
    return f"Wait, or have an operator lift it: fanout holds lift {shlex.quote(limit_key)}"


def worded(code: ReasonCode, capability: str, **facts: Any) -> tuple[str, str]:
    detail, remedy = facts.get("wording") or WORDING[code]
    if facts.get("on_hold"):
        whom = "" if facts.get("is_own") else " for every tenant"
        return ON_HOLD.format(whom=whom, **facts), lifting(facts["key"])
    if (
        code in LIMIT_OPTIONS
        and not facts.get("wording")
        and (server := server_of(capability, facts["key"]))
    ):
        option = f"fanout.{LIMIT_OPTIONS[code]} of {server} in the --tools file"
        return detail.format(**facts), RAISE_OPTION.format(option=option)
    if (title := title_of(capability, facts.get("name"))) != capability:
        is_task = capability.startswith(DJANGO_TASKS)
        if code == "no_worker":
            detail, remedy = NO_WORKER_FOR_TASK if is_task else NO_WORKER_FOR_EXECUTION
        elif is_task and code in LIMIT_OPTIONS:
            remedy = RAISE_OPTION.format(
                option=f"{LIMIT_OPTIONS[code].upper()} in the setting TASKS"
            )
        capability = f"The {title}" if detail.startswith("{capability}") else f"the {title}"
    return detail.format(capability=capability, **facts), remedy.format(**facts)
