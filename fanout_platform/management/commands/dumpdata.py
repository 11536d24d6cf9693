"""Django's `dumpdata`, without Fanout's tables. They refuse a read that names no tenant."""

from typing import Any

from django.core.management.commands import dumpdata

from fanout_platform.db.routing import app_labels

LEFT_OUT = "Fanout's tables are left out. To save them, run: manage.py fanout backup FILE"


class Command(dumpdata.Command):
    help = f"{dumpdata.Command.help} {LEFT_OUT}"

    def handle(self, *labels: str, **options: Any) -> str | None:
        if not labels:
            options["exclude"] = [*options["exclude"], *app_labels()]
            if options["verbosity"]:
                self.stderr.write(LEFT_OUT, self.style.WARNING)
        return super().handle(*labels, **options)
