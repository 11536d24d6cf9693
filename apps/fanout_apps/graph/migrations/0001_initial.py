from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Gap",
            fields=[
                ("id", models.BooleanField(default=True, primary_key=True, serialize=False)),
                ("first_run_key", models.BigIntegerField()),
            ],
            options={
                "db_table": "fanout_graph_gap",
            },
        ),
        migrations.CreateModel(
            name="Use",
            fields=[
                ("id", models.BooleanField(default=True, primary_key=True, serialize=False)),
            ],
            options={
                "db_table": "fanout_graph_use",
            },
        ),
    ]
