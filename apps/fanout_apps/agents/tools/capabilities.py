"""Capabilities as tools. A simple one is called in this process, and others as nested runs."""

import asyncio
import json
from functools import partial
from typing import Any

from fanout_apps.agents.journal import Journal
from fanout_apps.agents.tools.tool import (
    Schema,
    Tool,
    ToolError,
    ToolRefusal,
    as_object,
    check_value,
    unwrapped,
)
from fanout_apps.fanouts.catalog import offered_to
from fanout_apps.fanouts.models import Capability, Fanout
from fanout_platform import Context, Fail, FanoutError, Retry
from fanout_platform.sdk import capabilities
from fanout_platform.sdk.outcomes import cause_of

TOOL_DISPATCH = "tool "


def find_capabilities(tenant_id: int, names: list[str]) -> list[Capability]:
    found = {row.name: row for row in offered_to(tenant_id, name__in=names)}
    if missing := [name for name in names if name not in found]:
        raise FanoutError(
            "unknown_capability",
            f"tools: this tenant has no capability {missing[0]!r}. "
            "See the capabilities list, or start a worker that has it.",
        )
    return [found[name] for name in dict.fromkeys(names)]


def capability_tool(journal: Journal, row: Capability) -> Tool:
    schema = json.loads(row.input_schema)
    parameters = as_object(schema, "input")
    return Tool(row.name, row.description, parameters, partial(_call, journal, row, schema))


def declared_here(name: str) -> capabilities.Capability | None:
    return next((each for each in capabilities.declared if each.name == name), None)


def input_of(schema: Schema, arguments: dict[str, Any]) -> Any:
    value = unwrapped(arguments, schema, "input")
    check_value(schema, value, "input")
    return value


async def call_in_place(local: capabilities.Capability, value: Any, ctx: Context | None) -> Any:
    """Raises ToolError if it raises, and TimeoutError if it is still going at its timeout."""
    async with asyncio.timeout(local.timeout):
        try:
            output = await local.acall(value, ctx)
        except Retry:
            raise
        except Fail as refusal:
            raise ToolRefusal(str(refusal)) from refusal
        except (Exception, SystemExit) as error:
            raise ToolError(cause_of(error)) from error
    return json.loads(local.serialize_output(output))


async def _call(
    journal: Journal, row: Capability, schema: Schema, arguments: dict[str, Any], key: str
) -> Any:
    value = input_of(schema, arguments)
    local = declared_here(row.name)
    is_plain = local and not local.context_parameter and not _needs_the_engine(row, local)
    # An earlier attempt, on a worker that lacked the capability, may have dispatched this call.
    earlier = Fanout.all_tenants.filter(
        parent_run_id=journal.key.run, dispatch_key=TOOL_DISPATCH + key
    )
    was_dispatched = journal.key.attempt > 1 and await journal.query(earlier.exists)
    if local and local.read_only and is_plain and not was_dispatched:
        try:
            return await call_in_place(local, value, None)
        except TimeoutError:
            raise ToolError(f"it gave no answer within {local.timeout:g} s.") from None
        except Retry:
            pass  # as a run of its own, it can wait and hold its limit key
    task = {"capabilityName": row.name, "input": value}
    started = await journal.ctx.adispatch([task], key=TOOL_DISPATCH + key)
    [child] = (await journal.ctx.ajoin(started.fanout_id)).children
    if child.status != "completed":
        raise ToolError(child.error_reason)
    return (await journal.ctx.aresult(child.run_id)).output


def _needs_the_engine(row: Capability, local: capabilities.Capability) -> bool:
    """During a deploy the catalog and this worker's code may differ, and the stricter holds."""
    shared = row.throttle
    limited = shared.concurrency or shared.rate_starts or shared.allowance_id or shared.hold_until
    guarded = any(
        c.requires_approval or c.cache_edition or c.retries or c.max_attempts == 1
        for c in (row, local)
    )
    return bool(limited or guarded or local.concurrency or local.rate or local.token_rate)
