"""Capabilities for the tests of the command."""

import asyncio
from datetime import date
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from fanout_platform import capability


class Item(BaseModel):
    name: str
    quantity: int
    price: float = 0
    in_stock: bool = True
    due: date | None = None
    tags: list[str] = []
    size: Literal[1, 2] = 1


@capability("shop.item")
async def item(item: Item):
    if item.quantity < 0:
        raise ValueError(f"{item.name} is oversold")
    return {"summary": item.name, "total": item.quantity * item.price}


@capability("shop.when_open")
async def when_open(path: str):
    while not Path(path).exists():
        await asyncio.sleep(0.02)
    return "open"


@capability("shop.quote", rate="100/h")
async def quote(_: float, ctx):
    await ctx.ausage(cost_usd=0.25)


@capability("shop.describe", token_rate="100000/h")
async def describe(_: float, ctx):
    await ctx.ausage(input_tokens=1000)
