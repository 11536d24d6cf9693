"""Typed capabilities, for a harness and for a worker alike."""

import asyncio
from dataclasses import dataclass
from datetime import date

from pydantic import BaseModel, Field

from fanout_platform import Context, capability


class Doc(BaseModel):
    text: str


@dataclass
class Note:
    day: date


class Verdict(BaseModel):
    word_count: int = Field(serialization_alias="wordCount")
    text: str
    notes: list[Note] = []


@capability("typed.review")
def review(doc: Doc) -> Verdict:
    if doc.text == "raise":
        raise ValueError("unreadable")
    day = "soon" if doc.text == "misfit" else date(2027, 1, 2)
    return Verdict(word_count=len(doc.text.split()), text=doc.text, notes=[Note(day)])


@capability("typed.add")
async def add(left: int, right: int, ctx: Context, times: int = 1) -> int:
    return (left + right) * times


@capability("typed.rounds")
def rounds(texts: list[str], ctx: Context) -> int:
    total = sum(len(each.text) for each in ctx.map(review, [Doc(text=t) for t in texts]).outputs)
    for _ in range(2):
        [total] = ctx.map(add, [{"left": total, "right": 1}]).outputs
    return total


@capability("typed.pipelines")
async def pipelines(texts: list[str], ctx: Context) -> list[int]:
    """Each attempt reaches the maps in another order."""

    async def pipeline(index, text):
        await asyncio.sleep(0.001 * ((index + ctx.attempt) % 2))
        [verdict] = (await ctx.amap(review, (Doc(text=text) for _ in range(1)))).outputs
        return (await ctx.amap(add, [{"left": len(verdict.text), "right": 1}])).outputs[0]

    return await asyncio.gather(*(pipeline(*each) for each in enumerate(texts)))
