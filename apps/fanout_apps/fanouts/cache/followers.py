"""The sweeper's part: finding the followers whose leaders were stopped from outside."""

from typing import NamedTuple

from fanout_apps.fanouts.statements import SQL


class Checked(NamedTuple):
    woken: int


class Followers:
    """They take turns, `most` at a time, so a sweep costs the same however many there are."""

    def __init__(self, most: int | None = None) -> None:
        self._most, self._checked_up_to = most, 0

    def check(self) -> int:
        """Gives how many it woke."""
        runs = SQL.column("next_followers", int, after=self._checked_up_to, most=self._most)
        self._checked_up_to = runs[-1] if len(runs) == self._most else 0
        return SQL.rows("check_followers", Checked, runs=runs)[0].woken if runs else 0
