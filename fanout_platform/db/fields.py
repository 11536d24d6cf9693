from typing import Any

from django.contrib.postgres import fields
from django.core.checks import CheckMessage


class ArrayField(fields.ArrayField):  # type: ignore[type-arg]
    """Django 6 wants django.contrib.postgres installed for its own, though arrays work without.

    `DJANGO_APPS` cannot hold that app, since a project may have it already.
    """

    def check(self, **options: Any) -> list[CheckMessage]:
        return [each for each in super().check(**options) if each.id != "postgres.E005"]

    def deconstruct(self) -> Any:
        name, _, arguments, options = super().deconstruct()
        return name, "django.contrib.postgres.fields.ArrayField", arguments, options
