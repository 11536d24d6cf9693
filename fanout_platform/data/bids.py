"""The most that a model call can cost. It is reserved against budgets before the call is made."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from decimal import Decimal
from typing import Any, NamedTuple, TypeVar

from pydantic_ai import exceptions
from pydantic_ai.messages import ModelMessage, ModelMessagesTypeAdapter
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.usage import RequestUsage

from fanout_platform.data import payloads
from fanout_platform.data.pricing import Pricing

T = TypeVar("T")

# A request has at most a token for each byte, plus those that frame its messages and tools.
FRAMING_TOKENS = 1000
SHORTEST_ANSWER_TOKENS = 256
LONGEST_POLL_SECONDS = 1.0
# The gateway stopped waiting, but the provider behind it may have gone on, and billed.
GATEWAY_TIMEOUTS = (504, 524)
PERMANENT = (
    exceptions.UserError,
    exceptions.ModelRequestRejectedError,
    exceptions.ModelQuotaExceededError,
)


class Bid(NamedTuple):
    """A limit on the length of an answer, and the most that the call can then cost."""

    max_tokens: int
    cost_usd: Decimal


def bids_for(pricing: Pricing | None, request_bytes: int, max_tokens: int) -> list[Bid]:
    """The longest answer, and then shorter ones for a budget that cannot afford it."""
    lengths = [max_tokens]
    while lengths[-1] // 2 >= SHORTEST_ANSWER_TOKENS:
        lengths.append(lengths[-1] // 2)
    return [Bid(n, _worst_case(pricing, request_bytes + FRAMING_TOKENS, n)) for n in lengths]


def _worst_case(pricing: Pricing | None, sent: int, received: int) -> Decimal:
    cases = [
        RequestUsage(input_tokens=sent, cache_write_tokens=cached, output_tokens=received)
        for cached in (0, sent)
    ]
    return max(map(pricing, cases)) if pricing else Decimal(0)


def request_size(
    messages: list[ModelMessage], parameters: ModelRequestParameters, file_bytes: int = 0
) -> int:
    """With `file_bytes`, each image or document counts as that, whatever its own size."""
    offered = [*parameters.function_tools, *parameters.output_tools]
    tools = [(t.name, t.description, t.parameters_json_schema) for t in offered]
    schema = parameters.output_object and parameters.output_object.json_schema
    history = ModelMessagesTypeAdapter.dump_python(messages, mode="json", exclude_none=True)
    if file_bytes:
        history = _replace_files(history, " " * file_bytes)
    return payloads.byte_size(payloads.dumps([history, tools, schema]))


def _replace_files(value: Any, filler: str) -> Any:
    if isinstance(value, dict):
        if "media_type" in value and str(value.get("kind")).endswith(("binary", "-url", "-file")):
            return filler
        return {key: _replace_files(each, filler) for key, each in value.items()}
    return [_replace_files(each, filler) for each in value] if isinstance(value, list) else value


async def once_granted(reserve: Callable[[], Awaitable[T | None]]) -> T:
    """Ask again for as long as the calls in flight leave no room."""
    pause = 0.05
    while (granted := await reserve()) is None:
        await asyncio.sleep(pause * random.uniform(0.5, 1))
        pause = min(pause * 2, LONGEST_POLL_SECONDS)
    return granted


def was_not_billed(error: BaseException) -> bool:
    """Whether the call was refused or never sent. Any other call keeps its reservation."""
    if isinstance(error, exceptions.FallbackExceptionGroup):
        return all(map(was_not_billed, error.exceptions))
    if isinstance(error, exceptions.ModelHTTPError):
        return error.status_code not in GATEWAY_TIMEOUTS
    refused = isinstance(error, (*PERMANENT, exceptions.ModelRateLimitError))
    return refused or getattr(error, "phase", None) in ("pool", "connect")
