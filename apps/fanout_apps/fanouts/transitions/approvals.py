"""Asking for approvals, listing them, and deciding each once."""

import json
from typing import Any

from django.db.models import QuerySet
from django.db.models.functions import Now

from fanout_apps.fanouts import ids
from fanout_apps.fanouts.models import Approval, Event, Fanout, Run
from fanout_apps.fanouts.models.run import PROPOSAL_BYTES
from fanout_apps.fanouts.queries.lookups import find_fanout
from fanout_apps.fanouts.statements import SQL
from fanout_apps.fanouts.transitions.control import announce_tree, end_children, tree_lock
from fanout_apps.fanouts.transitions.journal import AttemptKey, fenced
from fanout_apps.tenants.callers import Caller
from fanout_platform.contracts import approvals as contract
from fanout_platform.data import payloads
from fanout_platform.data.summaries import clip
from fanout_platform.errors import Conflict, not_found
from fanout_platform.sdk.outcomes import Parked

PAGE_BYTES = 4 * payloads.MB


def find_approval(approval_id: str) -> Approval:
    uuid = ids.parse_uuid("apr", approval_id)
    if found := uuid and Approval.objects.defer("proposal").filter(uuid=uuid).first():
        return found
    raise not_found("approval", approval_id)


def list_approvals(caller: Caller, request: contract.ListApprovalsRequest) -> contract.ApprovalList:
    chosen = Approval.objects.order_by("-id")
    if request.approval_id:
        chosen = chosen.filter(id=find_approval(request.approval_id).id)
    elif request.status != "any":
        chosen = chosen.filter(status=request.status)
    if request.within:
        fanout = find_fanout(request.within)
        chosen = chosen.filter(root_id=fanout.root_id, run__fanout__in=fanout.subtree())
    if request.cursor:
        chosen = chosen.filter(id__lt=find_approval(request.cursor).id)
    sizes = list(chosen.values_list("id", PROPOSAL_BYTES)[: request.limit + 1])
    keys, room = [], PAGE_BYTES
    for key, proposal_bytes in sizes[: request.limit]:
        if room > 0:
            keys.append(key)
            room -= proposal_bytes
    page = _shown(Approval.objects.filter(id__in=keys).order_by("-id"))
    more = len(sizes) > len(keys) and page
    return contract.ApprovalList(approvals=page, next_cursor=page[-1].approval_id if more else None)


def decide(caller: Caller, request: contract.DecideRequest) -> contract.Approval:
    approval = find_approval(request.approval_id)
    if request.hash not in (None, approval.hash):
        raise Conflict(
            "hash_mismatch",
            f"{approval} proposes something other than what has that hash. Read it again.",
        )
    status = "approved" if request.decision == "approve" else "rejected"
    note = request.note and clip(request.note, contract.LONGEST_NOTE)
    stored = Approval.objects.filter(id=approval.id)
    with tree_lock(approval.root_id):
        # Parking also locks the run first, so a run that is parking cannot miss this decision.
        run = (
            Run.objects.only("fanout", "attempts")
            .select_for_update(no_key=True)
            .get(id=approval.run_id)
        )
        decision = {"status": status, "decided_at": Now(), "decided_by": caller.actor, "note": note}
        if not stored.filter(status="pending").update(**decision):
            raise already_decided(find_approval(request.approval_id))
        Event.objects.create(
            kind=f"agent.approval.{status}",
            fanout_id=run.fanout_id,
            run=run,
            data={"approvalId": approval.public_id, "actor": caller.actor, "hash": approval.hash},
        )
        if not approval.before_start:
            SQL.run("pass_gate", run=run.id)
        elif status == "approved":
            _let_start(run, approval.root_id)
        else:
            end_children(run.fanout, [run.id], "failed", rejection(caller.actor, note))
    return _shown(stored)[0]


def _let_start(run: Run, root_key: int) -> None:
    SQL.run("overtake", run=run.id)
    SQL.run("pass_gate", run=run.id)
    SQL.run("delay_runs", fanout=run.fanout_id)
    if run.attempts:  # a retry may have reopened work below it
        SQL.run("start_timeouts", root=root_key, run=run.id)
        announce_tree(root_key)


def rejection(actor: str | None, note: str | None) -> str:
    return clip(f"rejected by {actor}" + (f": {note}" if note else ""))


def already_decided(approval: Approval) -> Conflict:
    if approval.status == "withdrawn":
        return Conflict(
            "approval_withdrawn",
            f"{approval} was withdrawn, because its run no longer waits for it.",
        )
    return Conflict(
        "already_decided", f"{approval} was already {approval.status} by {approval.decided_by}."
    )


def _shown(approvals: QuerySet[Approval]) -> list[contract.Approval]:
    rows = approvals.select_related("run__fanout", "root").defer("run__input", "run__output")
    return [
        contract.Approval.from_row(
            each,
            approval_id=each.public_id,
            proposal=json.loads(each.proposal),
            run_id=each.run.public_id,
            fanout_id=each.run.fanout.public_id,
            execution_id=ids.execution_id(each.root.uuid) if each.root.depth == 0 else None,
        )
        for each in rows
    ]


def check_approved(key: AttemptKey) -> None:
    """Park a run whose capability requires an approval, unless it has been approved.

    A dispatch asks for approvals by the catalog, which may not have required one at the time.
    """
    asked = Approval.objects.filter(run_id=key.run, before_start=True, superseded=False)
    if asked.filter(status="approved").exists():
        return
    fanout = Fanout.objects.get(id=ids.fanout_key_of(key.run))
    with tree_lock(fanout.root_id), fenced(key):
        if not asked.exists():
            _withdraw_pending(key)
            SQL.run("gate_claimed_run", fanout=fanout.id, run=key.run)
        approval = asked.only("uuid").get()
    raise Parked(approval.public_id)


def _withdraw_pending(key: AttemptKey) -> None:
    pending = Approval.objects.filter(run_id=key.run, status="pending")
    pending.update(status="withdrawn", decided_at=Now())


def pass_gate(key: AttemptKey, name: str, proposal: Any, summary: str) -> Approval:
    """The decided approval of exactly this proposal. Until there is one, the run parks.

    A later attempt that proposes something else asks again, so no decision covers what its
    decider did not see.
    """
    text = payloads.serialize(proposal, f"The proposal of {name}", payloads.MAX_OUTPUT_BYTES)
    fanout = Fanout.objects.get(id=ids.fanout_key_of(key.run))
    asked = Approval.objects.filter(run_id=key.run, before_start=False, superseded=False)
    same = asked.filter(name=name, proposal=text).exclude(status="withdrawn")
    with tree_lock(fanout.root_id), fenced(key):
        if not same.exists():
            _withdraw_pending(key)
            SQL.run(
                "open_gate",
                tenant=fanout.tenant_id,
                fanout=fanout.id,
                run=key.run,
                name=name,
                summary=clip(summary),
                proposal=text,
            )
        approval = same.get()
    if approval.status == "pending":
        raise Parked(approval.public_id)
    return approval
