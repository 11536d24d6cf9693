"""The first two in one step, for a new database, in which the first one's constraint may not fit."""

from importlib import import_module

from django.db import migrations

FIRST, SECOND = "0001_initial", "0002_membership_beside_users"
first, second = (import_module(f"{__package__}.{name}") for name in (FIRST, SECOND))
audit, membership = first.Migration.operations
fields = dict(membership.fields) | {"organization": second.ORGANIZATION}


class Migration(migrations.Migration):
    initial = True
    replaces = [("fanout_console", FIRST), ("fanout_console", SECOND)]
    dependencies = first.Migration.dependencies

    operations = [
        audit,
        migrations.CreateModel(membership.name, list(fields.items()), membership.options),
    ]
