"""What `fanout up` makes so that a newcomer need not: a tenant, a key and a login."""

import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

from fanout_platform import admin
from fanout_platform.cli import apps
from fanout_platform.cli.connecting import FIRST_TENANT
from fanout_platform.errors import Unauthorized
from fanout_platform.local.home import home

OPERATOR = "operator"
PASSWORD_FILE = "operator-password"


@admin.with_database
def make_key() -> None:
    """Save a dispatcher's key where clients look for it, unless the one there still works."""
    with suppress(FileNotFoundError, Unauthorized):
        apps.load("tenants.callers").authenticate((home() / "api-key").read_text().strip())
        return
    admin.create_tenant(FIRST_TENANT)
    save("api-key", admin.create_key(FIRST_TENANT, "dispatcher", name="fanout up").key)


@admin.with_database
def make_operator() -> str | None:
    """The password of the console's first login, if this call made it."""
    from django.contrib.auth import get_user_model

    users = get_user_model().objects
    if users.exists():
        return None
    password = secrets.token_urlsafe(18)
    save(PASSWORD_FILE, password)  # first, so that no login is ever without a known password
    users.create_superuser(OPERATOR, password=password)
    return password


def save(name: str, text: str) -> None:
    """A file in the home that only its owner can read, and that is never seen half written."""
    with tempfile.NamedTemporaryFile("w", dir=home(), delete=False) as draft:
        print(text, file=draft)
    Path(draft.name).replace(home() / name)
