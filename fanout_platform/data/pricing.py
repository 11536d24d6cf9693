"""What a model's tokens cost, for the built-in agents and for users' own."""

from collections.abc import Callable
from decimal import Decimal
from functools import partial

from genai_prices import calc_price
from genai_prices.data_snapshot import get_snapshot
from pydantic_ai.models import Model
from pydantic_ai.usage import RequestUsage

from fanout_platform.data.prices import Price, given_prices
from fanout_platform.errors import FanoutError

Pricing = Callable[[RequestUsage], Decimal]

# What Anthropic and OpenAI charge for writing to their caches, against plain input.
CACHE_WRITE_FACTOR = Decimal("1.25")
# OpenAI lists these, but does not serve them. Each host has a price of its own.
OPEN_WEIGHTS = "gpt-oss"


def billable(usage: RequestUsage) -> RequestUsage:
    """The counts that a price depends on, with cached tokens as a part of the input."""
    read, written = usage.cache_read_tokens, usage.cache_write_tokens
    # Some gateways count cached tokens beside the input, as Anthropic does.
    is_apart = read + written > usage.input_tokens
    return RequestUsage(
        input_tokens=usage.input_tokens + (read + written if is_apart else 0),
        cache_read_tokens=read,
        cache_write_tokens=written,
        cache_write_1h_tokens=min(usage.cache_write_1h_tokens, written),
        output_tokens=usage.output_tokens,
    )


def unknown_price(name: str) -> FanoutError:
    return FanoutError(
        "unknown_price",
        f"A cost budget cannot bind {name}, whose price is unknown. Start the workers with "
        f'FANOUT_MODEL_PRICES=\'{{"{name}": {{"input": 3, "output": 15}}}}\', '
        "in dollars for a million tokens.",
    )


def pricing_of(name: str, model: Model) -> Pricing | None:
    given = given_prices()
    if price := given.get(name) or given.get(model.model_name):
        return partial(_given_cost, price)
    if not (seller := _billing_provider(model)):
        return None

    def listed(usage: RequestUsage) -> Decimal:
        return calc_price(usage, model.model_name, provider_id=seller).total_price

    try:
        listed(RequestUsage())
    except LookupError:
        return None
    return listed


def _billing_provider(model: Model) -> str | None:
    """The provider at the model's address. An unlisted one is taken for a proxy of the named."""
    try:
        return get_snapshot().find_provider(None, None, model.base_url).id
    except LookupError:
        is_resold = model.system == "openai" and OPEN_WEIGHTS in model.model_name.lower()
        return None if is_resold else model.system


def _given_cost(price: Price, usage: RequestUsage) -> Decimal:
    read, written = usage.cache_read_tokens, usage.cache_write_tokens
    to_read = price.input if price.cache_read is None else price.cache_read
    to_write = price.input * CACHE_WRITE_FACTOR if price.cache_write is None else price.cache_write
    plain = price.input * (usage.input_tokens - read - written)
    cached = to_read * read + to_write * written
    return (plain + cached + price.output * usage.output_tokens) / 10**6
