"""Jobs: opening one, and appending its inputs.

A job is a root fan-out that does not end while `open_until` is set, however many of its runs have.
So its limits, counters and feed are those of any fan-out.
"""

from typing import NamedTuple

from fanout_apps.fanouts import dispatch
from fanout_apps.fanouts.events import recording_refusals
from fanout_apps.fanouts.models import Capability, Fanout
from fanout_apps.fanouts.queries.job_records import job_progress
from fanout_apps.fanouts.queries.lookups import find_fanout
from fanout_apps.fanouts.statements import SQL
from fanout_apps.fanouts.transitions.control import tree_lock
from fanout_apps.tenants.callers import Caller
from fanout_platform.contracts.jobs import (
    LONGEST_JOB,
    MOST_AHEAD,
    SILENCE_SECONDS,
    Appended,
    AppendRequest,
    OpenJobRequest,
    check_same_input,
    other_length,
)
from fanout_platform.data import payloads
from fanout_platform.data.schemas import check_input
from fanout_platform.db.statements import JOB_KEYS, SPREAD_FROM
from fanout_platform.db.transactions import Lock, locked
from fanout_platform.errors import Conflict, FanoutError, LimitExceeded


class Page(NamedTuple):
    """What can be taken of one append."""

    known: int  # the job has these inputs already
    new: list[str]
    closes: bool


def open_job(caller: Caller, request: OpenJobRequest) -> Appended:
    name = request.capability_name
    rules = dispatch.read_rules(caller.tenant_id, frozenset([name]))
    capability = rules.catalog.get(name) or dispatch.refuse_unknown(caller.tenant_id, name)
    with dispatch.traced(caller, 0) as sender:
        batch = dispatch.Batch([capability.id], [], "")
        fanout_id, _ = dispatch.create_once(sender, batch, request, job_key=_draw_key())
    return _appended(find_fanout(fanout_id), 0, rules)


def _draw_key() -> int:
    with locked((Lock.JOB_KEYS, 0)):
        SQL.run("spread_keys", first=SPREAD_FROM)
    return SQL.column("draw_job_key", int, block=JOB_KEYS)[0]


def append(caller: Caller, request: AppendRequest) -> Appended:
    job = find_fanout(request.fanout_id)
    if not job.is_job:
        raise Conflict(
            "not_a_job",
            f"{job.callers_id} was dispatched with all its tasks. To add inputs as they come, "
            "start with imap, or with: fanout jobs open",
        )
    name = Capability.objects.values_list("name", flat=True).get(id=job.capability_ids[0])
    rules = dispatch.read_rules(caller.tenant_id, frozenset([name]))
    while True:
        with recording_refusals(job.id):
            page = _admit(job, request, name, rules)
        is_stored = _store(job, page, rules.catalog[name] if page.new else None)
        job = find_fanout(request.fanout_id)
        if is_stored:
            return _appended(job, page.known + len(page.new), rules)


def _admit(job: Fanout, request: AppendRequest, name: str, rules: dispatch.Rules) -> Page:
    start, end = request.start, request.start + len(request.inputs)
    if start > job.total:
        raise Conflict(
            "input_mismatch", f"start: the job has only {job.total:,} inputs. Send from there on."
        )
    known = min(end, job.total) - start
    _check_known(job, start, request.inputs[:known])
    if request.last and end < job.total:
        raise other_length(job.total, end)
    if end > job.total and not job.open_until:
        raise other_length(job.total)
    if end > LONGEST_JOB:
        raise LimitExceeded(
            "too_large", f"A job takes {LONGEST_JOB:,} inputs at most. Start another for the rest."
        )
    room = 0 if job.stop_reason else max(_most_ahead(rules) - (job.total - job.ended), 0)
    new: list[str] = []
    try:
        for index, value in enumerate(request.inputs[known : known + room], job.total):
            entry = rules.catalog.get(name) or dispatch.refuse_unknown(job.tenant_id, name, index)
            text = payloads.serialize_input(value, f"tasks[{index}].input")
            check_input(entry.input_schema, text, index, name)
            new.append(text)
    except FanoutError:
        if not (known or new):  # otherwise it is refused when it comes first, in the next append
            raise
    return Page(known, new, closes=request.last and start + known + len(new) == end)


def _check_known(job: Fanout, start: int, inputs: list[object]) -> None:
    stored = SQL.column("stored_inputs", str, **job.span(start, len(inputs))) if inputs else []
    for index, (text, value) in enumerate(zip(stored, inputs, strict=False), start):
        check_same_input(index, text, payloads.serialize_input(value, f"tasks[{index}].input"))


def _store(seen: Fanout, page: Page, entry: dispatch.Allowance | None) -> bool:
    """Gives False if another caller or a stop has changed the job since it was `seen`."""
    if not seen.open_until or (seen.stop_reason and not page.closes):
        return True
    with tree_lock(seen.id):
        job = find_fanout(seen.public_id)
        if (job.total, job.stop_reason) != (seen.total, seen.stop_reason) or not job.open_until:
            return False
        if entry:
            is_cached = entry.is_cached and not job.fresh
            lookups = list(map(entry.lookups_for, page.new)) if is_cached else None
            SQL.run("append_runs", fanout=job.id, inputs="\n".join(page.new), lookups=lookups)
        if entry and entry.requires_approval:
            SQL.run("gate_appended", fanout=job.id, **job.span(job.total, len(page.new)))
        SQL.run(
            "count_appended",
            fanout=job.id,
            added=len(page.new),
            last=page.closes,
            silence=SILENCE_SECONDS,
            has_ended_for_good=bool(job.ended_at and job.stop_reason),
        )
    return True


def _most_ahead(rules: dispatch.Rules) -> int:
    return max(MOST_AHEAD, rules.limits.width)


def _appended(job: Fanout, accepted: int, rules: dispatch.Rules) -> Appended:
    return Appended(**job_progress(job), accepted=accepted, most_ahead=_most_ahead(rules))
