from django.db import migrations


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("fanout_fanouts", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="Execution",
            fields=[],
            options={
                "proxy": True,
                "indexes": [],
                "constraints": [],
            },
            bases=("fanout_fanouts.fanout",),
        ),
    ]
