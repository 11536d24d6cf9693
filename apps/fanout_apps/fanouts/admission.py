"""Checking tasks against the catalog and the limits, before anything is written."""

from dataclasses import dataclass
from typing import Any

from fanout_apps.fanouts.catalog import INTERNAL, is_allowed, offered_to
from fanout_apps.fanouts.statements import SQL
from fanout_platform import payloads
from fanout_platform.contracts.fanouts import Task
from fanout_platform.errors import NotFound
from fanout_platform.limits import check_width, unknown_capability
from fanout_platform.schemas import check_input


@dataclass(frozen=True)
class Batch:
    """Tasks that may be dispatched, as columns."""

    limits: Any  # the organization's name, width, depth and descendants
    capability_ids: list[int]
    labels: list[str | None]
    inputs: str  # compact JSON, one to a line
    gated: bool = False  # some of them need an approval

    def __len__(self) -> int:
        return len(self.labels)


def admit(tenant_id: int, tasks: list[Task], *, internal: bool = False) -> Batch:
    rows = SQL.run("admission", tenant=tenant_id, names=list({t.capability_name for t in tasks}))
    if not rows:
        raise NotFound("unknown_tenant", "This tenant has been deleted.")
    limits = rows[0]
    check_width(limits, len(tasks))
    catalog = {row.name: row for row in rows if row.name and is_allowed(row.name, limits.allowed)}
    if internal:
        catalog |= {row.name: row for row in rows if row.name and row.name.startswith(INTERNAL)}
    capability_ids, inputs, size = [], [], 0
    for index, task in enumerate(tasks):
        if not (entry := catalog.get(task.capability_name)):
            raise unknown_capability(
                index, task.capability_name, (c.name for c in offered_to(tenant_id))
            )
        text = payloads.serialize(task.input, f"tasks[{index}].input", payloads.MAX_INPUT_BYTES)
        size += payloads.byte_size(text)
        payloads.check_size(size, "The request", payloads.MAX_REQUEST_BYTES)
        check_input(entry.input_schema, text, index, entry.name)
        capability_ids.append(entry.id)
        inputs.append(text)
    gated = any(entry.requires_approval for entry in catalog.values())
    return Batch(limits, capability_ids, [task.label for task in tasks], "\n".join(inputs), gated)
