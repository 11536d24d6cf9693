"""Setting up Django, and the embedded database when no other is named."""

import os

from fanout_platform.errors import FanoutError

SETTINGS = "fanout_platform.settings"


def set_up_django() -> None:
    """Safe to call again, and inside a Django project whose settings extend Fanout's."""
    import django
    from django.apps import apps
    from django.conf import settings

    if not settings.configured:
        os.environ.setdefault("DJANGO_SETTINGS_MODULE", SETTINGS)
    if "fanout_apps.fanouts" not in settings.INSTALLED_APPS:
        raise FanoutError(
            "wrong_settings",
            f"This program's Django settings lack Fanout's apps. Use Client(url, api_key), which "
            f"works anywhere, or make the settings extend {SETTINGS}.",
        )
    if not apps.ready:
        if settings.FANOUT_EMBEDDED_DATABASE:
            settings.FANOUT_EMBEDDED_DATABASE.start()
        django.setup()
