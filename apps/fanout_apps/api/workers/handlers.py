"""What each message of the worker protocol does. These run on the desk's loop, and give JSON.

A message is checked whole before anything is written. Then its items are taken or refused one by
one, so that a cancelled attempt costs its batch nothing.
"""

import asyncio
import time
from collections.abc import Sequence
from typing import Any, NamedTuple
from uuid import UUID

from django import db
from django.conf import settings

from fanout_apps.api import policies, replies
from fanout_apps.api.workers import claims
from fanout_apps.api.workers.claims import Cutoff
from fanout_apps.api.workers.desk import Desk
from fanout_apps.engine.scheduler.settler import in_batches
from fanout_apps.engine.store import PostgresStore
from fanout_apps.fanouts import ids
from fanout_apps.fanouts.cache.lookups import Keyed
from fanout_apps.fanouts.transitions import delegation, leases, remote
from fanout_apps.fanouts.transitions.journal import AttemptKey, revoked
from fanout_apps.fanouts.transitions.remote import RemoteWorker
from fanout_apps.fanouts.transitions.settle import Completion, Kind, Outcome, Parking, Setback
from fanout_apps.tenants.callers import Caller
from fanout_platform.contracts import journal as carriers
from fanout_platform.contracts import workers
from fanout_platform.contracts.base import Role
from fanout_platform.contracts.journal import Json, attempt_id, parse_attempt_id, repeated
from fanout_platform.data import payloads
from fanout_platform.data.summaries import clip, summarize
from fanout_platform.errors import FanoutError, Unavailable
from fanout_platform.sdk.entries import Dispatch, Entry, LoadSteps, Printed, Waited
from fanout_platform.sdk.outcomes import LONGEST_ERROR, LONGEST_TRACEBACK, Retry, is_pointer

NO_MORE_LINES = (None, "completed", "lookup")
NOTHING = '{"attempts":[],"lookups":[]}'


class Call(NamedTuple):
    desk: Desk
    caller: Caller
    cutoff: Cutoff


async def register(call: Call, request: workers.RegisterRequest) -> str:
    async with call.desk.turn_of(call.caller.tenant_id):
        reply = await call.desk.in_thread(call.caller, remote.register, call.caller, request)
    return payloads.dumps(reply.wire())


async def heartbeat(call: Call, request: workers.HeartbeatRequest) -> str:
    run = call.desk.renewals.run
    [own] = await run(remote.workers_of_key(list(map(UUID, request.worker_ids)), call.caller.actor))
    if request.worker_ids and not own.ids:
        raise remote.unknown_worker()
    await run(leases.renew(own.ids))
    [isolated] = await run(leases.runs_to_isolate(own.ids))
    lease = settings.FANOUT_LEASE_SECONDS
    reply = workers.Renewed(now=own.now, lease_seconds=lease, isolated_runs=isolated.runs)
    return payloads.dumps(reply.wire())


async def held(call: Call, request: workers.WorkerRequest) -> str:
    worker = await call.desk.worker(call.caller, request.worker_id)
    attempts = [
        {"attemptId": attempt_id(run, number), "stopping": stopping, "overdueTimeout": timeout}
        for run, number, timeout, stopping in await call.desk.store.run(remote.holdings(worker.id))
    ]
    return payloads.dumps({"attempts": attempts})


async def retire(call: Call, request: workers.RetireRequest) -> str:
    worker = await call.desk.worker(call.caller, request.worker_id)
    await call.desk.in_thread(call.caller, leases.retire_worker, worker.id, request.crash)
    return "{}"


async def claim(call: Call, request: workers.ClaimRequest) -> str:
    desk, caller, _ = call
    worker = await desk.worker(caller, request.worker_id)
    if not await desk.store.run(remote.begin_claim(worker.id, request.number)):
        if not (await desk.store.run(remote.workers_of_key([worker.id], caller.actor)))[0].ids:
            raise remote.unknown_worker()
        raise repeated("A claim with this number or a higher one")
    deadline = time.monotonic() + request.wait_seconds
    return await _claim(call, worker, request, request.number, deadline)


async def _claim(
    call: Call, worker: RemoteWorker, wanted: workers.Wanted, number: int = 0, deadline: float = 0
) -> str:
    desk, caller, cutoff = call
    session = desk.session(worker)
    while True:
        rows, lookups = await session.claim(wanted, cutoff, number, deadline)
        withheld = {}
        if claims.needs_vetting(worker, rows):
            withheld = await desk.in_thread(caller, claims.vet, worker, rows)
            await _settle(session.store, list(filter(None, withheld.values())))
            session.release(list(withheld))
        attempts = ",".join(claims.as_json(rows, session.names, withheld))
        if attempts or lookups or not withheld:
            to_key = ",".join(claims.lookups_as_json(lookups, session.names))
            return f'{{"attempts":[{attempts}],"lookups":[{to_key}]}}'


