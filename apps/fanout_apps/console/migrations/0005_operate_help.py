from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("fanout_console", "0004_audit_submission")]

    operations = [
        migrations.AlterField(
            "membership",
            "operate",
            models.BooleanField(default=False, help_text="Start, control and schedule work."),
        )
    ]
