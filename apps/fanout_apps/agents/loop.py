"""The agent loop. Each attempt starts from the top, and reads back the calls that are finished."""

import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from pydantic_ai import messages as chat
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.tools import ToolDefinition

from fanout_apps.agents import budgets
from fanout_apps.agents.deadlines import within_deadline
from fanout_apps.agents.journal import Journal
from fanout_apps.agents.providers import Provider, provider_for
from fanout_apps.agents.tool_calls import answer_call
from fanout_apps.agents.tools import Tool, arguments_of, as_text, by_alias
from fanout_apps.agents.turns import Turn
from fanout_platform import FanoutError, payloads
from fanout_platform.contracts.fanouts import AGGREGATE
from fanout_platform.workloads import Budget
from fanout_platform.workloads.workload import FINISH_TASK

# Stops an agent that has no max_turns and would never stop by itself.
RUNAWAY_TURNS = 50
FENCED_JSON = re.compile(r"\s*```(?:json)?\s(.*)```\s*", re.DOTALL)


@dataclass(frozen=True, kw_only=True)
class Agent:
    name: str
    model: str
    instructions: str
    prompts: list[str]
    budget: Budget
    # The object that it ends with. Without one, it ends with text.
    schema: dict[str, Any] | None
    # From that object or text to the output. A FanoutError is a mistake for the model to correct.
    accept: Callable[[Any], Awaitable[Any]]
    # With tools, if only none, it ends by calling finish_task. Otherwise it simply answers.
    tools: AbstractAsyncContextManager[Sequence[Tool]] | None = None
    # Reads a reply that calls no tool, for an agent that may end that way.
    from_text: Callable[[str], Any] | None = None
    takes_any_text: bool = False
    corrections: int = 2
    leave_share: bool = False


async def run_agent(journal: Journal, agent: Agent) -> Any:
    provider = await provider_for(journal, agent.model)
    await journal.query(budgets.start_meter, journal.key, agent.name, agent.budget)
    async with within_deadline(journal, agent.leave_share), agent.tools or nullcontext(()) as tools:
        return await Conversation(journal, agent, provider, by_alias(tools, FINISH_TASK)).run()


def parse_answer(text: str) -> Any:
    fenced = FENCED_JSON.fullmatch(text)
    return payloads.parse(fenced[1] if fenced else text, "The answer")


@dataclass
class Conversation:
    journal: Journal
    agent: Agent
    provider: Provider
    tools: dict[str, Tool]
    messages: list[chat.ModelMessage] = field(default_factory=list)

    async def run(self) -> Any:
        agent, mistakes, after_aggregate = self.agent, 0, False
        parts: list[chat.ModelRequestPart] = [
            chat.SystemPromptPart(as_text(agent.instructions)),
            *(chat.UserPromptPart(as_text(prompt)) for prompt in agent.prompts),
        ]
        for number in count(1):
            self.messages.append(chat.ModelRequest(parts))
            turn = Turn(self.journal, self.provider, number, agent.leave_share, after_aggregate)
            recorded = await turn.recorded()
            if not recorded and not agent.budget.max_turns and number > RUNAWAY_TURNS:
                raise budgets.exceeded(
                    f"{agent.name} took {RUNAWAY_TURNS} turns. Give it a max_turns to allow more."
                )
            response = recorded or await turn.take(self.messages, self._parameters())
            self.messages.append(response)
            calls = response.tool_calls
            ending = next((call for call in calls if call.tool_name == FINISH_TASK), None)
            complaint = ""
            if ending or not calls or not agent.tools:
                try:
                    return await agent.accept(self._answer(response, ending))
                except FanoutError as mistake:
                    # Mistakes that are read back are free, so that a retry gets new chances.
                    mistakes += not recorded
                    if mistake.status != FanoutError.status or mistakes > agent.corrections:
                        raise
                    complaint = as_text(f"{mistake.detail} Try again.")
            parts = [await self._reply(c, f"{number}.{i}", complaint) for i, c in enumerate(calls)]
            parts = parts or [chat.UserPromptPart(complaint)]
            used = [self.tools[c.tool_name].name for c in calls if c.tool_name in self.tools]
            after_aggregate = AGGREGATE.name in used
        raise AssertionError

    def _answer(self, response: chat.ModelResponse, ending: chat.ToolCallPart | None) -> Any:
        text = (response.text or "").strip()
        if self.agent.takes_any_text:
            return text
        if response.finish_reason == "length":
            raise FanoutError(
                "invalid_output",
                "The answer was cut off, at FANOUT_MODEL_MAX_TOKENS or at what the budget affords.",
            )
        if ending:
            return arguments_of(ending.args)
        if self.agent.from_text:
            return self.agent.from_text(text)
        if self.agent.tools:
            raise FanoutError("no_answer", f"The reply ended without a call to {FINISH_TASK}.")
        return parse_answer(text) if self.agent.schema else text

    async def _reply(
        self, call: chat.ToolCallPart, key: str, complaint: str
    ) -> chat.ToolReturnPart:
        if complaint and call.tool_name == FINISH_TASK:
            content = f"Error: {complaint}"
        else:
            tool = self.tools.get(call.tool_name)
            content = await answer_call(self.journal, tool, call.tool_name, call.args, key)
        return chat.ToolReturnPart(call.tool_name, content, call.tool_call_id)

    def _parameters(self) -> ModelRequestParameters:
        schema = self.agent.schema
        if self.agent.tools:
            offered = [(alias, t.description, t.schema) for alias, t in self.tools.items()]
            offered.append((FINISH_TASK, "End the task with your answer.", schema or {}))
            return ModelRequestParameters(
                function_tools=[
                    ToolDefinition(name=n, description=d, parameters_json_schema=s, strict=False)
                    for n, d, s in offered
                ]
            )
        if not schema:
            return ModelRequestParameters()
        native = self.provider.model.profile.get("supports_json_schema_output")
        return ModelRequestParameters(
            output_mode="native" if native else "prompted",
            output_object=OutputObjectDefinition(schema, name="answer"),
        )
