from typing import Any

from django.db import models

from fanout_apps.fanouts.packing import pack, unpack

# A reference that costs a write nothing. Whatever deletes rows takes their dependents along.
UNCHECKED: dict[str, Any] = {
    "on_delete": models.DO_NOTHING,
    "db_constraint": False,
    "db_index": False,
    "related_name": "+",
}
DOLLARS: dict[str, Any] = {"max_digits": 24, "decimal_places": 9}


class PackedText(models.TextField):
    """Text to the ORM, and `packing`'s bytes to SQL."""

    def db_type(self, connection: Any) -> str:
        return "bytea"

    def from_db_value(self, value: bytes | None, *_: Any) -> str | None:
        return None if value is None else unpack(value)

    def get_prep_value(self, value: Any) -> bytes | None:
        return None if value is None else pack(value.encode())
