from django.apps import AppConfig
from django.db.models.signals import post_migrate, pre_migrate


class UpkeepConfig(AppConfig):
    name = "fanout_apps.upkeep"
    label = "fanout_upkeep"
    default_auto_field = "django.db.models.BigAutoField"
    verbose_name = "Upkeep"

    def ready(self) -> None:
        from fanout_apps.upkeep.preparing import after_migrating, before_migrating
        from fanout_apps.upkeep.retention import apply_forever
        from fanout_platform.bootstrap import LOOPS

        LOOPS.add(apply_forever)
        pre_migrate.connect(before_migrating, self)
        post_migrate.connect(after_migrating, self)
