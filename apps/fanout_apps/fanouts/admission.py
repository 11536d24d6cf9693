"""Checking tasks against the catalog and the limits, before anything is written."""

import difflib
import math
from dataclasses import dataclass
from typing import Any

from fanout_apps.fanouts.catalog import INTERNAL, is_allowed, offered_to
from fanout_apps.fanouts.statements import SQL
from fanout_apps.tenants.accounts import DESCENDANTS_PER_WIDTH
from fanout_platform import payloads
from fanout_platform.contracts.fanouts import Task
from fanout_platform.errors import FanoutError, LimitExceeded, NotFound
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
    _check_width(limits, len(tasks))
    catalog = {row.name: row for row in rows if row.name and is_allowed(row.name, limits.allowed)}
    if internal:
        catalog |= {row.name: row for row in rows if row.name and row.name.startswith(INTERNAL)}
    capability_ids, inputs, size = [], [], 0
    for index, task in enumerate(tasks):
        if not (entry := catalog.get(task.capability_name)):
            raise _unknown_capability(tenant_id, index, task.capability_name)
        text = payloads.serialize(task.input, f"tasks[{index}].input", payloads.MAX_INPUT_BYTES)
        size += payloads.byte_size(text)
        payloads.check_size(size, "The request", payloads.MAX_REQUEST_BYTES)
        check_input(entry.input_schema, text, index, entry.name)
        capability_ids.append(entry.id)
        inputs.append(text)
    gated = any(entry.requires_approval for entry in catalog.values())
    return Batch(limits, capability_ids, [task.label for task in tasks], "\n".join(inputs), gated)


def _check_width(limits: Any, width: int) -> None:
    if width > limits.width:
        raise LimitExceeded(
            "width_exceeded",
            f"{width:,} tasks are more than the {limits.width:,} allowed in one dispatch. "
            f"Send fewer, or have an operator run: fanout limits {limits.organization} "
            f"--width {width}",
        )


def check_depth(limits: Any, depth: int) -> None:
    if depth > limits.depth:
        raise LimitExceeded(
            "depth_exceeded",
            f"This fan-out would be at level {depth}, past the limit of {limits.depth}. "
            "Do the work in this run, or have an operator run: "
            f"fanout limits {limits.organization} --depth {depth}",
        )


def check_descendants(limits: Any, existing: int, added: int) -> None:
    if existing + added > limits.descendants:
        roomy = math.ceil((existing + added) * DESCENDANTS_PER_WIDTH)
        raise LimitExceeded(
            "descendants_exceeded",
            f"{added:,} more runs would pass the limit of {limits.descendants:,} under one root, "
            f"which has room for {max(limits.descendants - existing, 0):,}. Dispatch fewer, or "
            f"have an operator run: fanout limits {limits.organization} --descendants {roomy}",
        )


def _unknown_capability(tenant_id: int, index: int, name: str) -> FanoutError:
    near = difflib.get_close_matches(
        name, [each.name for each in offered_to(tenant_id)], cutoff=0.5
    )
    remedy = (
        f"Did you mean {' or '.join(near)}?"
        if near
        else "See the capabilities list, or start a worker that has it."
    )
    return FanoutError(
        "unknown_capability", f"tasks[{index}]: this tenant has no capability {name!r}. {remedy}"
    )
