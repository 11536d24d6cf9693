"""Sweeps and timers. Supervisors that reach the database run them, and so do web processes."""

import logging
import threading
import time
from collections.abc import Callable
from functools import cache

from django.conf import settings

from fanout_apps.engine.apps import TIMERS
from fanout_apps.fanouts.models import Worker
from fanout_apps.fanouts.transitions.sweep import SWEEP_SECONDS, Sweeper
from fanout_platform.db.connections import borrowed_connection, new_connection, standing_in
from fanout_platform.db.sessions import TimerConnection
from fanout_platform.errors import Unavailable

logger = logging.getLogger(__name__)


class Housekeeper:
    def __init__(self) -> None:
        self.sweeper, self.timers = Sweeper(), [make() for make in TIMERS]
        # It only stands in, since a supervisor's forks must not inherit its settings.
        self._connection = new_connection()
        self._connection.use_pool("housekeeping", max_size=1, connection_class=TimerConnection)
        self._is_cut_off = False

    def sweep(self, before: Callable[[], None]) -> None:
        """It never raises, since that would end a supervisor and kill its worker processes."""
        try:
            with standing_in(self._connection), borrowed_connection():
                before()
                for timer in self.timers:
                    timer.look_ahead()
                self.sweeper.tick()
            self._is_cut_off = False
        except Unavailable as outage:
            if not self._is_cut_off:
                logger.warning("Cannot sweep, and will keep trying. %s", outage.detail)
            self._is_cut_off = True
        except Exception:
            logger.exception("The sweep failed")

    def fire_timers(self) -> float:
        """Do a little of what is due, and give the seconds until more is."""
        if self._is_cut_off:
            return SWEEP_SECONDS
        for timer in self.timers:
            try:
                if not timer.seconds_left():
                    with standing_in(self._connection):
                        timer.fire()
            except Unavailable as outage:
                logger.warning("A timer will be tried again. %s", outage.detail)
                self._is_cut_off = True
            except Exception:
                logger.exception("A timer failed")
        return min([SWEEP_SECONDS, *(timer.seconds_left() for timer in self.timers)])


@cache
def start_in_web() -> threading.Event:
    """Keep house on a thread, until the event is set. A second call changes nothing."""
    stop = threading.Event()
    threading.Thread(target=_keep_house, args=[stop], name="housekeeper", daemon=True).start()
    return stop


def _keep_house(stop: threading.Event) -> None:
    keeper, started = Housekeeper(), time.monotonic()

    @cache
    def spare_remote_workers() -> None:
        """They may have had no web process to renew their leases with."""
        if Worker.objects.filter(tenant__isnull=False, ended_at=None).exists():
            keeper.sweeper.reclaims_from = started + settings.FANOUT_LEASE_SECONDS

    sweep_at, pause = 0.0, SWEEP_SECONDS
    while not stop.wait(pause):
        if time.monotonic() >= sweep_at:
            sweep_at = time.monotonic() + SWEEP_SECONDS
            keeper.sweep(spare_remote_workers)
        pause = min(keeper.fire_timers(), sweep_at - time.monotonic())
