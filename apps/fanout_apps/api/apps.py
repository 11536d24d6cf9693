from django.apps import AppConfig


class ApiConfig(AppConfig):
    name = "fanout_apps.api"
    label = "fanout_api"
    verbose_name = "API"
