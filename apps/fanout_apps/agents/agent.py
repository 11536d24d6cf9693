"""An agent, and the loop that runs it.

Each attempt starts the loop from the top, and reads finished calls back from the journal.
"""

import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass
from itertools import count
from typing import Any

from pydantic_ai import messages as chat
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.tools import ToolDefinition

from fanout_apps.agents.journal import Journal
from fanout_apps.agents.llm import budgets
from fanout_apps.agents.llm.providers import Provider, provider_for
from fanout_apps.agents.llm.schemas import as_parameters
from fanout_apps.agents.llm.turns import Turn, early_stop
from fanout_apps.agents.tools.tool import Schema, Tool, answer_call, arguments_of, as_text, by_alias
from fanout_platform import FanoutError
from fanout_platform.contracts.fanouts import AGGREGATE
from fanout_platform.data import payloads
from fanout_platform.errors import Conflict, Unavailable
from fanout_platform.workloads import Budget
from fanout_platform.workloads.workload import FINISH_TASK

FENCED_JSON = re.compile(r"\s*```(?:json)?\s(.*)```\s*", re.DOTALL)
JSON_BLOCK = re.compile(r"^```(?:json)?\n(.*?)^```", re.DOTALL | re.MULTILINE)
# Stops an agent that has no max_turns and would never stop by itself.
RUNAWAY_TURNS = 50


@dataclass(frozen=True, kw_only=True)
class Agent:
    name: str
    model: str
    instructions: str
    prompts: list[str]
    budget: Budget
    # The schema of its answer. With none, it answers in text.
    schema: Schema | None
    # Turns the answer into the run's output. If it raises FanoutError, the model is asked again.
    accept: Callable[[Any], Awaitable[Any]]
    # If this is set, even to an empty list, the agent ends by calling finish_task.
    tools: AbstractAsyncContextManager[Sequence[Tool]] | None = None
    # Reads a reply that calls no tool, for an agent that may end that way.
    from_text: Callable[[str], Any] | None = None
    takes_any_text: bool = False
    corrections: int = 2
    # An analyst leaves a share of its workload's budget for the synthesis.
    leave_share: bool = False

    def parameters(self, tools: dict[str, Tool], provider: Provider) -> ModelRequestParameters:
        schema = self.schema
        if self.tools:
            offered = [(alias, t.description, t.schema) for alias, t in tools.items()]
            offered.append((FINISH_TASK, "End the task with your answer.", schema or {}))
            definitions = [
                ToolDefinition(
                    name=n, description=d, parameters_json_schema=as_parameters(s), strict=False
                )
                for n, d, s in offered
            ]
            return ModelRequestParameters(function_tools=definitions)
        return provider.asking_for(schema) if schema else ModelRequestParameters()

    def answer_in(self, response: chat.ModelResponse, ending: chat.ToolCallPart | None) -> Any:
        text = (response.text or "").strip()
        if self.takes_any_text:
            return text
        if ending:
            return arguments_of(ending.args)
        if self.from_text:
            return self.from_text(text)
        if self.tools:
            raise FanoutError("no_answer", f"The reply ended without a call to {FINISH_TASK}.")
        return json_in(text) if self.schema else text


async def run_agent(journal: Journal, agent: Agent) -> Any:
    provider = await provider_for(journal, agent.model)
    await journal.query(budgets.start_meter, journal.key, agent.name, agent.budget)
    deadline = budgets.within_deadline(journal, agent.leave_share)
    async with deadline, agent.tools or nullcontext(()) as tools:
        return await _converse(journal, agent, provider, by_alias(tools, FINISH_TASK))


async def _converse(
    journal: Journal, agent: Agent, provider: Provider, tools: dict[str, Tool]
) -> Any:
    opening: list[chat.ModelRequestPart] = [
        chat.SystemPromptPart(as_text(agent.instructions)),
        *(chat.UserPromptPart(as_text(prompt)) for prompt in agent.prompts),
    ]
    messages: list[chat.ModelMessage] = [chat.ModelRequest(opening)]
    parameters = agent.parameters(tools, provider)
    is_limited = await journal.query(budgets.limits_calls, journal)
    mistakes, after_aggregate = 0, False
    for number in count(1):
        turn = Turn(journal, provider, number, is_limited, agent.leave_share, after_aggregate)
        recorded = await turn.recorded()
        if not recorded and not agent.budget.max_turns and number > RUNAWAY_TURNS:
            raise budgets.exceeded(
                f"{agent.name} took {RUNAWAY_TURNS} turns. Give it a max_turns to allow more."
            )
        response = recorded or await turn.take(messages, parameters)
        if stop := early_stop(response, provider.name):
            # A recorded stop was handled by an earlier attempt, so the model is asked again.
            mistakes += not recorded
            if not recorded and (stop.is_final or mistakes > agent.corrections):
                raise stop.error
            if not stop.is_final:
                # Only its text goes back, since a provider may refuse half a call or thought.
                text = (response.text or "").strip() or "…"
                messages.append(chat.ModelResponse([chat.TextPart(text)]))
                messages.append(chat.ModelRequest([chat.UserPromptPart(_complaint(stop.error))]))
            continue
        calls = response.tool_calls
        ending = next((call for call in calls if call.tool_name == FINISH_TASK), None)
        complaint = ""
        if ending or not calls or not agent.tools:
            try:
                return await agent.accept(agent.answer_in(response, ending))
            except FanoutError as mistake:
                # Recorded mistakes do not count, so that a retry gets new chances.
                mistakes += not recorded
                if isinstance(mistake, Conflict | Unavailable) or mistakes > agent.corrections:
                    raise
                complaint = _complaint(mistake)
        replies: list[chat.ModelRequestPart] = []
        for index, call in enumerate(calls):
            name, key = call.tool_name, f"{number}.{index}"
            if name == FINISH_TASK:  # its answer was refused
                content = f"Error: {complaint}"
            else:
                content = await answer_call(journal, tools.get(name), name, call.args, key)
            replies.append(chat.ToolReturnPart(name, content, call.tool_call_id))
        messages += [response, chat.ModelRequest(replies or [chat.UserPromptPart(complaint)])]
        used = [tools[call.tool_name].name for call in calls if call.tool_name in tools]
        after_aggregate = AGGREGATE.name in used
    raise AssertionError


def parse_answer(text: str) -> Any:
    fenced = FENCED_JSON.fullmatch(text)
    return payloads.parse(fenced[1] if fenced else text, "The answer")


def json_in(text: str) -> Any:
    """A model that gets its schema only in the prompt may put a few words around its JSON."""
    blocks = JSON_BLOCK.findall(text)
    return parse_answer(blocks[0] if len(blocks) == 1 else text)


def _complaint(mistake: FanoutError) -> str:
    return as_text(f"{mistake.detail} Try again.")
