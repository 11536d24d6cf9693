"""How a command reaches Fanout: through a client, or by setting up Django."""

import os
import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Annotated

from typer import Option

from fanout_platform.bootstrap import SETTINGS, set_up_django
from fanout_platform.cli.output import style
from fanout_platform.errors import FanoutError
from fanout_platform.observability import logs

if TYPE_CHECKING:
    from fanout_platform import Client

Tenant = Annotated[
    str | None,
    Option(metavar="ORG/WORKSPACE", help="Go straight to the database, with no server or key."),
]
FIRST_CONTACT_SECONDS = 1
FIRST_TENANT = "default/default"


def connect(tenant: str | None) -> "Client":
    """A client that gives up quickly, because a server that is away at first is rarely running."""
    from fanout_platform import Client

    style.tenant = tenant
    if tenant is None:
        return Client(retry_seconds=FIRST_CONTACT_SECONDS)
    set_up()
    return Client.local(tenant, retry_seconds=FIRST_CONTACT_SECONDS)


def retry_for_longer(client: "Client") -> None:
    """Once the server has answered, a long command should outlast its restart."""
    from fanout_platform.client.clients import RETRY_SECONDS

    client.retry_seconds = RETRY_SECONDS


def set_up(*, database: bool = True) -> None:
    """Set up Django. Call this before using `admin` or importing anything of `fanout_apps`."""
    is_standalone = getattr(load_settings(), "FANOUT_STANDALONE", False)
    set_up_django(database=database)
    if not is_standalone:
        logs.show_own_lines()


def in_a_project() -> bool:
    """Whether the settings are a Django project's. Then so are the users, and Fanout makes none."""
    return os.environ.get("DJANGO_SETTINGS_MODULE", SETTINGS) != SETTINGS


def load_settings() -> ModuleType:
    settings = os.environ.get("DJANGO_SETTINGS_MODULE", SETTINGS)
    if settings != SETTINGS:
        sys.path.append(str(Path.cwd()))
    try:
        return import_module(settings)
    except FanoutError:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise FanoutError(
            "wrong_settings", f"The settings {settings} cannot be loaded: {cause}."
        ) from error
