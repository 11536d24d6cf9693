"""How attempts end: with an output, parked, or set back. Each is fenced, so safe to send twice.

Every writer locks runs in key order, so that is the order in which outcomes must be given.
"""

import logging
import re
from collections.abc import Iterable, Sequence
from enum import StrEnum
from typing import NamedTuple, Protocol
from uuid import UUID

from fanout_apps.fanouts import ids
from fanout_apps.fanouts.models.fields import pack
from fanout_apps.fanouts.statements import SQL
from fanout_platform.db.statements import NoRow, Query
from fanout_platform.sdk.outcomes import MAX_DEFERRALS, place_in

logger = logging.getLogger(__name__)


class Completion(NamedTuple):
    run: int
    attempt: int
    output: str
    summary: str


class Parking(NamedTuple):
    run: int
    attempt: int
    awaited: UUID | None  # a nested fan-out or an approval
    output: str | None = None  # set when the run delegates its outcome to that fan-out
    waits: tuple[int, ...] = ()  # the keys of sleeps and receives


class Kind(StrEnum):
    INVALID = "invalid"  # no further try could help, so the run fails
    FAILED = "failed"  # `Fail`
    RAISED = "raised"  # counts against `retries`
    DEFERRED = "deferred"  # `Retry`
    EXPIRED = "expired"  # its lease ran out; counts against `max_attempts`
    LOST = "lost"  # it timed out or crashed alone; counts against `max_attempts`
    CRASHED = "crashed"  # its process died with other runs in it, so it is only a suspect
    DRAINED = "drained"  # its worker was told to stop
    UNSTARTED = "unstarted"  # its worker never heard of the claim


class Setback(NamedTuple):
    run: int
    attempt: int
    kind: Kind
    cause: str
    delay: float | None = None
    traceback: str | None = None
    hold: bool = False

    @property
    def safe_cause(self) -> str:
        """For logs and traces. An error's message may quote a payload, so only its name is kept."""
        if self.kind is Kind.FAILED:
            return "Fail"
        if self.kind in (Kind.RAISED, Kind.INVALID):
            name = re.match(r"[\w.]+(?=:|$)", self.cause, re.MULTILINE)
            return name[0] if name else self.kind.value
        return self.cause


Outcome = Completion | Parking | Setback


class Settled(NamedTuple):
    """What every statement that ends runs gives."""

    fanouts: int  # that ended with them
    ended: int
    requeued: int
    decided: list[int]  # the fan-outs that reached their stopAfter with them


class RunName(NamedTuple):
    id: int
    secret: int
    tenant: str
    uuid: UUID
    capability: str


class Started(Protocol):
    @property
    def id(self) -> int: ...
    @property
    def attempts(self) -> int: ...


def complete(completions: Sequence[Completion]) -> Query[Settled]:
    keys, attempts, outputs, summaries = zip(*completions, strict=True)
    encoded = list(map(str.encode, outputs))
    return SQL.query(
        "complete",
        Settled,
        keys=list(keys),
        attempts=list(attempts),
        sizes=list(map(len, encoded)),
        outputs=list(map(pack, encoded)),
        summaries=list(summaries),
    )


def park(parkings: Sequence[Parking]) -> Query[NoRow]:
    keys, attempts, awaited, outputs, waits = map(list, zip(*parkings, strict=True))
    return SQL.query(
        "park",
        NoRow,
        keys=keys,
        attempts=attempts,
        fanouts=awaited,
        outputs=outputs,
        waits=[key for each in waits for key in each],
    )


def hold(setback: Setback) -> Query[NoRow]:
    return SQL.query("hold", NoRow, run=setback.run, attempt=setback.attempt, seconds=setback.delay)


def set_back(setbacks: Sequence[Setback]) -> Query[Settled]:
    # A hold keeps back the run that asked for it too, so that lifting it frees that run as well.
    delays = [0 if each.hold else each.delay for each in setbacks]
    return SQL.query(
        "set_back",
        Settled,
        keys=[each.run for each in setbacks],
        attempts=[each.attempt for each in setbacks],
        kinds=[each.kind.value for each in setbacks],
        causes=[each.cause for each in setbacks],
        delays=[None if delay is None else float(delay) for delay in delays],
        tracebacks=[each.traceback for each in setbacks],
        places=[place_in(each.traceback or "") for each in setbacks],
        max_deferrals=MAX_DEFERRALS,
    )


def take_back(runs: Iterable[Started], kind: Kind, cause: str) -> int:
    """Set back attempts whose worker cannot do it, and log them. Gives how many it changed."""
    setbacks = sorted(Setback(run.id, run.attempts, kind, cause) for run in runs)
    if not setbacks:
        return 0
    [settled] = set_back(setbacks).run()
    if changed := settled.ended + settled.requeued:
        _log(setbacks)
    return changed


def _log(setbacks: list[Setback]) -> None:
    by_run = {each.run: each for each in setbacks}
    for run in SQL.rows("run_names", RunName, keys=list(by_run)):
        setback = by_run[run.id]
        fields = {
            "tenant": run.tenant,
            "fanoutId": ids.fanout_id(run.uuid),
            "runId": ids.run_id(run.id, run.secret),
            "capability": run.capability,
            "attempt": setback.attempt,
            "outcome": setback.kind.value,
        }
        logger.warning("An attempt ended: %s", setback.safe_cause, extra={"fields": fields})
