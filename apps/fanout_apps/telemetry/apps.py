from django.apps import AppConfig


class TelemetryConfig(AppConfig):
    name = "fanout_apps.telemetry"
    label = "fanout_telemetry"
    default_auto_field = "django.db.models.BigAutoField"
    verbose_name = "Telemetry"

    def ready(self) -> None:
        from fanout_apps.fanouts.operations import bind
        from fanout_apps.telemetry.delivery import deliver_forever
        from fanout_apps.telemetry.metrics import metrics
        from fanout_platform.bootstrap import LOOPS
        from fanout_platform.contracts.insight import METRICS

        bind(METRICS, metrics)
        LOOPS.add(deliver_forever)
