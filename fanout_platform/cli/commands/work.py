"""`fanout map`, `fanout wait`, `fanout approve` and `fanout reject`."""

import secrets
import shlex
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, BadParameter, Option

from fanout_platform.cli.connecting import Tenant, connect, retry_for_longer
from fanout_platform.cli.output import show
from fanout_platform.cli.waiting import call_and_wait, exit_by
from fanout_platform.contracts.base import Operation
from fanout_platform.contracts.executions import GET
from fanout_platform.contracts.fanouts import AGGREGATE, DispatchOptions
from fanout_platform.errors import Forbidden

EACH = "Past the width, the fan-outs then run one after another."
Note = Annotated[str | None, Option(help="Your reason, kept with the decision.")]
Hash = Annotated[str | None, Option(help="Refuse unless the proposal has this hash.")]


def _one_character(text: str | None) -> str | None:
    text = "\t" if text in ("tab", "\\t") else text
    if text is not None and (len(text) != 1 or text in '"\r\n'):
        raise BadParameter("give one character, or tab")
    return text


def map_file(
    capability: str,
    file: Annotated[str, Argument(help="JSON, JSON Lines or CSV; - for standard input.")],
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Write every result to a .jsonl, .json or .csv.")
    ] = None,
    name: Annotated[str | None, Option(help="The name that `fanout list` shows.")] = None,
    max_parallel: Annotated[int | None, Option(help=f"Most records at once. {EACH}")] = None,
    timeout_seconds: Annotated[
        float | None, Option(help="Cancel what is unfinished this long after its dispatch.")
    ] = None,
    max_cost_usd: Annotated[
        float | None, Option(help="Start nothing new once this much is spent.")
    ] = None,
    priority: Annotated[int, Option(help="From -100 to 100. Higher goes first.")] = 0,
    stop_after_failures: Annotated[
        int | None, Option(min=1, help=f"Cancel the rest once this many have failed. {EACH}")
    ] = None,
    idempotency_key: Annotated[
        str | None, Option(help="Repeating it, with the same file, follows the same work again.")
    ] = None,
    form: Annotated[
        Literal["json", "jsonl", "csv", "lines"] | None,
        Option("--format", help="By default, as it looks. `lines` makes each line a text."),
    ] = None,
    column: Annotated[str | None, Option(help="CSV: the column that is the whole input.")] = None,
    delimiter: Annotated[
        str | None, Option(callback=_one_character, help="CSV: what stands between cells.")
    ] = None,
    decimal: Annotated[Literal[".", ","] | None, Option(help="CSV: the decimal mark.")] = None,
    tenant: Tenant = None,
) -> None:
    """Run a capability on each record of a file. Ctrl-C detaches, and the work goes on."""
    from fanout_platform.cli.files.documents import Document, invalid
    from fanout_platform.cli.files.exports import check_target, export
    from fanout_platform.cli.files.inputs import batches, read_records
    from fanout_platform.cli.files.tables import Dialect
    from fanout_platform.cli.map_job import MapJob, find_capability

    if file != "-" and Path(capability).is_file() and not Path(file).exists():
        raise invalid(f"The capability comes first: fanout map {shlex.join([file, capability])}")
    document = Document.read(file)
    if out:
        check_target(out, file)
    key = idempotency_key or secrets.token_hex(6)
    limits: dict[str, Any] = {"maxParallel": max_parallel, "timeoutSeconds": timeout_seconds}
    if priority:
        limits["priority"] = priority
    if stop_after_failures:
        limits["stopAfter"] = {"failures": stop_after_failures}
    name = name or f"{capability[:200]} {key[:40]}"
    options = DispatchOptions.parse(
        limits | {"maxCostUsd": max_cost_usd, "name": name, "idempotencyKey": key}
    )
    with connect(tenant) as client:
        catalog = client.capabilities()
        retry_for_longer(client)
        entry = find_capability(catalog, capability)
        records = read_records(document, form, entry, Dialect(delimiter, decimal, column))
        if not (inputs := batches(records, entry, catalog.max_tasks)):
            raise invalid(f"{document.name} has no records.")
        job = MapJob(client, capability, inputs, options)
        with job.resumable():
            job.run()
            if out:
                export(job.results(), out)
            report = job.report()
    show(report, job.lines(report, out))
    exit_by(report["status"])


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
