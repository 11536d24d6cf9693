"""One model call: reserved, paced, paid for and written down. A later attempt reads it back."""

import asyncio
import json
import time
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple
from uuid import UUID, uuid4

from pydantic import TypeAdapter
from pydantic_ai.direct import model_request
from pydantic_ai.messages import ModelMessage, ModelResponse
from pydantic_ai.models import ModelRequestParameters

from fanout_apps.agents.journal import Journal
from fanout_apps.agents.llm import budgets, options
from fanout_apps.agents.llm.outages import reaction_to
from fanout_apps.agents.llm.pacing import wait_for_tokens, wait_for_turn
from fanout_apps.agents.llm.providers import Provider
from fanout_apps.fanouts.models.history import MODEL_CALLED
from fanout_platform import FanoutError
from fanout_platform.data.bids import Bid, once_granted, request_size
from fanout_platform.data.pricing import billable
from fanout_platform.data.schemas import SURROGATE
from fanout_platform.data.summaries import clip
from fanout_platform.sdk.entries import Spend
from fanout_platform.workloads.workload import FINISH_TASK

RESPONSE = TypeAdapter(ModelResponse)


@dataclass(frozen=True)
class Turn:
    journal: Journal
    provider: Provider
    number: int
    is_limited: bool
    leave_share: bool
    after_aggregate: bool

    @property
    def step(self) -> str:
        return f"turn {self.number}"

    async def recorded(self) -> ModelResponse | None:
        stored = await self.journal.recorded(self.step)
        return RESPONSE.validate_python(json.loads(stored)) if stored else None

    async def take(
        self, messages: list[ModelMessage], parameters: ModelRequestParameters
    ) -> ModelResponse:
        call = uuid4()
        size = request_size(messages, parameters)
        bid = await self._reserve(call, self.provider.bids(size))
        try:
            await wait_for_tokens(self.journal, self.provider.name, call, size)
            await wait_for_turn(self.journal, self.provider.name)
        except BaseException:
            await self.journal.query(budgets.release, call)
            raise
        settings = self.provider.settings(bid.max_tokens, has_tools=bool(parameters.function_tools))
        started = time.monotonic()
        try:
            async with asyncio.timeout(options.timeout_seconds()):
                response = await model_request(
                    self.provider.model,
                    messages,
                    model_settings=settings,
                    model_request_parameters=parameters,
                )
        except Exception as error:  # on a malformed reply, a client may raise anything
            name = self.provider.name
            raise await self.journal.query(reaction_to, error, self.journal, call, name) from error
        _mend_text(response)
        await self._settle(call, bid, response, seconds=time.monotonic() - started)
        return response

    async def _reserve(self, call: UUID, bids: list[Bid]) -> Bid:
        if not self.is_limited:
            return bids[0]
        asked = budgets.Ask(self.journal, call, [each.cost_usd for each in bids], self.leave_share)
        reserve = partial(self.journal.backend.in_batch, budgets.reserve_all, asked)
        choice: int = await once_granted(reserve)
        return bids[choice]

    async def _settle(self, call: UUID, bid: Bid, response: ModelResponse, seconds: float) -> None:
        usage, journal = billable(response.usage), self.journal
        # A reply that does not say what was used, or ends before saying, is charged the worst case.
        is_counted = usage.input_tokens and response.state == "complete"
        cost = float((self.provider.cost(usage) or 0) if is_counted else bid.cost_usd)
        data: dict[str, Any] = {
            "model": self.provider.name,
            "turn": self.number,
            "inputTokens": usage.input_tokens,
            "outputTokens": usage.output_tokens,
            "costUsd": cost,
            "seconds": round(seconds, 3),
        }
        optional = {
            "cacheReadTokens": usage.cache_read_tokens,
            "cacheWriteTokens": usage.cache_write_tokens,
            "afterAggregate": self.after_aggregate,
        }
        data |= {key: value for key, value in optional.items() if value}
        stored = RESPONSE.dump_python(response, mode="json")
        spend = Spend(usage.input_tokens, usage.output_tokens, cost, call)
        await journal.record(self.step, stored, MODEL_CALLED, data, spend)


def _mend_text(response: ModelResponse) -> None:
    """A lone surrogate could be neither stored nor sent back with the next request."""
    for part in response.parts:
        for name, value in vars(part).items():
            if isinstance(value, str):
                setattr(part, name, SURROGATE.sub("\ufffd", value))


# Providers' own words that pydantic-ai leaves untranslated. Any other is taken for a normal end,
# since compatible servers have many words for that.
REASONS = {
    "OTHER": "error",
    "abort": "error",
    "error": "error",
    "insufficient_system_resource": "error",
    "function_call_filter": "error",
    "content_filter": "content_filter",
    "max_messages": "length",
    "model_length": "length",
}


class EarlyStop(NamedTuple):
    error: FanoutError
    # The run fails at once. Otherwise it is a mistake that the model may correct.
    is_final: bool


def early_stop(response: ModelResponse, model: str) -> EarlyStop | None:
    details = response.provider_details or {}
    said = [str(details[k]) for k in ("finish_reason", "block_reason", "refusal") if details.get(k)]
    words = clip(": ".join(said))
    match response.finish_reason or REASONS.get(words.partition(":")[0]):
        case "content_filter":
            return EarlyStop(FanoutError("model_refused", f"{model} refused: {words}"), True)
        case "length":
            cause = f"cut off ({words}), at FANOUT_MODEL_MAX_TOKENS or at what the budget affords"
        case "error":
            cause = f"broken off ({words})"
        case _ if response.state != "complete":
            cause = "broken off before its end"
        case _:
            return None
    tools = [call.tool_name for call in response.tool_calls if call.tool_name != FINISH_TASK]
    detail = f"The answer was {cause}."
    if tools:
        detail = f"The call to {clip(tools[-1], 64)} was not made. {detail}"
    return EarlyStop(FanoutError("invalid_output", detail), bool(tools))
