"""Charging an agent's model calls to the run. It happens inside their steps, so never twice."""

import time
from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager
from typing import Any

from pydantic_ai.messages import ModelResponse
from pydantic_ai.models import Model, StreamedResponse
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel

from fanout_platform.contracts.limits import budget_spent
from fanout_platform.data.pricing import Pricing, billable, pricing_of, unknown_price
from fanout_platform.pydantic_ai.steps import state_of
from fanout_platform.sdk.context import Context
from fanout_platform.sdk.entries import BudgetLeft

# A run with no budget asks again this rarely, since only an `update` can give it one.
UNLIMITED_SECONDS = 2


class Metered(WrapperModel):
    def __init__(self, wrapped: Model, ctx: Context) -> None:
        super().__init__(wrapped)
        self._ctx = ctx

    async def request(self, *args: Any, **kwargs: Any) -> ModelResponse:
        prices = await self._admit()
        return await self._charge(await super().request(*args, **kwargs), prices)

    async def compact_messages(self, *args: Any, **kwargs: Any) -> ModelResponse:
        prices = await self._admit()
        return await self._charge(await super().compact_messages(*args, **kwargs), prices)

    @asynccontextmanager
    async def request_stream(self, *args: Any, **kwargs: Any) -> AsyncGenerator[StreamedResponse]:
        prices, stream = await self._admit(), None
        try:
            async with super().request_stream(*args, **kwargs) as stream:
                yield stream
        finally:
            if stream:  # one that broke off is billed too
                await self._charge(stream.get(), prices)

    async def _admit(self) -> dict[str, Pricing | None]:
        """Refuse a call that a budget forbids or could not bind. Gives the prices by model."""
        models = _candidates(self.wrapped)
        prices = {each.model_name: pricing_of(each.model_id, each) for each in models}
        state = state_of(self._ctx)
        if time.monotonic() < state.unlimited_until:
            return prices
        if (left := await self._ctx.backend.aappend(BudgetLeft())) is None:
            state.unlimited_until = time.monotonic() + UNLIMITED_SECONDS
        elif left <= 0:
            raise budget_spent()
        elif unpriced := [each.model_id for each in models if not prices[each.model_name]]:
            raise unknown_price(unpriced[0])
        return prices

    async def _charge(
        self, response: ModelResponse, prices: dict[str, Pricing | None]
    ) -> ModelResponse:
        usage = billable(response.usage)
        # A provider may add a date to the name. If it is none of them, the dearest is charged.
        named = [name for name in prices if (response.model_name or "").startswith(name)]
        possible = [prices[max(named, key=len)]] if named else list(prices.values())
        cost = max((pricing(usage) for pricing in possible if pricing), default=0)
        await self._ctx.ausage(
            input_tokens=usage.input_tokens, output_tokens=usage.output_tokens, cost_usd=float(cost)
        )
        return response


def _candidates(model: Model) -> list[Model]:
    """The models that may answer for this one."""
    if isinstance(model, WrapperModel):
        return _candidates(model.wrapped)
    if isinstance(model, FallbackModel):
        return [each for member in model.models for each in _candidates(member)]
    return [model]
