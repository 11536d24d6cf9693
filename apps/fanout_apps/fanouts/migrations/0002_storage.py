from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("fanout_fanouts", "0001_initial")]

    operations = [
        migrations.RunSQL(
            [
                # Outputs of a few KB stay in their row.
                "ALTER TABLE fanout_run SET (toast_tuple_target = 8160)",
                "ALTER TABLE fanout_run ALTER output SET STORAGE MAIN",
                """
                DO $$ BEGIN
                    ALTER TABLE fanout_run
                    ALTER output SET COMPRESSION lz4, ALTER input SET COMPRESSION lz4;
                EXCEPTION WHEN feature_not_supported THEN NULL; END $$
                """,
                # Room on each page lets counters change without touching an index.
                "ALTER TABLE fanout_fanout SET (fillfactor = 50)",
            ],
            reverse_sql=migrations.RunSQL.noop,
        )
    ]