async def journal(call: Call, request: workers.JournalRequest) -> str:
    sent = request.entries
    entries: list[Entry[Any]] = [each.entry() for each in sent]
    worker, keys, standings = await _look_up(call, request.worker_id, sent)
    store = call.desk.store_of(worker)
    # A fenced attempt may add its last lines, as in any worker.
    taken = {
        n: entry
        for n, (entry, standing) in enumerate(zip(entries, standings, strict=True))
        if standing == "running" or (type(entry) is Printed and standing not in NO_MORE_LINES)
    }
    results: dict[int, Any] = await _drop_stored_text(store, keys, taken)
    callers = await _dispatchers(store, worker, keys, taken)

    def append(n: int) -> asyncio.Future[Any]:
        if caller := callers.get(n):
            caller = policies.traced(caller, getattr(sent[n], "traceparent", None) or "")
        future = asyncio.get_running_loop().create_future()
        store.append(call.cutoff, keys[n], taken[n], caller, future)
        return future

    # A step that is asked for by name may be large, so it is read only when its turn comes.
    futures = {n: None if _names_a_step(taken[n]) else append(n) for n in taken if n not in results}
    room = claims.REPLY_CHARS
    for n, future in futures.items():
        try:
            if room <= 0 and not future:
                raise carriers.reply_full()
            chars = _stored_chars(result := await (future or append(n)))
            if room <= 0 and chars:
                raise carriers.reply_full()
            room -= chars
            results[n] = sent[n].answer(result)
        except db.DataError:
            results[n] = FanoutError("invalid_request", "The database refused this entry.")
        except Exception as error:
            results[n] = replies.public_error(error)
    if call.cutoff.cancelled:  # the journal then gives up on an outage, as if attempts were fenced
        raise Unavailable("server_unreachable", "The server is stopping. Send it again.")
    return _answers([results[n] if n in results else revoked() for n in range(len(sent))])


def _names_a_step(entry: Entry[Any]) -> bool:
    return isinstance(entry, LoadSteps) and entry.name is not None


def _stored_chars(result: object) -> int:
    """How much of the run's steps and signals an entry has read."""
    if isinstance(result, dict):
        return sum(len(name) + len(text) for name, text in result.items())
    return len(result.value or "") if isinstance(result, Waited) else 0


async def _look_up(
    call: Call, worker_id: str, items: Sequence[carriers.AboutAttempt]
) -> tuple[RemoteWorker, list[AttemptKey], list[str | None]]:
    worker = await call.desk.worker(call.caller, worker_id)
    keys = [AttemptKey(*parse_attempt_id(each.attempt_id)) for each in items]
    [standings] = await call.desk.store.run(remote.standings(worker.id, keys))
    return worker, keys, standings.each


async def _drop_stored_text(
    store: PostgresStore, keys: list[AttemptKey], entries: dict[int, Entry[Any]]
) -> dict[int, FanoutError]:
    """A log only grows at its end, which also bounds its size. Gives the refusals of repeats."""
    logs = {n: entry for n, entry in entries.items() if isinstance(entry, Printed) and entry.chunks}
    rows = await store.run(remote.log_ends([keys[n] for n in logs])) if logs else []
    ends = {(row.run, row.attempt): row.end for row in rows}
    for n, entry in logs.items():
        chunks, entry.chunks = entry.chunks, (new := [])
        for chunk in chunks:
            if chunk.start == ends[keys[n]] or (chunk.size and chunk.start > ends[keys[n]]):
                new.append(chunk)
                ends[keys[n]] = chunk.start + chunk.size
    return {n: repeated("This text") for n, entry in logs.items() if not entry.chunks}


async def _dispatchers(
    store: PostgresStore,
    worker: RemoteWorker,
    keys: list[AttemptKey],
    entries: dict[int, Entry[Any]],
) -> dict[int, Caller]:
    """For each dispatch, its run as the caller."""
    runs = {n: keys[n].run for n, entry in entries.items() if type(entry) is Dispatch}
    rows = await store.run(remote.dispatchers(list(runs.values()))) if runs else []
    by_run = {
        run: Caller(worker.tenant_id, ids.run_id(run, secret), Role.DISPATCHER, traceparent)
        for run, secret, traceparent in rows
    }
    for n in [n for n, run in runs.items() if run not in by_run]:  # it has just been deleted
        del entries[n], runs[n]
    return {n: by_run[run] for n, run in runs.items()}


