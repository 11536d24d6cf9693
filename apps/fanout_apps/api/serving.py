"""The web process: uvicorn, with sweeps and schedules beside it."""

import asyncio
import ctypes
import gc
import logging
import platform
import resource
import socket
from contextlib import suppress
from types import FrameType

import uvicorn
from django.conf import settings
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from fanout_apps.api.gateway import application
from fanout_apps.api.middleware import check_mounted, mount_point
from fanout_apps.api.waiting import open_waits
from fanout_apps.engine import housekeeping
from fanout_platform.bootstrap import start_background
from fanout_platform.data.payloads import MB
from fanout_platform.local.sockets import listen

logger = logging.getLogger(__name__)

# Longer than clients and load balancers keep an idle connection, so that they close it first.
KEEP_ALIVE_SECONDS = 75
STOP_SECONDS = 5
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


class Protocol(HttpToolsProtocol):
    """It drops a client that has stopped reading, for which uvicorn would wait for ever."""

    _giving_up: asyncio.TimerHandle

    def pause_writing(self) -> None:
        super().pause_writing()
        seconds = settings.FANOUT_SEND_TIMEOUT_SECONDS
        self._giving_up = self.loop.call_later(seconds, self.transport.abort)

    def resume_writing(self) -> None:
        super().resume_writing()
        self._giving_up.cancel()


class Server(uvicorn.Server):
    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """uvicorn's own handler would end the process by the signal once it had stopped."""
        self.should_exit = True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        open_waits.stop()
        await super().shutdown(sockets)


def serve(host: str = "127.0.0.1", port: int = 8000) -> None:
    """Serve until SIGTERM or SIGINT. Django must be set up before this module is imported."""
    config = uvicorn.Config(
        application,
        http=Protocol,
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=STOP_SECONDS,
    )
    _allow_many_connections()
    _give_back_large_blocks()
    check_mounted()  # this loads the views now, and not in the first request
    with listen(host, port) as listener:
        stop = housekeeping.start_in_web()
        start_background()
        gc.freeze()  # full collections need not walk the libraries again and again
        shown_host = f"[{host}]" if ":" in host else host
        logger.info(
            "Serving on http://%s:%d%s", shown_host, listener.getsockname()[1], mount_point()
        )
        try:
            Server(config).run([listener])
        finally:
            stop.set()


def _allow_many_connections() -> None:
    """Each long poll is an open socket, and the usual soft limit is 1,024."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):  # macOS refuses its own hard limit
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def _give_back_large_blocks() -> None:
    """By default, glibc moves blocks of up to 32 MB into its heap. The small buffers of a stalled
    connection would then stop it from giving back the memory that a whole reply once took."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, 2 * MB)
        mallopt(M_TRIM_THRESHOLD, 16 * MB)  # fixing the first would leave this at 128 KB
