"""The few bytes that a worker process and its supervisor share. Neither can block the other."""

import ctypes
import signal
import time
from enum import IntEnum
from multiprocessing import RawArray, RawValue
from typing import Any, Self

from django.conf import settings

TICK_SECONDS = 0.1
SILENCE_SECONDS = 1  # an event loop that has not turned for this long is blocked
INTERRUPT = signal.SIGURG  # tells a process to stop the code that blocks its loop, if it is due


class Stage(IntEnum):
    STARTING = 0
    READY = 1
    DONE = 2  # it exited with nothing left to run
    BROKEN = 3  # it could not start or go on, through no fault of a run


class Heartbeat(ctypes.Structure):
    _fields_ = [
        ("stage", ctypes.c_int),
        ("beat", ctypes.c_double),  # when its event loop last turned
        ("watched", ctypes.c_double),  # when its watchdog last found no need for outside help
        ("fenced_at_beat", ctypes.c_double),  # `fenced` is valid only while `beat` equals this
        ("has_runs", ctypes.c_bool),  # if not, it has heard of none of the runs that it holds
        ("stuck", ctypes.c_bool),  # it has code that only its exit can stop
        ("retiring", ctypes.c_bool),  # it claims nothing more, and exits after its last run
        ("drain_by", ctypes.c_double),  # when it will be killed, or 0 if it is not draining
        ("complaint", ctypes.c_char * 4096),  # why it is broken
    ]
    executing: Any  # for each slot, the key of the run whose code is in it, or 0
    fenced: Any  # those of these keys that the supervisor found fenced while the loop was blocked

    @classmethod
    def shared(cls, slots: int) -> Self:
        heartbeat = RawValue(cls)
        heartbeat.executing = RawArray(ctypes.c_int64, slots)
        heartbeat.fenced = RawArray(ctypes.c_int64, slots)
        return heartbeat

    @property
    def is_leaving(self) -> bool:
        return bool(self.retiring or self.drain_by)

    def is_fenced(self, run: int) -> bool:
        return bool(self.fenced_at_beat == self.beat and run in self.fenced)

    def drain(self) -> None:
        """Stop claiming, and set the time by which the process must exit. Either side may call."""
        self.drain_by: float = self.drain_by or time.monotonic() + settings.FANOUT_DRAIN_SECONDS
