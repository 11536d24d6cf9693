"""Charging an agent's model calls to the run. It happens inside their steps, so never twice.

Under a budget, each call first reserves the most that it can cost, as a built-in agent's does.
"""

import time
from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from typing import Any
from uuid import uuid4

from pydantic_ai.messages import ModelMessage, ModelResponse
from pydantic_ai.models import Model, ModelRequestContext, ModelRequestParameters, StreamedResponse
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.settings import ModelSettings, merge_model_settings
from pydantic_ai.usage import RequestUsage

from fanout_platform.data.bids import Bid, bids_for, once_granted, request_size, was_not_billed
from fanout_platform.data.pricing import Pricing, billable, pricing_of, unknown_price
from fanout_platform.errors import FanoutError, LimitExceeded
from fanout_platform.pydantic_ai.steps import state_of
from fanout_platform.sdk.context import Context
from fanout_platform.sdk.entries import BudgetLeft, Release, Reserve

# A run with no budget asks again this rarely, since only an `update` can give it one.
UNLIMITED_SECONDS = 2
MAX_TOKENS = 8192  # under a budget, for an agent that sets none
FILE_TOKENS = 5000  # an image's bytes say nothing of its tokens, and a link has none


@dataclass
class Call:
    settings: ModelSettings | None
    response: ModelResponse | None = None
    is_reserved: bool = False


# The calls that the running code may be inside of, as a stream's handler is.
_enclosing: ContextVar[tuple[Call, ...]] = ContextVar("enclosing_calls", default=())


class Metered(WrapperModel):
    def __init__(self, wrapped: Model, ctx: Context) -> None:
        super().__init__(wrapped)
        self._ctx, self._models = ctx, _candidates(wrapped)

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        async with self._metered(messages, model_settings, model_request_parameters) as call:
            call.response = await super().request(messages, call.settings, model_request_parameters)
        return call.response

    async def compact_messages(
        self, request_context: ModelRequestContext, **options: Any
    ) -> ModelResponse:
        asked = request_context
        async with self._metered(
            asked.messages, asked.model_settings, asked.model_request_parameters
        ) as call:
            call.response = await super().compact_messages(asked, **options)
        return call.response

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: Any = None,
    ) -> AsyncGenerator[StreamedResponse]:
        async with self._metered(messages, model_settings, model_request_parameters) as call:
            stream = None
            try:
                async with super().request_stream(
                    messages, call.settings, model_request_parameters, run_context
                ) as stream:
                    yield stream
            finally:
                if stream:  # one that broke off is billed too
                    call.response = stream.get()

    @asynccontextmanager
    async def _metered(
        self,
        messages: list[ModelMessage],
        settings: ModelSettings | None,
        parameters: ModelRequestParameters,
    ) -> AsyncGenerator[Call]:
        prices = {each.model_name: pricing_of(each.model_id, each) for each in self._models}
        call, append = Call(settings), self._ctx.backend.aappend
        if not await self._has_budget():
            try:
                yield call
            finally:
                await self._charge(call.response, prices)
            return
        if unpriced := [each.model_id for each in self._models if not prices[each.model_name]]:
            raise unknown_price(unpriced[0])
        merged = [merge_model_settings(each.settings, settings) or {} for each in self._models]
        limits = [each.get("max_tokens") for each in merged]
        longest = max(each or MAX_TOKENS for each in limits)
        size = request_size(messages, parameters, FILE_TOKENS)
        bids = bids_for(partial(_dearest, list(prices.values())), size, longest)
        reserve, may_be_billed = Reserve(uuid4(), [each.cost_usd for each in bids]), False
        try:
            bid = bids[await self._reserve(call, reserve)]
            if is_shortened := bid.max_tokens < longest or None in limits:
                call.settings = {**(settings or {}), "max_tokens": bid.max_tokens}
            try:
                yield call
            except BaseException as error:
                may_be_billed = not (call.response or was_not_billed(error))
                raise
            finally:
                try:
                    await self._charge(call.response, prices, bid)
                except FanoutError:  # the spend was not stored, so the reservation stands for it
                    may_be_billed = True
                    raise
        finally:
            call.is_reserved = False
            with suppress(FanoutError):  # a fenced attempt's reservation counts as lost
                await append(Release(reserve.call, may_be_billed))
        if is_shortened and call.response and call.response.finish_reason == "length":
            raise _cut_off(bid, longest)

    async def _reserve(self, call: Call, entry: Reserve) -> int:
        """A call inside another cannot wait for room, since that one holds its own until after."""
        ask = partial(self._ctx.backend.aappend, entry)
        enclosing = [each for each in _enclosing.get() if each.is_reserved]
        if (choice := await (ask() if enclosing else once_granted(ask))) is None:
            raise LimitExceeded(
                "budget_exceeded",
                "The budget has no room for this model call beside the one that it is made "
                "inside of. Retry with a higher maxCostUsd.",
            )
        call.is_reserved = True
        _enclosing.set((*enclosing, call))
        return choice

    async def _has_budget(self) -> bool:
        state = state_of(self._ctx)
        if not state.has_budget and time.monotonic() >= state.unlimited_until:
            state.has_budget = await self._ctx.backend.aappend(BudgetLeft()) is not None
            state.unlimited_until = time.monotonic() + UNLIMITED_SECONDS
        return state.has_budget

    async def _charge(
        self,
        response: ModelResponse | None,
        prices: dict[str, Pricing | None],
        bid: Bid | None = None,
    ) -> None:
        if not response:
            return
        usage = billable(response.usage)
        # A provider may add a date to the name. If it is none of them, the dearest is charged.
        named = [name for name in prices if (response.model_name or "").startswith(name)]
        cost = _dearest([prices[max(named, key=len)]] if named else list(prices.values()), usage)
        if bid and not (usage.input_tokens and response.state == "complete"):
            cost = bid.cost_usd  # it does not say what was used, or ended before saying
        await self._ctx.ausage(
            input_tokens=usage.input_tokens, output_tokens=usage.output_tokens, cost_usd=float(cost)
        )


def _dearest(prices: list[Pricing | None], usage: RequestUsage) -> Decimal:
    return max((pricing(usage) for pricing in prices if pricing), default=Decimal(0))


def _cut_off(bid: Bid, longest: int) -> LimitExceeded:
    """pydantic-ai would take a text that the budget has cut short for the whole answer."""
    cause = (
        "which is all that the budget affords. Retry with a higher maxCostUsd."
        if bid.max_tokens < longest
        else "the limit under a budget for an agent with no max_tokens in its model_settings."
    )
    detail = f"The answer was cut off at {bid.max_tokens:,} tokens, {cause}"
    return LimitExceeded("budget_exceeded", detail)


def _candidates(model: Model) -> list[Model]:
    """The models that may answer for this one."""
    if isinstance(model, WrapperModel):
        return _candidates(model.wrapped)
    if isinstance(model, FallbackModel):
        return [each for member in model.models for each in _candidates(member)]
    return [model]
