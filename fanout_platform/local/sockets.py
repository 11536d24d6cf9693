"""A way to a Unix socket whose own path is too long, or too odd, for a client to use."""

import hashlib
import os
import re
from contextlib import suppress
from pathlib import Path

from fanout_platform.errors import Unavailable
from fanout_platform.local.home import cache

# A socket's path may have 103 bytes, and its name takes 14. Clients split a host at its commas.
USABLE = re.compile(rb"[^,]{1,89}")


def short_path(directory: Path) -> Path:
    """The directory itself if that will do, else the place for a link to it."""
    digest = hashlib.sha256(bytes(directory)).hexdigest()[:16]
    for path in (directory, cache() / "sockets" / digest):
        if USABLE.fullmatch(bytes(path)):
            return path
    return Path(f"/tmp/fanout-{os.geteuid()}-{digest}")


def link(directory: Path) -> None:
    """Make `short_path` lead to the directory, whose own permissions still decide who enters."""
    path = short_path(directory)
    if path == directory:
        return
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with suppress(FileExistsError):
        path.symlink_to(directory)
    if path.lstat().st_uid != os.geteuid() or path.resolve() != directory:
        raise Unavailable(
            "socket_path_taken",
            f"{path} is not Fanout's own link. Remove it, or use a shorter FANOUT_HOME.",
        )
