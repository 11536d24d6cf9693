"""What a run of an agent was given besides its prompt, history and deps.

pydantic-ai does not pass these to the hook that names a run, so they are read from its caller.
Limits, such as `timeout` and `retries`, are left out: they do not change what the model is asked.
"""

import asyncio
import dataclasses
import inspect
import threading
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any, get_origin

from pydantic import PydanticUserError, TypeAdapter
from pydantic_ai import Agent
from pydantic_ai.exceptions import UserError
from pydantic_ai.models import Model

from fanout_platform.pydantic_ai.fingerprints import fingerprint, opened, scalars_of

STEADY = (
    "instructions",
    "output_type",
    "model",
    "model_settings",
    "deferred_tool_results",
    "user_id",
)
OVERRIDABLE = ("instructions", "model", "model_settings")
UNSTEADY = ("conversation_id", "metadata", "capabilities", "workspace")
TRANSPORT_SETTINGS = ("timeout", "extra_headers")


class Arguments:
    """Those of the run that the calling code is preparing."""

    def __init__(self) -> None:
        frame = inspect.currentframe()
        while frame and frame.f_code is not Agent._prepare_run.__code__:
            frame = frame.f_back
        if not frame:
            raise UserError("Fanout cannot read this run's arguments. Name it with run_id=.")
        given = dict(frame.f_locals)
        if isinstance(settings := given["model_settings"], dict):
            given["model_settings"] = {
                k: v for k, v in settings.items() if k not in TRANSPORT_SETTINGS
            }
        agent = given["self"]
        self._steady = [given[name] for name in STEADY]
        self._steady += [getattr(agent, f"_override_{name}").get() for name in OVERRIDABLE]
        self._unsteady = [given[name] for name in UNSTEADY]
        self._unsteady += [agent._instructions, agent._system_prompts, agent.model]
        self._unsteady += [agent.model_settings, agent.output_type]
        while frame and frame.f_code is not Agent.run_sync.__code__:
            frame = frame.f_back
        is_sync = frame and frame.f_locals["self"] is agent
        # The runs of one caller start in the same order in every attempt.
        self.caller = threading.current_thread() if is_sync else asyncio.current_task()

    def steady(self) -> Any:
        """The part that a replay builds again, so that it can name the run."""
        return _Reader(opens_functions=False).plain(self._steady)

    def whole(self) -> Any:
        """With what a replay or a deploy may change. It compares only within one attempt."""
        return _Reader(opens_functions=True).plain([self._steady, self._unsteady])


def look_inside(value: Any) -> str:
    """A digest of an object's plain attributes, or of what a function holds. It is unsteady."""
    return fingerprint(_Reader(opens_functions=True).plain(value), scalars_of(value))


@dataclasses.dataclass
class _Reader:
    """Turns models, types and functions into data. A fingerprint would count only their class."""

    opens_functions: bool
    seen: dict[int, tuple[Any, Any]] = dataclasses.field(default_factory=dict)

    def plain(self, value: Any) -> Any:
        if id(value) not in self.seen:  # it keeps the value, so that no other gets its id
            self.seen[id(value)] = value, "a cycle"
            self.seen[id(value)] = value, self._read(value)
        return self.seen[id(value)][1]

    def _read(self, value: Any) -> Any:
        if isinstance(value, Model):
            return self.plain([value.model_id, value.settings])
        if isinstance(value, type) or get_origin(value):
            return [getattr(value, "__name__", None), _schema(value)]
        if isinstance(value, partial):
            return self.plain([value.func, value.args, value.keywords])
        if inspect.isfunction(value) or inspect.ismethod(value):
            return [value.__qualname__, self.opens_functions and self.plain(_held_by(value))]
        if isinstance(value, list | tuple):
            return [self.plain(each) for each in value]
        if isinstance(value, Mapping):
            return {k: self.plain(v) for k, v in value.items()}
        if dataclasses.is_dataclass(value):
            names = [each.name for each in dataclasses.fields(value) if each.compare]
            return self.plain([type(value).__name__, *(getattr(value, n, None) for n in names)])
        return value


def _schema(kind: Any) -> Any:
    """Types that are made as the code runs often share a name."""
    with suppress(PydanticUserError):
        return TypeAdapter(kind).json_schema()
    return None


def _held_by(function: Any) -> list[Any]:
    held = [hash(function.__code__), function.__defaults__, function.__kwdefaults__]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # the variable has no value yet
            value = cell.cell_contents
            held.append(value if callable(value) else opened(value))
    return [*held, opened(getattr(function, "__self__", None))]
