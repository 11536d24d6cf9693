"""Sleeps and receives, and the signals that end them.

A run's waits and signals change only under the lock of its row. A signal goes straight to the
oldest open receive of its name, or else into a queue, which each new receive looks at first.
"""

import json
from collections.abc import Sequence
from dataclasses import asdict
from datetime import datetime
from typing import Literal, NamedTuple
from uuid import UUID

from fanout_apps.fanouts import ids
from fanout_apps.fanouts.models import Run
from fanout_apps.fanouts.statements import SQL
from fanout_apps.fanouts.transitions.journal import AttemptKey, fenced, revoked
from fanout_apps.tenants.callers import Caller
from fanout_platform.contracts import signals
from fanout_platform.db.transactions import locked
from fanout_platform.errors import Conflict, not_found
from fanout_platform.sdk.entries import NO_VALUE, Refuse, Wait, Waited, Withdraw


class StoredWait(NamedTuple):
    n: int
    id: int
    is_over: bool
    value: str | None
    seconds_left: float | None
    queued: list[int]  # the oldest signals that it could take


class Taken(NamedTuple):
    id: int
    value: str | None


class Sent(NamedTuple):
    verdict: Literal["stored", "unchecked", "repeat", "ended", "closed", "unsure"]
    status: str  # of the run
    schema: str | None  # of the receive that would take it
    sent_at: datetime
    earlier_name: str
    earlier_value: str


def wait_or_withdraw(
    asked: Sequence[tuple[AttemptKey, Wait | Withdraw]],
) -> list[Waited | Conflict | None]:
    """The two share a queue, since a receive may be cancelled while it is still being stored."""
    begun = [(key, entry) for key, entry in asked if isinstance(entry, Wait)]
    answers = iter(wait_all(begun) if begun else ())
    for key, entry in asked:
        if isinstance(entry, Withdraw):
            with fenced(key):
                SQL.run("withdraw_receive", run=key.run, place=entry.place)
    return [next(answers) if isinstance(entry, Wait) else None for _, entry in asked]


def wait_all(asked: Sequence[tuple[AttemptKey, Wait]]) -> list[Waited | Conflict]:
    rows = [{**key._asdict(), **asdict(wait), "n": n} for n, (key, wait) in enumerate(asked)]
    rows.sort(key=lambda row: row["run"])
    with locked():
        current = set(SQL.column("begin_waits", int, asked=json.dumps(rows)))
        # A second statement, since the first cannot see signals that came as it awaited a lock.
        rows = [row for row in rows if row["n"] in current]
        stored = SQL.rows("read_waits", StoredWait, asked=json.dumps(rows), most=len(rows))
        ended = _end_receives([row for row in stored if not row.is_over])
    answers = {
        row.n: Waited(
            row.id,
            (ended.get(row.id, row.value) or NO_VALUE) if row.is_over or row.id in ended else None,
            row.seconds_left,
        )
        for row in stored
    }
    return [answers.get(n) or revoked() for n in range(len(asked))]


def _end_receives(receives: list[StoredWait]) -> dict[int, str | None]:
    """End those that have a signal to take or have timed out. Gives their values by their keys."""
    endings: dict[int, int | None] = {}
    for each in receives:
        signal = next((key for key in each.queued if key not in endings.values()), None)
        if signal or each.seconds_left == 0:
            endings[each.id] = signal
    if not endings:
        return {}
    return dict(SQL.rows("end_receives", Taken, keys=[*endings], signals=[*endings.values()]))


def refuse_all(asked: Sequence[tuple[AttemptKey, Refuse]]) -> list[bool]:
    answers = []
    with locked():
        for key, entry in asked:
            with fenced(key):
                answers += SQL.column("refuse_signal", bool, run=key.run, **asdict(entry)) or [
                    False
                ]
    return answers


def signal(caller: Caller, request: signals.SignalRequest) -> signals.Signalled:
    if not (claimed := ids.parse_run_id(request.run_id)):
        raise not_found("run", request.run_id)
    # For a parked run one statement does it all. Anything else is decided with the lock in hand.
    if (sent := _send(caller, request, *claimed, is_locked=False)).verdict != "stored":
        with locked():
            list(Run.objects.filter(id=claimed[0]).select_for_update(no_key=True).values("id"))
            sent = _send(caller, request, *claimed, is_locked=True)
    if sent.verdict == "repeat":
        request.check_repeats(sent.earlier_name, sent.earlier_value)
    elif sent.verdict == "ended":
        raise signals.run_ended(request.run_id, sent.status)
    elif sent.verdict == "closed":
        raise signals.question_closed()
    return signals.Signalled(run_id=request.run_id, name=request.name, sent_at=sent.sent_at)


def _send(
    caller: Caller, request: signals.SignalRequest, run: int, secret: int, *, is_locked: bool
) -> Sent:
    value, checked, question = request.serialized(), None, None
    if request.question_id is not None:  # a malformed id names no question
        question = ids.parse_uuid("qst", request.question_id) or UUID(int=0)
    while True:
        rows = SQL.rows(
            "send_signal",
            Sent,
            run=run,
            secret=secret,
            tenant=caller.tenant_id,
            actor=caller.actor,
            name=request.name,
            value=value,
            key=request.idempotency_key,
            question=question,
            checked=checked,
            is_locked=is_locked,
        )
        if not rows:
            raise not_found("run", request.run_id)
        if rows[0].verdict != "unchecked":
            return rows[0]
        signals.check_fit(checked := str(rows[0].schema), value)


def forget_since(run: int, since: datetime) -> None:
    """For a retry: drop the waits that a run began after it used an outcome that will change."""
    SQL.run("forget_waits_since", run=run, since=since)


def forget_unanswered(runs: list[int]) -> None:
    """For a retry: let runs wait anew for the signals that they ended without."""
    SQL.run("forget_unanswered", keys=runs)
