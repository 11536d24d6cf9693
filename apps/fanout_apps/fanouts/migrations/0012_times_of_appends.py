"""A job's runs come at different times. No row is rewritten or read."""

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("fanout_fanouts", "0011_output_schemas")]

    operations = [
        migrations.AddField(
            "run",
            "appended_at",
            models.DateTimeField(null=True, help_text="Only a job's runs have it."),
        ),
    ]
