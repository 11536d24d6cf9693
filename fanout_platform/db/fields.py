from typing import TYPE_CHECKING

from django.contrib.postgres import fields

if TYPE_CHECKING:  # mypy's plugin knows only Django's own
    from django.contrib.postgres.fields import ArrayField as ArrayField  # noqa: TID251
else:

    class ArrayField(fields.ArrayField):  # noqa: TID251
        """Django 6 wants django.contrib.postgres installed for its own, which works without.

        `DJANGO_APPS` cannot hold that app, since a project may have it already.
        """

        def check(self, **options):
            return [each for each in super().check(**options) if each.id != "postgres.E005"]

        def deconstruct(self):
            name, _, arguments, options = super().deconstruct()
            return name, "django.contrib.postgres.fields.ArrayField", arguments, options
