"""The web process: uvicorn, and a sweeper beside it."""

import gc
import logging
import resource
import socket
import threading
from contextlib import suppress
from types import FrameType

import uvicorn

from fanout_apps.api.gateway import application
from fanout_apps.api.polls import long_polls
from fanout_apps.fanouts.sweeping import Sweeper
from fanout_platform.background import start_background
from fanout_platform.local.listening import listen

logger = logging.getLogger(__name__)

# Longer than clients and load balancers keep an idle connection, so that they close it first.
KEEP_ALIVE_SECONDS = 75
STOP_SECONDS = 5


class Server(uvicorn.Server):
    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """uvicorn's own handler would end the process by the signal once it had stopped."""
        self.should_exit = True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        long_polls.stop()
        await super().shutdown(sockets)


def serve(host: str = "127.0.0.1", port: int = 8000) -> None:
    """Serve until SIGTERM or SIGINT. Django must be set up before this module is imported."""
    config = uvicorn.Config(
        application,
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=STOP_SECONDS,
    )
    _allow_many_connections()
    stop = threading.Event()
    with listen(host, port) as listener:
        threading.Thread(target=Sweeper().run, args=[stop], name="sweeper", daemon=True).start()
        start_background()
        gc.freeze()  # full collections need not walk the libraries again and again
        shown_host = f"[{host}]" if ":" in host else host
        logger.info("Serving on http://%s:%d", shown_host, listener.getsockname()[1])
        try:
            Server(config).run([listener])
        finally:
            stop.set()


def _allow_many_connections() -> None:
    """Each long poll is an open socket, and the usual soft limit is 1,024."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):  # macOS refuses its own hard limit
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
