"""An agent's model calls, tool calls and other units of work, as steps of the run.

Units start in another order on a replay, so each is named by what it is and not by when it came.
"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any, Literal
from weakref import WeakKeyDictionary

from pydantic_ai import durable_exec as base

from fanout_platform.contracts.paging import adrive
from fanout_platform.data import payloads
from fanout_platform.data.summaries import clip
from fanout_platform.pydantic_ai.arguments import Arguments, look_inside
from fanout_platform.pydantic_ai.fingerprints import fingerprint, objects_in
from fanout_platform.sdk.context import Context, current_context
from fanout_platform.sdk.entries import SaveStep
from fanout_platform.sdk.outcomes import Fail
from fanout_platform.sdk.replays import MOST_ABANDONED, REMEDY

logger = logging.getLogger(__name__)

LONGEST_TITLE = 150


@dataclass
class Alike:
    """All the ways in which the agent runs with one key have been started."""

    arguments: set[str] = field(default_factory=set)
    insides: set[str] = field(default_factory=set)  # of the objects in their deps
    callers: set[object] = field(default_factory=set)


@dataclass
class AttemptState:
    """How far the agents of one attempt have got."""

    agent_runs: set[str | None] = field(default_factory=set)
    earlier_runs: dict[str, set[str]] = field(default_factory=dict)  # by agent and place
    alike: dict[str, Alike] = field(default_factory=dict)  # by key
    insides: dict[int, tuple[Any, str]] = field(default_factory=dict)  # as they were first seen
    taken: dict[tuple[str, int], object] = field(default_factory=dict)
    has_budget: bool = False
    unlimited_until: float = 0  # no budget was above the run when it last asked

    def take(self, key: str) -> int:
        """The lowest number that this key has free. It is safe on any thread."""
        mine = object()
        return next(n for n in count(1) if self.taken.setdefault((key, n), mine) is mine)


_state: WeakKeyDictionary[Context, AttemptState] = WeakKeyDictionary()


def state_of(ctx: Context) -> AttemptState:
    return _state.get(ctx) or _state.setdefault(ctx, AttemptState())


def running() -> Context:
    """For code that pydantic-ai calls only inside a run."""
    ctx = current_context()
    assert ctx is not None
    return ctx


class Steps(base.DurableOperationBackend[dict[str, Any]]):
    def __init__(self, agent: str) -> None:
        self.agent = agent

    def bind(self, operation: base.DurableOperation[Any, Any, Any]) -> "Unit":
        return Unit(self.agent, operation)

    def config_for_tool(self, operation: Any, **_: Any) -> dict[str, Any] | Literal[False]:
        return {}

    def registrations(self) -> Sequence[Callable[..., object]]:
        return ()

    def execution_attempt(self) -> int:
        return running().attempt


class Unit(base.BoundDurableOperation[Any, Any, Any]):
    def __init__(self, agent: str, operation: base.DurableOperation[Any, Any, Any]) -> None:
        self._agent, self._operation = agent, operation

    @property
    def operation(self) -> base.DurableOperation[Any, Any, Any]:
        return self._operation

    async def __call__(self, params: Any, *, config: object | None = None) -> Any:
        ctx, operation, executed = running(), self._operation, False
        title, state = self._title(params), state_of(ctx)
        key = fingerprint(ctx.place, title, *_identity(params))
        number = state.take(key)
        name = f"{clip(title, LONGEST_TITLE)} {key} {number}"

        async def execute() -> object:
            nonlocal executed
            executed = True
            with ctx.part(name), base.durable_unit_scope():
                return operation.result_codec.dump(await operation.handler(params))

        try:
            stored = await ctx.astep(name, execute)
        except BaseException:
            del state.taken[key, number]  # a fallback's answer takes the failed call's place
            raise
        base.record_durable_unit(executed=executed)
        return operation.result_codec.load(stored)

    def _title(self, params: Any) -> str:
        """Stored steps are found by this, so a change to it would make them run again."""
        operation = self._operation
        if isinstance(operation.operation_id, base.ModelRequestId):
            # Whichever model answered, a replay must follow that answer and not ask another.
            return f"{self._agent}__model.request"
        label = operation.invocation_label(params) if operation.invocation_label else None
        title = base.JournalOperationNamer(self._agent).operation_name(operation.operation_id)
        return f"{title}:{label}" if label else title


def _identity(params: Any) -> list[Any]:
    """What tells a unit from the others of its kind that may run at the same time."""
    run = getattr(params, "run_context", None) or params.ctx
    identity = [run.run_id, run.run_step, run.tool_call_id]
    match params:
        case base.CapabilityOperationParams():
            identity.append(params.arguments)
        case base.WorkspaceCallParams():
            identity.append(params.call)
        case base.EventStreamHandlerParams(event=event):
            identity += [event.event_kind, getattr(event, "tool_call_id", None)]
    return identity


def refuse_lookalike(ctx: Context, agent: str, key: str, arguments: Arguments, deps: Any) -> None:
    """Runs with one key are matched by the order in which they start, so they must be equal.

    The run fails even if its code catches this, since a replay might refuse the other of the two.
    """
    state = state_of(ctx)
    alike = state.alike.setdefault(key, Alike())
    # An object that runs share may change between them, and is still the same.
    seen = (state.insides.setdefault(id(x), (x, look_inside(x))) for x in objects_in(deps))
    alike.insides.add(fingerprint(sorted(digest for _, digest in seen)))
    alike.arguments.add(fingerprint(arguments.whole()))
    alike.callers.add(arguments.caller)
    if len(alike.arguments) > 1 or (len(alike.insides) > 1 and len(alike.callers) > 1):
        ctx.backend.interruption = refusal = Fail(
            f"ambiguous_agent_run: Two runs of the agent {agent!r} differ only in what a replay "
            "cannot tell apart, such as metadata, an object in deps, or the Agent itself. "
            'Give each a name of its own, as in agent.run(prompt, run_id="first").'
        )
        raise refusal


async def warn_if_afresh(ctx: Context, agent: str, agent_run: str | None) -> None:
    """Note which run of an agent this is, and say so if an earlier attempt had another in its turn.

    Its calls are then paid for twice, and its answer may differ from one that was acted on.
    """
    prefix = f"{clip(agent, LONGEST_TITLE)}__run {fingerprint(ctx.place, agent)}"
    state = state_of(ctx)
    if await ctx.astep(f"{prefix} {state.take(prefix)}", lambda: agent_run) == agent_run:
        return
    if prefix not in state.earlier_runs:  # runs that are side by side start in any order
        earlier: list[str] = []
        while run := await _stored(ctx, f"{prefix} {len(earlier) + 1}"):
            earlier.append(run)
        state.earlier_runs[prefix] = set(earlier)
    if agent_run not in state.earlier_runs[prefix]:
        logger.warning(
            "The agent %r has another prompt, history, deps or other argument than in an earlier "
            "attempt, so it does not reuse that one's calls. Work out what varies in ctx.step.",
            agent,
        )


async def refuse_endless_replay(ctx: Context, agent: str, agent_run: str | None) -> None:
    """Note which run of an agent has parked, and fail if replays never come back to such runs.

    Otherwise an agent whose prompt has the time in it would start afresh each time that it woke.
    """
    prefix = f"{clip(agent, LONGEST_TITLE)}__parked {fingerprint(ctx.place, agent)}"
    earlier = set()
    for attempt in range(1, ctx.attempt):
        if run := await _stored(ctx, f"{prefix} {attempt}"):
            earlier.add(run)
    if len(earlier - state_of(ctx).agent_runs) > MOST_ABANDONED:
        ctx.backend.interruption = Fail(
            f"replay_mismatch: Each attempt gives the agent {agent!r} another prompt, history, "
            f"deps or other argument, so it starts afresh and would never end. {REMEDY}"
        )
    elif agent_run not in earlier:
        name = f"{ctx.scope}{prefix} {ctx.attempt}"
        await ctx.backend.aappend(SaveStep(name, payloads.dumps(agent_run)))


async def _stored(ctx: Context, name: str) -> Any:
    stored = await adrive(ctx.stored_step(name), ctx.backend.aappend)
    return stored and payloads.loads(stored)
