"""The built-in capabilities. Every worker loads this, so it imports no model or MCP library.

A worker declares only what it can run, so it never claims an agent that it has no model for, or a
specialist whose folder it lacks.
"""

import os
from importlib import import_module
from pathlib import Path
from typing import Any, get_args

from fanout_apps.agents.llm import options
from fanout_apps.agents.tasks import AGENT_RUN, PLANNER, AgentTask, changes_of, specialists_of
from fanout_apps.agents.workloads.driver import drive_workload
from fanout_apps.executions.drivers import Driver, Outcome, driver
from fanout_apps.executions.stages import run_stages
from fanout_apps.executions.start import GOAL_DRIVER, workload_driver
from fanout_platform import Context, FanoutError, capability
from fanout_platform.sdk.caching import PerTask
from fanout_platform.workloads import Workload, load_all
from fanout_platform.workloads.manifest import Tier
from fanout_platform.workloads.source import specialist_source
from fanout_platform.workloads.workload import FINISH_TASK, OPERATOR_INPUT

ATTEMPT_SECONDS = 3600
AGENT_VERSION = 1  # raise it if a change to agent.run makes the answers in users' caches wrong
BUILTIN_TOOLS = (FINISH_TASK, OPERATOR_INPUT)


async def run_agent(task: AgentTask, ctx: Context) -> Any:
    """Have a model do a task that is described in words, and return {summary, result}.

    It can call the read-only capabilities named in tools, and split the task among more agents.
    """
    await _preload("general_agent", ctx)
    from fanout_apps.agents import general_agent

    return await general_agent.run(task, ctx)


def agent_cache_key(task: AgentTask) -> Any:
    """The model is this worker's, so only a worker can say which tasks are equal."""
    asked = task.model_dump(mode="json", exclude={"cache", "tier"}, exclude_defaults=True)
    return [options.model_name(task.tier), asked]


async def plan(goal: str, ctx: Context) -> Any:
    """Turn a goal into stages."""
    await _preload("planner", ctx)
    from fanout_apps.agents import planner

    return await planner.run(goal, ctx)


def drive_goal(run: Driver) -> Outcome:
    """Plan once, then run the plan."""
    task = {"capabilityName": PLANNER, "input": run.body["goal"]}
    return run_stages(run, run.stage("plan", [task], internal=True).output()["stages"])


def declare_workload(workload: Workload) -> None:
    """Grants come from the worker's own folder, so no input can widen them."""

    def drive(run: Driver) -> Outcome:
        return drive_workload(run, workload)

    async def specialist(task: dict[str, Any], ctx: Context) -> Any:
        """One of a workload's specialists."""
        await _preload("workloads.specialists", ctx)
        from fanout_apps.agents.workloads import specialists

        return await specialists.run(workload, task["specialist"], task["input"], ctx)

    async def changes(approval_id: str, ctx: Context) -> Any:
        """Carry out the changes in an approval."""
        await _preload("workloads.changes", ctx)
        from fanout_apps.agents.workloads import changes

        return await changes.run(workload, approval_id, ctx)

    drive.__doc__ = workload.description
    driver(workload_driver(workload.name))(drive)
    models = [each.model or options.model_set_for(each.tier) for each in workload.roster]
    capability(specialists_of(workload), **_options_for(*models))(specialist)
    capability(changes_of(workload), timeout=ATTEMPT_SECONDS, recall=False)(changes)


def given_workloads() -> list[Workload]:
    """The workloads in the folders that FANOUT_WORKLOADS names."""
    by_name: dict[str, Workload] = {}
    for given in filter(None, os.environ.get("FANOUT_WORKLOADS", "").split(os.pathsep)):
        for workload in load_all(Path(given)):
            _check_runnable(workload)
            if (first := by_name.setdefault(workload.name, workload)).folder != workload.folder:
                raise FanoutError(
                    "invalid_workload",
                    f"{first.folder} and {workload.folder} are both named {workload.name!r}.",
                )
    return list(by_name.values())


def _check_runnable(workload: Workload) -> None:
    workload.check_startable()
    for specialist in workload.roster:
        if specialist.model:
            options.check_client(specialist.model)
        if unknown := [name for name in specialist.builtin if name not in BUILTIN_TOOLS]:
            raise specialist_source(workload.folder, specialist.name).refusal(
                f"there is no built-in tool {unknown[0]!r}, only {' and '.join(BUILTIN_TOOLS)}"
            )


def _options_for(*models: str | None) -> dict[str, Any]:
    """The options of a capability that calls these models.

    With one model it takes that model's limit key, so a hold keeps its runs in the queue.
    """
    only, *others = set(models)
    key = options.limit_key(only) if only and not others else None
    return {"timeout": ATTEMPT_SECONDS, "limit_key": key, "token_rate": options.token_rate()}


async def _preload(module: str, ctx: Context) -> None:
    """Import a module on a thread, since its first import would block the loop for seconds."""
    await ctx.backend.in_thread(import_module, f"fanout_apps.agents.{module}")


options.check_options()
if options.models_set():
    capability(
        AGENT_RUN,
        cache=PerTask(str([options.model_set_for(tier) for tier in (None, *get_args(Tier))])),
        cache_key=agent_cache_key,
        version=AGENT_VERSION,
        **_options_for(*options.models_set()),
    )(run_agent)
    capability(PLANNER, **_options_for(options.model_set_for(None)), recall=False)(plan)
    driver(GOAL_DRIVER)(drive_goal)
for each in given_workloads():
    declare_workload(each)
