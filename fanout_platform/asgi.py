"""The application for any ASGI server. `fanout serve` adds a sweeper and a prompt stop."""

from django.utils.module_loading import import_string

from fanout_platform.background import start_background
from fanout_platform.bootstrap import set_up_django

set_up_django()
start_background()

application = import_string("fanout_apps.api.gateway.application")
