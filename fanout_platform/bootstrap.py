"""Starting a process: Django, the embedded database if no other is named, and background work."""

import os
import threading
from collections.abc import Callable

from fanout_platform.errors import FanoutError
from fanout_platform.observability import logs, tracing

SETTINGS = "fanout_platform.settings"
# Functions that never return, each run in a thread. An app adds its own in its `ready`.
LOOPS: set[Callable[[], None]] = set()
# A worker process calls these once it has loaded everything, and before its first claim.
BEFORE_SERVING: list[Callable[[], None]] = []


def set_up_django(*, database: bool = True) -> None:
    """Safe to call again, and inside a Django project that has Fanout's apps.

    Without `database`, the embedded one is not started.
    """
    import django
    from django.apps import apps
    from django.conf import settings

    if not settings.configured:
        os.environ.setdefault("DJANGO_SETTINGS_MODULE", SETTINGS)
    if "fanout_apps.fanouts" not in settings.INSTALLED_APPS:
        raise FanoutError(
            "wrong_settings",
            "This program's Django settings lack Fanout's apps. Use Client(url, api_key), which "
            "works anywhere, or add fanout_platform.DJANGO_APPS to INSTALLED_APPS.",
        )
    if not apps.ready:
        if database and (embedded := getattr(settings, "FANOUT_EMBEDDED_DATABASE", None)):
            embedded.start()
        django.setup()


def start_background(*, loops: bool = True) -> None:
    """The `loops` need the database."""
    logs.adopt_root()
    tracing.start()
    for loop in LOOPS if loops else ():
        threading.Thread(target=loop, name=loop.__name__, daemon=True).start()
