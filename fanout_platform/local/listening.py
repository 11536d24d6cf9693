"""Taking a TCP port."""

import os
import socket

from fanout_platform.errors import Unavailable


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=socket.SOMAXCONN)
    except (OSError, OverflowError) as error:
        number = getattr(error, "errno", None) or 0
        cause = os.strerror(number) if number > 0 else error
        raise Unavailable(
            "cannot_listen",
            f"Cannot listen on {host}, port {port}: {cause}. Choose another --host or --port.",
        ) from None
