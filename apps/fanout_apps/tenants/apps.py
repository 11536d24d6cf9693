from django.apps import AppConfig


class TenantsConfig(AppConfig):
    name = "fanout_apps.tenants"
    label = "fanout_tenants"
    verbose_name = "Tenants"
