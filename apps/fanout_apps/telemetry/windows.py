from collections.abc import Iterable
from datetime import datetime
from typing import Any

from django.db import transaction

from fanout_apps.telemetry.statements import SQL

BYTES_PER_TOKEN = 4


class Window:
    """The last `seconds`, by the database's clock, of some tenants."""

    def __init__(self, tenant_ids: Iterable[int], seconds: float) -> None:
        self.tenant_ids, self.seconds = list(tenant_ids), seconds
        self.since: datetime = SQL.run("window_start", seconds=seconds)[0].since

    def rows(self, statement: str, **parameters: Any) -> list[Any]:
        with transaction.atomic(savepoint=False):
            SQL.run("plan_afresh")
            return SQL.run(statement, tenants=self.tenant_ids, since=self.since, **parameters)

    def row(self, statement: str, **parameters: Any) -> Any:
        return self.rows(statement, **parameters)[0]
