"""The small values that the files of a workload share."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

Mode = Literal["Task", "SingleTurn"]
Tier = Literal["small", "mid", "frontier"]
Capability = Literal["read_only", "change_executor"]


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


def spelled(pattern: str, rule: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(rule)
        return text

    return AfterValidator(check)


def distinct(*names: str) -> None:
    seen = set()
    for name in names:
        if name in seen:
            raise ValueError(f"{name!r} is listed twice")
        seen.add(name)


def _blank_is_empty(section: Any) -> Any:
    return {} if section is None else section


# A heading whose keys are all commented out.
MAY_BE_BLANK = BeforeValidator(_blank_is_empty)

Name = Annotated[
    str, spelled(r"\w[\w.-]{0,99}", "must be a name of up to 100 letters, digits, '_', '-' and '.'")
]
ToolName = Annotated[
    str, spelled(r"[\w./:-]{1,200}", "must be one tool's exact name, with no spaces or wildcards")
]


class Budget(Frozen):
    """None sets no limit. Zero is refused, since other hosts read it as no limit."""

    max_turns: Annotated[int, Field(gt=0, lt=2**31)] | None = None
    max_wallclock_seconds: Annotated[float, Field(gt=0, lt=2**31)] | None = None
    max_cost_usd: Annotated[float, Field(gt=0, lt=2**31)] | None = None
