from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("fanout_fanouts", "0010_lookups_index")]

    operations = [
        migrations.AddField("capability", "output_schema", models.TextField(db_default="{}")),
    ]
