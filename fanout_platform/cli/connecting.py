"""The client that a command talks through."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

from fanout_platform.cli import apps
from fanout_platform.cli.output import style

if TYPE_CHECKING:
    from fanout_platform import Client

Tenant = Annotated[
    str | None,
    Option(metavar="ORG/WORKSPACE", help="Go straight to the database, with no server or key."),
]
FIRST_CONTACT_SECONDS = 1
FIRST_TENANT = "default/default"


def connect(tenant: str | None) -> "Client":
    """It gives up quickly, because a server that is away at first is most likely not running."""
    from fanout_platform import Client

    style.tenant = tenant
    if tenant is None:
        return Client(retry_seconds=FIRST_CONTACT_SECONDS)
    apps.set_up()
    return Client.local(tenant, retry_seconds=FIRST_CONTACT_SECONDS)


def be_patient(client: "Client") -> None:
    """Once the server has answered, a long command should outlast its restart."""
    from fanout_platform.client.clients import RETRY_SECONDS

    client.retry_seconds = RETRY_SECONDS
