"""Memberships are in the users' database, which need not be the one with the organizations."""

from django.db import migrations, models

ORGANIZATION = models.ForeignKey(
    "fanout_tenants.organization", models.DO_NOTHING, db_constraint=False, related_name="+"
)


class Migration(migrations.Migration):
    dependencies = [("fanout_console", "0001_initial")]

    operations = [migrations.AlterField("membership", "organization", ORGANIZATION)]
