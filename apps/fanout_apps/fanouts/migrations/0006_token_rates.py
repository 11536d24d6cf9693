from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("fanout_fanouts", "0005_remote_workers")]

    operations = [
        migrations.CreateModel(
            name="Allowance",
            fields=[
                (
                    "owner",
                    models.OneToOneField(
                        on_delete=models.CASCADE,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to="fanout_fanouts.throttle",
                    ),
                ),
                ("tokens", models.IntegerField()),
                ("seconds", models.IntegerField()),
                (
                    "ledger",
                    models.TextField(default="{}", help_text="What counts against it, as JSON."),
                ),
            ],
            options={"db_table": "fanout_allowance"},
        ),
        migrations.AddField("capability", "token_rate", models.TextField(null=True)),
        migrations.AddField(
            "throttle",
            "allowance",
            models.ForeignKey(
                db_constraint=False,
                db_index=False,
                null=True,
                on_delete=models.DO_NOTHING,
                related_name="+",
                to="fanout_fanouts.allowance",
            ),
        ),
    ]
