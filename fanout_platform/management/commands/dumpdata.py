"""Django's `dumpdata`, without Fanout's tables. They refuse a read that names no tenant."""

from typing import Any

from django.core.management.commands import dumpdata

from fanout_platform.db.routing import app_labels


class Command(dumpdata.Command):
    help = f"{dumpdata.Command.help} Fanout's tables are left out: see `fanout backup`."

    def handle(self, *labels: str, **options: Any) -> str | None:
        if not labels:
            options["exclude"] = [*options["exclude"], *app_labels()]
        return super().handle(*labels, **options)
