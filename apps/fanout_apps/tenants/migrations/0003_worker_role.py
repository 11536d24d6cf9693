from django.db import migrations, models

ROLES = ("reader", "dispatcher", "approver", "worker")


class Migration(migrations.Migration):
    dependencies = [("fanout_tenants", "0002_logs")]

    operations = [
        migrations.AlterField(
            "apikey", "role", models.TextField(choices=[(role, role) for role in ROLES])
        ),
    ]
