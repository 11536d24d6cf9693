"""`fanout wait`, `fanout logs`, `fanout approve` and `fanout reject`."""

import time
from typing import Annotated, Any, Literal

from typer import Argument, Option

from fanout_platform.cli.connecting import Tenant, connect, retry_for_longer
from fanout_platform.cli.output import Lines, cell, remark, show, style
from fanout_platform.cli.waiting import call_and_wait
from fanout_platform.contracts.base import Operation
from fanout_platform.contracts.executions import GET
from fanout_platform.contracts.fanouts import AGGREGATE
from fanout_platform.contracts.logs import Logs
from fanout_platform.errors import Forbidden

LOG_POLL_SECONDS = 0.25

Follow = Annotated[bool, Option("--follow", "-f", help="Print new lines until the run has ended.")]
Since = Annotated[str | None, Option(help="start, or the nextSince of an earlier reply.")]
Note = Annotated[str | None, Option(help="Your reason, kept with the decision.")]
Hash = Annotated[str | None, Option(help="Refuse unless the proposal has this hash.")]


def approve(approval_id: str, note: Note = None, hash: Hash = None, tenant: Tenant = None) -> None:
    """Let what an approval proposes go ahead. To read it first, run: fanout approvals list"""
    _decide(tenant, approval_id, "approve", note=note, hash=hash)


def reject(approval_id: str, note: Note = None, hash: Hash = None, tenant: Tenant = None) -> None:
    """Refuse what an approval proposes."""
    _decide(tenant, approval_id, "reject", note=note, hash=hash)


def _decide(
    tenant: str | None,
    approval_id: str,
    decision: Literal["approve", "reject"],
    **options: str | None,
) -> None:
    with connect(tenant) as client:
        try:
            decided = client.approvals.decide(approval_id, decision, **options)
        except Forbidden as error:  # as with the key that `fanout up` saves
            hint = "With access to the database, add --tenant ORG/WORKSPACE. Otherwise:"
            raise Forbidden(error.code, f"{hint} {error.detail}") from None
    show(
        decided.wire(), f"{approval_id} {decided.status} by {decided.decided_by}: {decided.summary}"
    )


def wait(public_id: Annotated[str, Argument(metavar="ID")], tenant: Tenant = None) -> None:
    """Wait for a fan-out or an execution to end, and print its outcome."""
    from fanout_platform.client.methods import request_for

    operation: Operation[Any] = GET if public_id.startswith("exe_") else AGGREGATE
    request = request_for(operation, (public_id,), {})
    with connect(tenant) as client:
        call_and_wait(client, operation, request, to_the_end=True)


def logs(
    run_id: Annotated[str, Argument(metavar="RUN_ID")],
    follow: Follow = False,
    since: Since = None,
    tenant: Tenant = None,
) -> None:
    """Show what a run printed and logged, with its tracebacks. A key needs --logs for this."""
    with connect(tenant) as client:
        reply = client.logs(run_id, since=since or ("start" if follow else None))
        show(reply.wire(), _log_lines(reply))
        if not (follow or reply.lines or style.as_json):
            remark("There are no lines.")
        retry_for_longer(client)
        while follow and not reply.finished:
            time.sleep(LOG_POLL_SECONDS)
            reply = client.logs(run_id, since=reply.next_since)
            if reply.lines or reply.finished:
                show(reply.wire(), _log_lines(reply))


def _log_lines(reply: Logs) -> Lines:
    for line in reply.lines:
        text = line.text.expandtabs()
        yield f"{cell(line.wire()['at'], 'at')}  #{line.attempt}  {line.level:7}  {text}"
