"""The names and inputs of the built-in capabilities."""

from typing import Any, Self

from pydantic import ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel, to_snake

from fanout_apps.fanouts.catalog import INTERNAL
from fanout_platform.contracts.base import Request, Text
from fanout_platform.workloads import Budget, Workload
from fanout_platform.workloads.manifest import Tier

AGENT_RUN = "agent.run"
PLANNER = f"{INTERNAL}plan"


def specialists_of(workload: Workload) -> str:
    return f"{INTERNAL}specialist/{workload.name}"


def changes_of(workload: Workload) -> str:
    return f"{INTERNAL}changes/{workload.name}"


def _also_in_snake_case(schema: dict[str, Any]) -> None:
    schema["properties"] |= {to_snake(key): each for key, each in schema["properties"].items()}


class TaskBudget(Budget):
    """Binds this agent and all that it dispatches, across attempts."""

    model_config = ConfigDict(
        alias_generator=to_camel, validate_by_name=True, json_schema_extra=_also_in_snake_case
    )


class AgentTask(Request):
    prompt: str = Field(
        description="The task, with all that is needed to do it.",
        json_schema_extra={"minLength": 1},
    )
    tools: list[Text] = Field([], description="Names of read-only capabilities.")
    output_schema: dict[str, Any] | None = Field(None, description="A JSON Schema for result.")
    single_turn: bool = Field(False, description="Answer at once, with no tools and no recall.")
    tier: Tier | None = None
    budget: TaskBudget = TaskBudget()
    cache: str | None = Field(
        None,
        pattern=r"^[1-9][0-9]{0,4}[smhdw]$",
        description="Reuse the answer to the same task, from the same model, for this long: 7d.",
    )

    @model_validator(mode="after")
    def _has_no_tools_in_a_single_turn(self) -> Self:
        if self.single_turn and self.tools:
            raise ValueError("an agent with singleTurn calls no tools. Leave out one of them")
        return self
