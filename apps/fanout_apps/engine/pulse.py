"""The few bytes that a worker process and its supervisor share. Neither can block the other."""

import ctypes
import time
from enum import IntEnum
from multiprocessing import RawArray, RawValue
from typing import Any, Self

from django.conf import settings


class Stage(IntEnum):
    STARTING = 0
    READY = 1
    DONE = 2  # it exited with nothing left to run
    BROKEN = 3  # it could not start or go on, through no fault of a run


class Pulse(ctypes.Structure):
    _fields_ = [
        ("stage", ctypes.c_int),
        ("beat", ctypes.c_double),  # when its event loop last turned
        ("drain_by", ctypes.c_double),
        ("complaint", ctypes.c_char * 4096),
    ]
    executing: Any  # for each slot, the key of the run whose code is in it, or 0

    @classmethod
    def shared(cls, slots: int) -> Self:
        pulse = RawValue(cls)
        pulse.executing = RawArray(ctypes.c_int64, slots)
        return pulse

    def drain(self) -> None:
        """From either side: claim nothing more, and be gone by the end of a drain."""
        self.drain_by: float = self.drain_by or time.monotonic() + settings.FANOUT_DRAIN_SECONDS
