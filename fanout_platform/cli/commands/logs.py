"""`fanout logs`."""

import time
from typing import Annotated

from typer import Argument, Option

from fanout_platform.cli.connecting import Tenant, connect, retry_for_longer
from fanout_platform.cli.output import Lines, cell, remark, show, style
from fanout_platform.contracts.logs import Logs

POLL_SECONDS = 0.25

Follow = Annotated[bool, Option("--follow", "-f", help="Print new lines until the run has ended.")]
Since = Annotated[str | None, Option(help="start, or the nextSince of an earlier reply.")]


def logs(
    run_id: Annotated[str, Argument(metavar="RUN_ID")],
    follow: Follow = False,
    since: Since = None,
    tenant: Tenant = None,
) -> None:
    """Show what a run printed and logged, with its tracebacks. A key needs --logs for this."""
    with connect(tenant) as client:
        reply = client.logs(run_id, since=since or ("start" if follow else None))
        show(reply.wire(), _view(reply))
        if not (follow or reply.lines or style.as_json):
            remark("There are no lines.")
        retry_for_longer(client)
        while follow and not reply.finished:
            time.sleep(POLL_SECONDS)
            reply = client.logs(run_id, since=reply.next_since)
            if reply.lines or reply.finished:
                show(reply.wire(), _view(reply))


def _view(reply: Logs) -> Lines:
    for line in reply.lines:
        text = line.text.expandtabs()
        yield f"{cell(line.wire()['at'], 'at')}  #{line.attempt}  {line.level:7}  {text}"
