"""Auditing actions. Records are written first, so they also tell when a form is sent again."""

import hashlib
import secrets
from typing import NamedTuple

from django.db.models import Max
from django.http import HttpRequest

from fanout_apps.console.models import AuditRecord
from fanout_apps.console.pages import whole_number
from fanout_platform.db.transactions import Lock, locked

UNRECORDED = "It was begun, and no outcome is recorded yet."


class Begun(NamedTuple):
    records: list[AuditRecord]
    is_repeat: bool  # then the records are those of the first time


def new_ticket() -> str:
    """For one showing of a form. It starts with the newest record's key, to bound the search."""
    newest = AuditRecord.objects.aggregate(key=Max("id"))["key"] or 0
    return f"{newest}-{secrets.token_hex(16)}"


def begin(request: HttpRequest, records: list[AuditRecord]) -> Begun:
    """Store the records, unless this form was sent before with the same ticket and values."""
    ticket, submission = request.POST.get("ticket", ""), None
    if ticket:
        sent = (records[0].actor, request.get_full_path(), sorted(request.POST.lists()))
        submission = hashlib.sha256(ascii(sent).encode()).hexdigest()
    for record in records:
        record.submission, record.outcome, record.refused = submission, UNRECORDED, False
    since = AuditRecord.objects.filter(id__gt=whole_number(ticket.partition("-")[0]))
    with locked((Lock.FORM, 0)):
        if submission and (earlier := list(since.filter(submission=submission).order_by("id"))):
            return Begun(earlier, is_repeat=True)
        return Begun(AuditRecord.objects.bulk_create(records), is_repeat=False)