async def settle(call: Call, request: workers.SettleRequest) -> str:
    desk, sent = call.desk, request.outcomes
    worker, keys, standings = await _look_up(call, request.worker_id, sent)
    store, answers = desk.store_of(worker), list[Json | FanoutError]()
    outcomes: dict[int, Outcome] = {}
    stopped, pointing, keyed = [], [], []
    for n, (each, key, standing) in enumerate(zip(sent, keys, standings, strict=True)):
        if each.kind == "stopped":
            if is_held := standing == "stopping":
                stopped.append(key.run)
        elif each.kind == "keyed":
            if is_held := standing == "lookup":
                keyed.append(Keyed(key.run, each.digest, each.seconds))
        elif is_held := standing == "running":
            outcomes[n] = _outcome(each, key)
            if each.kind == "completed" and is_pointer(each.output):
                pointing.append(n)
        answers.append({} if is_held else revoked())
    if parkings := {n: each for n, each in outcomes.items() if isinstance(each, Parking)}:
        allowed = {row.run for row in await store.run(remote.may_park(list(parkings.values())))}
        for n in [n for n, each in parkings.items() if each.run not in allowed]:
            del outcomes[n]
            answers[n] = FanoutError(
                "not_nested", "A run can park only on its own waits and fan-outs."
            )
    for n in pointing:
        outcomes[n] = await desk.in_thread(call.caller, delegation.follow_pointer, outcomes[n])
    reply = _answers(answers)

    async def write() -> None:
        await _settle(store, list(outcomes.values()))
        if keyed:
            await store.resolve_lookups(keyed)
        if stopped:
            await store.note_stopped(stopped)
        if left := [*stopped, *(each.run for each in outcomes.values())]:
            await desk.release(worker, left)

    async def claim_next() -> str | None:
        if not request.claim or desk.session(worker).is_claiming:
            return None
        return await _claim(call, worker, request.claim)

    is_large = request.claim and desk.session(worker).picker.may_claim_ahead(len(outcomes))
    may_hold = Setback in map(type, outcomes.values())  # the claim must not overtake a hold
    writing, claimed = asyncio.create_task(write()), None
    try:
        if is_large and not may_hold:
            claimed = await claim_next()
    finally:
        await writing
    if claimed in (None, NOTHING):  # the outcomes may have made room under a limit
        claimed = await claim_next()
    return f'{reply.removesuffix("}")},"claimed":{claimed}}}' if claimed else reply


def _outcome(sent: workers.AnyOutcome, key: AttemptKey) -> Outcome:
    if sent.kind == "completed":
        text = payloads.serialize(sent.output, "The output", payloads.MAX_OUTPUT_BYTES)
        return Completion(*key, text, summarize(sent.output, text))
    if sent.kind == "parked":
        # A malformed id names no fan-out.
        awaited = (ids.parse_uuid("fan", sent.fanout_id) or UUID(int=0)) if sent.fanout_id else None
        return Parking(*key, awaited, waits=tuple(sent.wait_ids))
    if sent.kind == "deferred":
        return Setback(*key, Kind.DEFERRED, str(Retry(sent.seconds)), sent.seconds, hold=sent.hold)
    assert isinstance(sent, workers.SetbackOutcome)
    traceback = sent.traceback and clip(sent.traceback, LONGEST_TRACEBACK)
    return Setback(*key, Kind(sent.kind), clip(sent.error, LONGEST_ERROR), traceback=traceback)


async def _settle(store: PostgresStore, outcomes: list[Outcome]) -> None:
    for batch in in_batches(outcomes):
        await store.settle(batch)


def _answers(results: list[Json | FanoutError]) -> str:
    """If every item has the same refusal, that is the message's."""
    first = results[0]
    if isinstance(first, FanoutError) and all(str(each) == str(first) for each in results):
        raise first
    answers = [
        {"refusal": carriers.Refusal.from_row(each).wire()} if isinstance(each, Exception) else each
        for each in results
    ]
    return payloads.dumps({"answers": answers})


HANDLERS: dict[str, Any] = {
    workers.REGISTER.name: register,
    workers.HEARTBEAT.name: heartbeat,
    workers.HELD.name: held,
    workers.RETIRE.name: retire,
    workers.CLAIM.name: claim,
    workers.JOURNAL.name: journal,
    workers.SETTLE.name: settle,
}
