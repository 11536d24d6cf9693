from typing import Any

from django.db import models

# A reference that costs a write nothing. Whatever deletes rows takes their dependents along.
UNCHECKED: dict[str, Any] = {
    "on_delete": models.DO_NOTHING,
    "db_constraint": False,
    "db_index": False,
    "related_name": "+",
}
DOLLARS: dict[str, Any] = {"max_digits": 24, "decimal_places": 9}
