from django.apps import AppConfig


class TenantsConfig(AppConfig):
    name = "fanout_apps.tenants"
    label = "fanout_tenants"
    default_auto_field = "django.db.models.BigAutoField"
    verbose_name = "Tenants"
