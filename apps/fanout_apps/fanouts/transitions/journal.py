"""The steps, spend, progress and logs of running attempts, written for many of them at once.

Each entry is refused once its attempt has been fenced, and is safe to send twice.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from django.conf import settings
from django.db import transaction
from django.db.models import F

from fanout_apps.fanouts.models import Fanout
from fanout_apps.fanouts.statements import SQL
from fanout_apps.fanouts.transitions.control import flag, tree_lock
from fanout_platform.data.payloads import KB, MB
from fanout_platform.db import routing
from fanout_platform.db.transactions import locked
from fanout_platform.errors import Conflict
from fanout_platform.observability.run_log import KEPT_BYTES
from fanout_platform.sdk.entries import (
    NO_VALUE,
    WAIT_PREFIX,
    BudgetLeft,
    LoadSteps,
    Printed,
    Progress,
    SaveStep,
    Spend,
)

LARGE_STEP_BYTES = 64 * KB
# Between a run's first attempt and its current one, the latest logs are kept up to this size.
# A tiny log counts as larger, which also bounds their number.
EARLIER_LOGS_BYTES, LEAST_LOG_BYTES = MB, 4 * KB

Write = Progress | SaveStep | Spend
Stored = tuple[str, str, str | None]  # "step" or "wait", its name or place, and its value


class AttemptKey(NamedTuple):
    run: int
    attempt: int


class Appended(NamedTuple):
    accepted: list[int]  # the numbers of the entries whose attempts are current
    repeated: list[int]  # those of them that had been stored before
    over_budget: list[int]  # fan-outs that have spent their budget, and have others below them


class Left(NamedTuple):
    is_current: bool
    usd: float | None


def by_name(journal: Sequence[Stored]) -> dict[str, str]:
    """The answer to `LoadSteps`."""
    return {
        WAIT_PREFIX + name if kind == "wait" else name: NO_VALUE if value is None else value
        for kind, name, value in journal
    }


def revoked() -> Conflict:
    return Conflict(
        "attempt_revoked", "This attempt was cancelled, timed out or reclaimed, so it should stop."
    )


@contextmanager
def fenced(key: AttemptKey) -> Iterator[None]:
    """A transaction during which the attempt is certain to be its run's current one."""
    with locked():
        if not lock_attempts([key]):
            raise revoked()
        yield


def lock_attempts(keys: Sequence[AttemptKey]) -> set[AttemptKey]:
    """Those that are current, which they then stay until the transaction ends."""
    runs, attempts = map(list, zip(*sorted(keys), strict=True))
    return set(SQL.rows("lock_attempts", AttemptKey, runs=runs, attempts=attempts))


def append(entries: Sequence[tuple[AttemptKey, Write]]) -> list[bool | Conflict]:
    """Store entries in one statement. Gives for each whether it was new, or its refusal."""
    rows = sorted((*key, number, entry) for number, (key, entry) in enumerate(entries))
    [done] = SQL.rows(
        "append",
        Appended,
        entries=json.dumps([_columns(*row) for row in rows], ensure_ascii=False),
        lease=settings.FANOUT_LEASE_SECONDS,
    )
    for fanout_key in done.over_budget:  # afterwards, because the tree's lock comes before rows
        transaction.on_commit(partial(_stop_below, fanout_key), routing.alias())
    accepted, repeated, steps = set(done.accepted), set(done.repeated), set()
    for run, _, number, entry in rows:
        if type(entry) is SaveStep and number in accepted:
            if (run, entry.name) in steps:  # the first in the batch was stored
                repeated.add(number)
            steps.add((run, entry.name))
    return [n not in repeated if n in accepted else revoked() for n in range(len(entries))]


def _columns(run: int, attempt: int, number: int, entry: Write) -> dict[str, object]:
    row: dict[str, object] = {"run": run, "attempt": attempt, "n": number}
    if isinstance(entry, SaveStep):
        row["step"], row["value"] = entry.name, entry.value
    elif isinstance(entry, Spend):
        row["report"], row["cost"] = entry.report.hex, entry.cost_usd
        row["input_tokens"], row["output_tokens"] = entry.input_tokens, entry.output_tokens
    else:
        row["summary"] = entry.summary
    return row


def _stop_below(fanout_key: int) -> None:
    spent = Fanout.all_tenants.filter(id=fanout_key, cost_usd__gte=F("max_cost_usd"))
    for fanout in spent:
        with tree_lock(fanout.root_id):
            if spent.all().exists():  # an update may have raised the budget meanwhile
                flag(fanout, Fanout.Stop.BUDGET_EXCEEDED)


def budgets_left(entries: Sequence[tuple[AttemptKey, BudgetLeft]]) -> list[float | Conflict | None]:
    runs, attempts = map(list, zip(*(key for key, _ in entries), strict=True))
    rows = SQL.rows("budgets_left", Left, runs=runs, attempts=attempts)
    return [row.usd if row.is_current else revoked() for row in rows]


def append_logs(entries: Sequence[tuple[AttemptKey, Printed]]) -> list[None]:
    """Store chunks in one statement, and drop the text that they push out of their logs."""
    # Of two that start at one place, the later has the end of the other's open lines.
    latest = {(*key, chunk.start): chunk for key, entry in entries for chunk in entry.chunks}
    if latest:
        runs, attempts, starts = map(list, zip(*latest, strict=True))
        SQL.run(
            "append_logs",
            runs=runs,
            attempts=attempts,
            starts=starts,
            sizes=[chunk.size for chunk in latest.values()],
            pieces=[json.dumps(chunk.pieces, ensure_ascii=False) for chunk in latest.values()],
            kept=KEPT_BYTES,
            run_bytes=EARLIER_LOGS_BYTES,
            least_bytes=LEAST_LOG_BYTES,
        )
    return [None] * len(entries)


def load_steps(entries: Sequence[tuple[AttemptKey, LoadSteps]]) -> list[dict[str, str]]:
    wanted = list(dict.fromkeys((key.run, entry.name) for key, entry in entries))
    runs, names = map(list, zip(*wanted, strict=True))
    rows = SQL.column("load_steps", list[Stored], runs=runs, names=names, large=LARGE_STEP_BYTES)
    steps = {each: by_name(row) for each, row in zip(wanted, rows, strict=True)}
    return [steps[key.run, entry.name] for key, entry in entries]
