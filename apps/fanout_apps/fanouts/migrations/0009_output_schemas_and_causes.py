"""Columns that rewrite no row. Its locks are held only for a moment."""

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("fanout_fanouts", "0008_cache")]

    operations = [
        migrations.AddField("capability", "output_schema", models.TextField(db_default="{}")),
        migrations.AddField(
            "worker", "crash", models.TextField(null=True, help_text="How it ended, if it crashed.")
        ),
        migrations.AddField(
            "run", "place", models.TextField(null=True, help_text="The line of code that failed.")
        ),
        migrations.AddField(
            "run", "cause", models.BigIntegerField(null=True, help_text="Shared by like failures.")
        ),
    ]
