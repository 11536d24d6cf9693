"""Shared limits: a tenant's concurrency, and a limit key's concurrency, rate and hold."""

from dataclasses import dataclass
from typing import Any

from fanout_apps.fanouts.statements import SQL


@dataclass(frozen=True)
class Room:
    """What the shared limits leave for one tenant's runs of one capability, right now."""

    row: Any

    @classmethod
    def of(cls, tenant_id: int, capability_id: int) -> "Room | None":
        rows = SQL.run("room", tenant=tenant_id, capability=capability_id)
        return cls(rows[0]) if rows else None

    @property
    def held_for(self) -> float:
        return max(self.row.held_for or 0.0, 0.0)

    @property
    def tenant_is_full(self) -> bool:
        return _is_spent(self.row.tenant_room)

    @property
    def key_is_full(self) -> bool:
        return _is_spent(self.row.concurrency_room)

    @property
    def opens_in(self) -> float:
        """Seconds until a hold is over and the rate allows a start."""
        rate_frees_in = self.row.rate_frees_in if _is_spent(self.row.rate_room) else 0.0
        return max(self.held_for, rate_frees_in)

    def allows(self, wanted: int) -> int:
        rooms = (self.row.tenant_room, self.row.concurrency_room, self.row.rate_room)
        return 0 if self.held_for else max(min([wanted, *(r for r in rooms if r is not None)]), 0)


def _is_spent(room: int | None) -> bool:
    return room is not None and room <= 0
