"""How `fanout map` finds its job again when it is repeated with no key.

A command that is killed prints nothing. So its key is kept in the home from before its job exists
until its outcome has been shown, under a name that the same work arrives at again.
"""

import hashlib
import secrets
from contextlib import suppress

from fanout_platform.cli.output import remark
from fanout_platform.errors import FanoutError
from fanout_platform.local.home import home, remembered


class Bookmark:
    """Its file holds the key, and then the job's id once that is known."""

    def __init__(self, identity: tuple[object, ...], given_key: str | None) -> None:
        self._path = home() / "maps" / hashlib.sha256(repr(identity).encode()).hexdigest()[:32]
        self.key = given_key or secrets.token_hex(6)
        if not given_key:
            try:
                self.key = remembered(self._path, lambda: f"{self.key}\n").partition("\n")[0]
            except FanoutError:
                remark(
                    f"{self._path.parent} cannot be written. If this command is killed, pick up "
                    f"its job with --idempotency-key {self.key}"
                )
        words = []
        with suppress(OSError):
            words = self._path.read_text().split()
        # A key that the user gives may be the one that an interrupted command printed.
        self._is_ours = words[:1] == [self.key]
        self.fanout_id = words[-1] if self._is_ours and words[1:] else None

    def note(self, fanout_id: str) -> None:
        if self._is_ours and fanout_id != self.fanout_id:
            with suppress(OSError), self._path.open("r+") as file:
                file.read()
                file.write(f"{fanout_id}\n")

    def drop(self) -> None:
        if self._is_ours:
            with suppress(OSError):
                self._path.unlink()
