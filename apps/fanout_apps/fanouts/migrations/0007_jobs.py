"""A job may be open with no unfinished run. No row is rewritten or read."""

from django.contrib.postgres.operations import AddConstraintNotValid
from django.db import migrations, models
from django.db.models import F, Q

ENDED = F("completed") + F("failed") + F("cancelled")
OPEN = Q(ended_at=None)


class Migration(migrations.Migration):
    dependencies = [("fanout_fanouts", "0006_token_rates")]

    operations = [
        migrations.AddField(
            "fanout",
            "open_until",
            models.DateTimeField(
                null=True, help_text="How long a job waits for more input. Empty after its last."
            ),
        ),
        migrations.AddField(
            "run",
            "appended_at",
            models.DateTimeField(null=True, help_text="Only a job's runs have it."),
        ),
        migrations.RemoveConstraint("fanout", "fanout_ends_with_its_last_child"),
        # The rows that exist have met the stricter one.
        AddConstraintNotValid(
            "fanout",
            models.CheckConstraint(
                name="fanout_ends_with_its_last_child",
                condition=OPEN & Q(total__gt=ENDED)
                | Q(total=ENDED) & (~OPEN | Q(open_until__isnull=False)),
            ),
        ),
    ]
