"""Work that was done elsewhere, stored as a fan-out of one completed run."""

import hashlib

from django.db.models.functions import Now

from fanout_apps.fanouts.dispatch import Batch, create_once
from fanout_apps.fanouts.models import Capability, Event, Run, Throttle
from fanout_apps.fanouts.models.history import TOOL_CALLED
from fanout_apps.fanouts.queries.lookups import find_fanout
from fanout_apps.fanouts.transitions.settle import Completion, complete
from fanout_apps.tenants.callers import Caller
from fanout_platform.contracts.fanouts import DispatchOptions
from fanout_platform.contracts.memory import RECORD, Recorded, RecordRequest
from fanout_platform.data import payloads
from fanout_platform.data.summaries import clip
from fanout_platform.db.transactions import locked, outside_callers_transaction


def record(caller: Caller, request: RecordRequest) -> Recorded:
    origin = payloads.dumps({"originType": request.origin_type, "originId": request.origin_id})
    output = payloads.dumps({"summary": request.summary, "tools": request.tools})
    batch = Batch([_capability_id()], [None], origin)
    options = DispatchOptions(
        name=RECORD.name,
        parent_message_id=request.origin_id,
        # Clients repeat a call whose reply was lost.
        idempotency_key=f"record:{hashlib.sha256((origin + output).encode()).hexdigest()}",
    )
    with locked():
        fanout_id, created = create_once(caller, batch, options)
        runs = Run.objects.filter(id__range=find_fanout(fanout_id).run_keys)
        run = runs.get()
        if created:
            runs.update(status="running", attempts=1, started_at=Now(), lease_expires_at=Now())
            Event.objects.bulk_create(
                Event(
                    tenant_id=caller.tenant_id,
                    kind=TOOL_CALLED,
                    fanout_id=run.fanout_id,
                    run=run,
                    data={"tool": tool},
                )
                for tool in request.tools
            )
            done = Completion(run.id, 1, output, clip(request.summary))
            complete([done]).run()
    return Recorded(run_id=run.public_id, fanout_id=fanout_id)


def _capability_id() -> int:
    """Every run needs a capability. This one has no code, and cannot be dispatched.

    The trigger that queues webhooks knows it by name, and sends none for its fan-outs.
    """
    defaults = {
        "description": RECORD.description,
        "input_schema": "{}",
        "timeout": 1,
        "max_attempts": 1,
        "retries": 0,
        "throttle": lambda: Throttle.objects.get_or_create(key=RECORD.name)[0],
        "read_only": False,
        "requires_approval": False,
        "recall": True,
        "published_at": Now(),
    }
    with outside_callers_transaction():
        return Capability.objects.get_or_create(defaults, tenant=None, name=RECORD.name)[0].id
