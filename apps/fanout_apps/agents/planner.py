"""Planning a goal as stages. The plan is this run's output, so it is made only once."""

import json
from functools import partial
from typing import Any

from fanout_apps.agents.agent import Agent, run_agent
from fanout_apps.agents.journal import Journal
from fanout_apps.agents.llm.options import model_name
from fanout_apps.agents.tools.coordination import TASK
from fanout_apps.agents.tools.tool import as_text, with_field
from fanout_apps.executions.start import check_stages
from fanout_apps.fanouts.catalog import offered_to
from fanout_apps.fanouts.models import Capability
from fanout_platform import Context, FanoutError
from fanout_platform.contracts.executions import Stage, StartRequest
from fanout_platform.data.summaries import clip
from fanout_platform.errors import did_you_mean
from fanout_platform.tools.limit_keys import server_of
from fanout_platform.workloads import Budget

INSTRUCTIONS = """\
Turn the user's goal into a plan that uses only the capabilities below. The plan runs as you write \
it, and no one adjusts it afterwards.

A plan is a list of stages, which run one after another. A stage is either {"tasks": [...]}, whose \
tasks run in parallel and whose inputs must fit their capabilities' schemas, or {"reduce": NAME}, \
which folds the outputs of the stage before with a capability that takes a list. Use as few stages \
and tasks as will do. If the capabilities cannot reach the goal, give no stages, and say why in \
summary."""
STAGE = {
    "type": "object",
    "properties": {
        "tasks": {"type": "array", "items": TASK},
        "reduce": {"type": "string"},
        "groupSize": {"type": "integer"},
    },
}
PLAN = with_field("stages", {"type": "array", "items": STAGE}, summary={"type": "string"})


async def run(goal: str, ctx: Context) -> Any:
    journal = await Journal.open(ctx)
    offered = [
        {
            "name": row.name,
            "description": row.description,
            "inputSchema": json.loads(row.input_schema),
        }
        for row in await journal.query(_usable, journal.fanout.tenant_id)
    ]
    agent = Agent(
        name="the planner",
        model=model_name(),
        instructions="\n".join([INSTRUCTIONS, "", *map(as_text, offered)]),
        prompts=[goal],
        budget=Budget(),
        schema=PLAN,
        accept=partial(_accept, journal),
    )
    plan = await run_agent(journal, agent)
    if not plan["stages"]:
        raise FanoutError("no_plan", f"The goal cannot be reached: {plan['summary']}")
    return plan


async def _accept(journal: Journal, plan: Any) -> dict[str, Any]:
    if not (isinstance(plan, dict) and isinstance(stages := plan.get("stages"), list)):
        raise FanoutError("invalid_output", "A plan is an object with a list of stages.")
    # Models write null for the keys that a stage does not use.
    stages = [
        {k: v for k, v in each.items() if v is not None} if isinstance(each, dict) else each
        for each in stages
    ]
    if stages:
        request = StartRequest.parse({"stages": stages}, by_name=False)
        await journal.query(_check, journal.fanout.tenant_id, request.stages)
    return {"summary": as_text(plan.get("summary") or f"{len(stages)} stages"), "stages": stages}


def _usable(tenant_id: int) -> list[Capability]:
    """An MCP server's tool is among them only if the operator's file gives it to agents."""
    rows = offered_to(tenant_id)
    return [row for row in rows if row.read_only or not server_of(row.name, row.throttle.key)]


def _check(tenant_id: int, stages: list[Stage]) -> None:
    """Names come first, since a dispatch's own refusal would suggest tools that are withheld."""
    usable = {row.name for row in _usable(tenant_id)}
    for index, stage in enumerate(stages):
        names = [each.capability_name for each in stage.tasks or []] or [stage.reduce or ""]
        for name in names:
            if name not in usable:
                remedy = did_you_mean(name, usable) or "Use only those that are listed."
                raise FanoutError(
                    "unknown_capability",
                    f"stages[{index}]: A plan has no capability {clip(name)!r}. {remedy}",
                )
    check_stages(tenant_id, stages)
