"""How a command reaches Fanout: through a client, or by setting up Django."""

import os
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Annotated

from typer import Option

from fanout_platform.bootstrap import SETTINGS, set_up_django
from fanout_platform.cli.output import style
from fanout_platform.errors import FanoutError, Unauthorized
from fanout_platform.local.home import home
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
        _refuse_another_installation()
        return Client(retry_seconds=FIRST_CONTACT_SECONDS)
    set_up()
    return Client.local(tenant, retry_seconds=FIRST_CONTACT_SECONDS)


def _refuse_another_installation() -> None:
    """A project shares its home with every `fanout up` of this user, whatever their database."""
    if not in_a_project() or os.environ.get("FANOUT_URL") or os.environ.get("FANOUT_API_KEY"):
        return
    settings = load_settings()
    has_fanout = "fanout_apps.fanouts" in getattr(settings, "INSTALLED_APPS", ())
    if not has_fanout or getattr(settings, "FANOUT_EMBEDDED_DATABASE", None):
        return
    from fanout_platform.admin import with_database

    set_up()
    if not with_database(saved_key_id)():
        raise Unauthorized(
            "unauthorized",
            f"The last `fanout up` in {home()}, if any, was not this project's. Add --tenant "
            "ORG/WORKSPACE to go straight to its database, or set FANOUT_URL and FANOUT_API_KEY.",
        )


def saved_key_id() -> str | None:
    """The id of the key that `fanout up` saved, if it works in this database."""
    from fanout_apps.tenants.callers import authenticate

    with suppress(FileNotFoundError, Unauthorized):
        return authenticate((home() / "api-key").read_text().strip()).actor
    return None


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
    if in_a_project():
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
