"""`FanoutDurability`: what pydantic-ai's base class for durable engines asks of Fanout."""

import sys
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager
from datetime import timedelta
from typing import Any, cast
from uuid import UUID
from weakref import WeakValueDictionary

from pydantic import JsonValue
from pydantic_ai import Agent, AgentRunResult, RunContext, _utils
from pydantic_ai import durable_exec as base
from pydantic_ai.capabilities import WrapRunHandler
from pydantic_ai.exceptions import UserError
from pydantic_ai.external_events import ExternalEventError, ExternalEventWaiter
from pydantic_ai.models import Model
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.tools import AgentDepsT

from fanout_platform.pydantic_ai.arguments import Arguments
from fanout_platform.pydantic_ai.fingerprints import fingerprint, opened
from fanout_platform.pydantic_ai.metering import Metered
from fanout_platform.pydantic_ai.steps import (
    Steps,
    refuse_endless_replay,
    refuse_lookalike,
    running,
    state_of,
    warn_if_afresh,
)
from fanout_platform.sdk.context import current_context
from fanout_platform.sdk.outcomes import Parked

# Models that an agent got only as it ran, by their ids. A step runs in the process that has them.
_given_models: WeakValueDictionary[str, Model] = WeakValueDictionary()


class FanoutDurability(base.BaseDurabilityCapability[AgentDepsT]):
    """Inside a run, an agent's model and tool calls are steps, and its spend counts.

    Give it to the agent: `Agent(model, name="triage", capabilities=[FanoutDurability()])`.
    Outside a run it does nothing.
    """

    engine_spec = base.DurabilityEngineSpec(
        engine_name="Fanout",
        durable_unit_noun="step",
        durable_container_noun="run",
        codec=base.JSON_CODEC,
        # A replay that needs nothing new from an MCP server never connects to it.
        toolset_lifecycles={
            "function": "enter-always",
            "mcp": "enter-in-durable-unit",
            "dynamic": "enter-never",
        },
        unsupported_runtime_toolset_kinds=frozenset({"function", "mcp", "dynamic"}),
        control_flow_error_types=(Parked,),
    )

    @property
    def in_durable_context(self) -> bool:
        return current_context() is not None

    def get_durable_operation_backend(self) -> Steps:
        return Steps(self.name)

    async def wrap_run(
        self, ctx: RunContext[AgentDepsT], *, handler: WrapRunHandler
    ) -> AgentRunResult[Any]:
        if not (run := current_context()):
            return await handler()
        state_of(run).agent_runs.add(ctx.run_id)
        await warn_if_afresh(run, self.name, ctx.run_id)
        try:
            with run.part(f"{self.name} {ctx.run_id}"), base.replay_scope(), _own_threads():
                return await super().wrap_run(ctx, handler=handler)
        except BaseException:
            if isinstance(run.backend.interruption, Parked):
                await refuse_endless_replay(run, self.name, ctx.run_id)
            raise

    async def _get_default_run_id_for_inputs(self, get_inputs: Callable[[], Any]) -> str | None:
        """A run of an agent is known by what it was asked, so concurrent ones never swap steps."""
        if not (ctx := current_context()):
            return None
        inputs, arguments = get_inputs(), Arguments()
        asked = [inputs["prompt"], inputs["messages"], opened(inputs["deps"]), arguments.steady()]
        key = fingerprint(ctx.run_id, ctx.place, self.name, asked)
        refuse_lookalike(ctx, self.name, key, arguments, inputs["deps"])
        return str(UUID(fingerprint(key, state_of(ctx).take(key))))

    def get_default_conversation_id(self, run_id: str) -> str | None:
        return base.conversation_id_from_run_id(run_id) if self.in_durable_context else None

    def _run_scope(self, ctx: RunContext[AgentDepsT]) -> tuple[int, str | None]:
        return id(current_context()), ctx.run_id

    async def durable_sleep(self, seconds: float) -> None:
        await running().asleep(max(seconds, 0))

    def external_event_waiter(self) -> ExternalEventWaiter:
        return _Signals()

    @asynccontextmanager
    async def _durable_model_scope(
        self, model_id: str | None, run_context: RunContext[AgentDepsT], *, serving: bool = False
    ) -> AsyncGenerator[tuple[Model, RunContext[AgentDepsT]]]:
        scope = super()._durable_model_scope(model_id, run_context, serving=serving)
        async with scope as (model, ctx):
            yield Metered(model, running()), ctx

    def _find_model_id(self, model: Model) -> str | None:
        """Other engines refuse a model that was not registered, as from `agent.override`."""
        try:
            return super()._find_model_id(model)
        except UserError:
            if isinstance(model, WrapperModel):  # a capability's wrapper would be applied twice
                raise
            _given_models[model_id := f"given {id(model)}"] = model
            return model_id

    def _registered_model_id(self, model: Model) -> tuple[bool, str | None]:
        is_registered, model_id = super()._registered_model_id(model)
        if not is_registered and _given_models.get(given := f"given {id(model)}") is model:
            return True, given
        return is_registered, model_id

    async def _resolve_model_for_request(
        self, model_id: str | None, run_context: RunContext[AgentDepsT]
    ) -> Model:
        """The run's own model will do. Building one from its name takes a new HTTP client."""
        model = run_context.model
        if model_id and model_id == run_context.model_id and not isinstance(model, WrapperModel):
            return cast(Model, model)
        given = _given_models.get(model_id or "")
        return given or await super()._resolve_model_for_request(model_id, run_context)


class _Signals(ExternalEventWaiter):
    """The token is `RUN_ID/NAME`, and a signal of that name to that run resolves it."""

    async def wait(
        self, name: str, *, ask: Callable[[str], Awaitable[JsonValue]], timeout: timedelta | None
    ) -> JsonValue:
        ctx = running()
        key = fingerprint(ctx.place, name)
        signal = f"event-{key}-{state_of(ctx).take(key)}"
        answer = await ctx.astep(signal, lambda: ask(f"{ctx.run_id}/{signal}"))
        if answer is not None:
            return cast(JsonValue, answer)
        try:
            return cast(JsonValue, await ctx.areceive(signal, timeout))
        except TimeoutError as error:
            raise ExternalEventError(f"No answer came within {timeout}.") from error


@contextmanager
def _own_threads() -> Iterator[None]:
    """For `def` tools. All runs of a process would otherwise share 40, which waiting tools fill.

    These end with the agent's run, which also gives back their database connections.
    """
    if _utils._thread_executor.get():
        yield
        return
    threads = ThreadPoolExecutor(sys.maxsize, "tool")
    try:
        with Agent.using_thread_executor(threads):
            yield
    finally:
        threads.shutdown(wait=False)
