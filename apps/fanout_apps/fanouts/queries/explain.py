"""Why a tree of work has not finished, or did not succeed."""

import math
import shlex
from collections.abc import Iterable
from datetime import datetime
from functools import cached_property
from typing import Any, Literal, NamedTuple, cast, get_args
from uuid import UUID

from fanout_apps.fanouts import ids
from fanout_apps.fanouts.catalog import MODEL_TOKENS
from fanout_apps.fanouts.models import Allowance, Capability, Fanout, Worker
from fanout_apps.fanouts.queries.failures import causes_of
from fanout_apps.fanouts.queries.lookups import find_fanout
from fanout_apps.fanouts.queries.questions import awaited_by, questions_below
from fanout_apps.fanouts.queries.status import shown_status
from fanout_apps.fanouts.queries.wording import (
    LEARNING_SIZES,
    NO_REMOTE_WORKER,
    ON_HOLD,
    OUT_OF_TOKENS,
    PAUSED_BELOW,
    lifting,
    worded,
)
from fanout_apps.fanouts.statements import SQL, database_time
from fanout_apps.fanouts.transitions import leases, token_rate
from fanout_apps.fanouts.transitions.claim import headroom
from fanout_apps.tenants.callers import Caller
from fanout_platform.contracts.insight import ExplainRequest, Explanation, Reason, ReasonCode
from fanout_platform.contracts.jobs import HEARTBEAT_SECONDS, SILENCE_SECONDS
from fanout_platform.data.summaries import clip

SHOWN_RUNS = 3
RESUME = "repeat the imap or the fanout map with the same idempotency key and inputs."
NEW_LIMIT = {"budget_exceeded": " --max-cost-usd N", "timed_out": " --timeout-seconds N"}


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
        reasons += _about_input(fanout, fanout.open_until, is_idle=not reasons)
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
            whom = "" if able[0].tenant_id else " for every tenant"
            hold = {"wording": ON_HOLD, "whom": whom, "lifting": lifting(room.key)}
            return "rate_limited", limits | hold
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
        "wording": OUT_OF_TOKENS if wait else LEARNING_SIZES,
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


def _about_input(job: Fanout, open_until: datetime, *, is_idle: bool) -> list[Reason]:
    """Why a job has not had its last input. A busy job with a live caller needs no reason."""
    left = round((open_until - database_time()).total_seconds())
    silence, inputs = SILENCE_SECONDS - left, f"{job.total:,} of its inputs"
    if stop := job.stopped_by:
        retry = f"fanout retry {job.public_id}{NEW_LIMIT.get(stop, '')}"
        detail = f"The job was stopped ({stop}) when it had {inputs}, and takes no more."
        return _reason(cast(ReasonCode, stop), detail, f"To go on, run {retry} and then {RESUME}")
    if job.ended_at or left <= 0:
        detail = f"The job's caller went away after sending {inputs}."
        return _reason("abandoned", detail, f"To go on, {RESUME}")
    if silence > 2 * HEARTBEAT_SECONDS or is_idle:
        return _reason(
            "awaiting_input",
            f"The job has {inputs}, and waits for more from its caller, who was last heard "
            f"{silence} s ago. It stops waiting in {left} s.",
            f"If the caller has gone, {RESUME} Or end it: fanout cancel {job.public_id}",
        )
    return []


def _reason(code: ReasonCode, detail: str, remedy: str) -> list[Reason]:
    return [Reason(code=code, detail=detail, remedy=remedy, runs=0, run_ids=[])]
