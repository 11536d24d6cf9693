"""`fanout wait`, `fanout approve` and `fanout reject`."""

from typing import Annotated, Any, Literal

from typer import Argument, Option

from fanout_platform.cli.connecting import Tenant, connect
from fanout_platform.cli.output import show
from fanout_platform.cli.waiting import call_and_wait
from fanout_platform.contracts.base import Operation
from fanout_platform.contracts.executions import GET
from fanout_platform.contracts.fanouts import AGGREGATE
from fanout_platform.errors import Forbidden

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
