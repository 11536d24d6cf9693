"""Token rates: an allowance's ledger is read, brought up to date and stored under its row's lock.

Whoever wants to start something looks up what the flights in the ledger have reported. So reporting
and settling do nothing for it, and a flight whose worker dies needs no cleaning up.
"""

from typing import NamedTuple
from uuid import UUID

from pydantic import TypeAdapter

from fanout_apps.fanouts.models import Allowance, Capability, Throttle
from fanout_apps.fanouts.statements import SQL
from fanout_apps.fanouts.transitions.journal import AttemptKey
from fanout_apps.fanouts.transitions.token_ledger import Flight, Ledger, Pace, Report, Room
from fanout_platform.db.transactions import locked

LEDGER = TypeAdapter(Ledger)


class Reports(NamedTuple):
    now: float
    reports: list[list[float | None]]


def read(allowance: Allowance) -> Pace:
    ledger = LEDGER.validate_json(allowance.ledger)
    [found] = SQL.rows(
        "flights",
        Reports,
        runs=[each.run for each in ledger.flights],
        attempts=[each.attempt for each in ledger.flights],
        times=[each.at for each in ledger.flights],
        calls=[each.call for each in ledger.flights],
    )
    reports = list(map(Report._make, found.reports))
    return Pace(ledger, allowance.tokens, allowance.seconds, found.now, reports)


def lock(allowance_id: int) -> Pace:
    return read(Allowance.objects.select_for_update().get(pk=allowance_id))


def store(allowance_id: int, pace: Pace) -> None:
    text = LEDGER.dump_json(pace.ledger, exclude_defaults=True).decode()
    Allowance.objects.filter(pk=allowance_id).update(ledger=text)


def ask_to_call(capability_id: int, key: AttemptKey, call: UUID, request_bytes: int) -> Room:
    """Book an agent's model call, or give its wait. Asking again with the same call is safe."""
    rows = Capability.objects.values_list("throttle__allowance", flat=True)
    if not (allowance_id := rows.get(id=capability_id)):  # a newer worker has no token rate
        return Room(1)
    with locked(patience="3s"):
        pace = lock(allowance_id)
        room = pace.call(Flight(capability_id, *key, pace.now, call, request_bytes))
        store(allowance_id, pace)
    return room


def set_rate(owner: Throttle, tokens: int, seconds: int) -> Allowance:
    """What has been used stays in the ledger, and counts against the new rate."""
    rate = {"tokens": tokens, "seconds": seconds}
    return Allowance.objects.update_or_create(owner=owner, defaults=rate)[0]
