"""Making your own pydantic-ai agent durable inside a run."""

from fanout_platform.pydantic_ai.durability import FanoutDurability

__all__ = ["FanoutDurability"]
