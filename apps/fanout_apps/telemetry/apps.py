from django.apps import AppConfig


class TelemetryConfig(AppConfig):
    name = "fanout_apps.telemetry"
    label = "fanout_telemetry"
    verbose_name = "Telemetry"
