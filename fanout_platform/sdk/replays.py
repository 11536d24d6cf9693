"""Checking that a run which starts again from the top asks for what it asked for before."""

import asyncio
import hashlib
import json
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any, NamedTuple

from fanout_platform.contracts.fanouts import Task
from fanout_platform.data import payloads
from fanout_platform.data.summaries import clip
from fanout_platform.errors import Conflict
from fanout_platform.sdk.entries import Joined
from fanout_platform.sdk.outcomes import Fail

SHOWN_CHARS = 40
# One attempt may leave a join behind, as after a deploy that renames a key. Two are a loop.
MOST_ABANDONED = 1
REMEDY = "Work out anything that can vary in ctx.step, so that every attempt does the same."


class StoredTask(NamedTuple):
    capability_name: str
    label: str | None
    input: str  # as JSON text


class MapKeys:
    """Makes up keys for `ctx.map`, such that each replay gives a call the same one.

    The calls that a run's own task or thread makes are numbered. Those of other tasks and threads
    may come in another order on a replay, so they are told apart by their tasks.
    """

    def __init__(self) -> None:
        self._uses: dict[str, Iterator[int]] = defaultdict(lambda: count(1))

    def next(self, name: str, place: str, tasks: list[dict[str, Any]] | None) -> str:
        """`place` has the step around the call, which counts apart since replays may skip it."""
        inputs = tasks and [_loaded(index, task["input"]) for index, task in enumerate(tasks)]
        text = json.dumps([name, place, inputs], sort_keys=True)
        digest = hashlib.sha256(text.encode()).hexdigest()[:16]
        return f"map {clip(name, 100)} #{next(self._uses[digest])} {digest}"


def strand() -> int:
    """Stands for the current asyncio task, or else the thread."""
    loop = asyncio._get_running_loop()
    return id(asyncio.current_task(loop)) if loop else threading.get_ident()


def _loaded(index: int, value: Any) -> Any:
    return payloads.loads(payloads.serialize_input(value, f"tasks[{index}].input"))


def is_looping(joined: Joined) -> bool:
    return len(joined.abandoned) > MOST_ABANDONED


def looping(abandoned: Sequence[str]) -> Fail:
    keys = " and ".join(repr(clip(key, SHOWN_CHARS)) for key in abandoned[-2:])
    return Fail(
        "replay_mismatch: Each attempt dispatches under a new key, and never joins what the one "
        f"before waited for ({keys}), so the run would never end. {REMEDY}"
    )


def check_same_tasks(key: str, stored: Sequence[StoredTask], tasks: Sequence[Task]) -> None:
    """Refuse tasks that differ from those that an earlier attempt dispatched under this key."""
    if difference := _first_difference(stored, tasks):
        raise Conflict(
            "replay_mismatch",
            f"The key {clip(key, SHOWN_CHARS)!r} was used for other tasks: {difference}. {REMEDY}",
        )


def _first_difference(stored: Sequence[StoredTask], tasks: Sequence[Task]) -> str | None:
    if len(stored) != len(tasks):
        return f"there were {len(stored):,}, and now there are {len(tasks):,}"
    for index, (old, task) in enumerate(zip(stored, tasks, strict=True)):
        place = f"tasks[{index}]"
        text = payloads.serialize_input(task.input, f"{place}.input")
        new = StoredTask(task.capability_name, task.label, text)
        if old != new and (difference := compare(place, _as_json(old), _as_json(new))):
            return difference
    return None


def _as_json(task: StoredTask) -> dict[str, Any]:
    value = payloads.loads(task.input)
    return {"capabilityName": task.capability_name, "input": value, "label": task.label}


def compare(place: str, old: Any, new: Any) -> str | None:
    """The order of an object's keys makes no difference. That between 1, 1.0 and true does."""
    if isinstance(old, dict) and isinstance(new, dict) and old.keys() == new.keys():
        members = ((f"{place}.{clip(name, SHOWN_CHARS)}", old[name], new[name]) for name in old)
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        members = ((f"{place}[{n}]", old[n], new[n]) for n in range(len(old)))
    elif type(old) is type(new) and old == new:
        return None
    else:
        was, now = (clip(json.dumps(each, ensure_ascii=False), SHOWN_CHARS) for each in (old, new))
        return f"{place} was {was}, and is now {now}"
    return next(filter(None, (compare(*member) for member in members)), None)
