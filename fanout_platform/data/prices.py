"""The prices that an operator gives. Every worker checks them, so this imports no model library."""

import os
from decimal import Decimal
from functools import cache
from typing import Annotated

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from fanout_platform.contracts.base import describe_mistakes
from fanout_platform.errors import FanoutError

Dollars = Annotated[Decimal, Field(ge=0, le=10**6)]


class Price(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """Dollars for a million tokens."""

    input: Dollars
    output: Dollars
    cache_read: Dollars | None = None
    cache_write: Dollars | None = None


def given_prices() -> dict[str, Price]:
    return _parse(os.environ.get("FANOUT_MODEL_PRICES") or "{}")


@cache
def _parse(text: str) -> dict[str, Price]:
    try:
        return TypeAdapter(dict[str, Price]).validate_json(text)
    except ValidationError as error:
        raise FanoutError(
            "invalid_setting",
            'FANOUT_MODEL_PRICES must look like {"MODEL": {"input": 3, "output": 15}}, in dollars '
            f"for a million tokens: {describe_mistakes(error)}",
        ) from None
