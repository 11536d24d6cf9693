from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("fanout_console", "0003_squashed")]

    operations = [
        migrations.AddField(
            "auditrecord",
            "submission",
            models.TextField(null=True, help_text="A digest of the form that asked for it."),
        )
    ]
