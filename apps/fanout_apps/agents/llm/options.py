"""The FANOUT_MODEL* settings of a worker."""

import os
from importlib.util import find_spec
from typing import get_args
from urllib.parse import urlsplit

from fanout_platform.data.prices import given_prices
from fanout_platform.environment import choice, number
from fanout_platform.errors import FanoutError
from fanout_platform.sdk.capabilities import parse_rate
from fanout_platform.workloads.manifest import Tier

OPENAI_HOST = "api.openai.com"
# The providers that do not use OpenAI's client: the module of their own. pydantic-ai has an
# extra of each one's name.
CLIENTS = {
    "anthropic": "anthropic",
    "google": "google.genai",
    "bedrock": "boto3",
    "cohere": "cohere",
    "groq": "groq",
    "mistral": "mistralai",
    "xai": "xai_sdk",
}
EXTRAS = ("anthropic", "google")  # those that Fanout has too


def model_set_for(tier: Tier | None) -> str | None:
    for_tier = f"FANOUT_MODEL_{tier.upper()}" if tier else "FANOUT_MODEL"
    return os.environ.get(for_tier) or os.environ.get("FANOUT_MODEL")


def model_name(tier: Tier | None = None) -> str:
    if name := model_set_for(tier):
        return name
    raise FanoutError(
        "no_model",
        "No model is set. Start the workers with FANOUT_MODEL=PROVIDER:MODEL, as pydantic-ai "
        "spells it, and that provider's key.",
    )


def with_protocol(name: str) -> str:
    """`openai:` means the Responses API, which most servers other than OpenAI's do not speak."""
    provider, _, model = name.partition(":")
    elsewhere = urlsplit(os.environ.get("OPENAI_BASE_URL", "")).hostname not in (None, OPENAI_HOST)
    return f"openai-chat:{model}" if provider == "openai" and elsewhere else name


def models_set() -> set[str]:
    return set(filter(None, map(model_set_for, [None, *get_args(Tier)])))


def limit_key(model: str) -> str:
    """The key that is held when this model refuses a call."""
    return f"agent.model {model}"


def model_rate() -> tuple[int, int] | None:
    return parse_rate(rate) if (rate := _rate_in("FANOUT_MODEL_RATE")) else None


def token_rate() -> str | None:
    return _rate_in("FANOUT_MODEL_TOKEN_RATE")


def _rate_in(variable: str) -> str | None:
    if not (rate := os.environ.get(variable)):
        return None
    try:
        parse_rate(rate, variable)
    except ValueError as error:
        raise FanoutError("invalid_setting", f"{error}.") from None
    return rate


def max_tokens() -> int:
    return int(number("FANOUT_MODEL_MAX_TOKENS", 8192, least=1))


def timeout_seconds() -> float:
    return number("FANOUT_MODEL_TIMEOUT_SECONDS", 300, least=0.1)


def retries() -> int:
    return int(number("FANOUT_MODEL_RETRIES", 4, least=0))


def asks_for_caching() -> bool:
    return choice("FANOUT_MODEL_CACHE", "on", "off") == "on"


def check_client(model: str) -> None:
    """Refuse a model whose client is missing. It is not imported, since that takes seconds."""
    provider = model.partition(":")[0].removeprefix("gateway/")
    family = "google" if provider.startswith("google-") else provider
    if ":" in model and family in CLIENTS and not find_spec(CLIENTS[family]):
        extra = f"Install Fanout with its extra `{family}`, or run" if family in EXTRAS else "Run"
        raise FanoutError(
            "invalid_model",
            f"The model {model} needs a client that is not installed. "
            f'{extra}: pip install "pydantic-ai-slim[{family}]"',
        )


def check_options() -> None:
    """Stops a worker from starting with a setting that would fail every agent."""
    for read in (model_rate, given_prices, max_tokens, timeout_seconds, retries, asks_for_caching):
        read()
    token_rate()
    for model in models_set():
        check_client(model)
