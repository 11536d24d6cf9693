"""Giving the journal's answers to threads, such that their runs stay in step.

Threads that are woken together get the GIL one by one. So the journal waits for the last of them
before its next batch, and so does a run that has ended before it is settled. Otherwise the first
would go alone, and a process would write many small batches.
"""

import threading
from queue import SimpleQueue
from typing import Any

LONGEST_WAKING_SECONDS = 0.005


class Waking:
    """The threads that one batch has answered."""

    def __init__(self, threads: int) -> None:
        self._asleep, self._all_awake = list(range(threads)), threading.Event()

    def note_awake(self) -> None:
        if self._asleep.pop() == 0:  # unlike a decrement, a pop is atomic
            self._all_awake.set()

    def wait(self) -> None:
        self._all_awake.wait(LONGEST_WAKING_SECONDS)


class Handoff(SimpleQueue[tuple[Any, Waking]]):
    """A thread's wait for one answer. It costs far less than a future does."""

    def result(self) -> Any:
        answer, waking = self.get()
        waking.note_awake()
        if isinstance(answer, Exception):
            raise answer
        return answer


_under_way: set[Waking] = set()


def hand_over(answered: list[tuple[Handoff, Any]]) -> None:
    _under_way.add(waking := Waking(len(answered)))
    for handoff, answer in answered:
        handoff.put((answer, waking))
    if len(answered) > 1:
        waking.wait()
    _under_way.remove(waking)


def let_threads_wake() -> None:
    for waking in list(_under_way):
        waking.wait()
