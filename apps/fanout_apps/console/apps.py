from django.apps import AppConfig
from django.contrib.admin.apps import SimpleAdminConfig


class ConsoleConfig(AppConfig):
    default = True
    name = "fanout_apps.console"
    label = "fanout_console"
    default_auto_field = "django.db.models.BigAutoField"
    verbose_name = "Console"

    def ready(self) -> None:
        from fanout_apps.console.models import audit_schedule, audit_update
        from fanout_apps.fanouts.transitions.update import updated
        from fanout_apps.schedules.operations import changed

        changed.connect(audit_schedule)
        updated.connect(audit_update)


class AdminConfig(SimpleAdminConfig):
    """Pages are discovered by the URL conf, which workers and commands never load."""

    default = False
    default_site = "fanout_apps.console.site.ConsoleSite"


class ThemeConfig(AppConfig):
    """Unfold's templates and files. Its own config would import all of it in every process."""

    default = False
    name = "unfold"
