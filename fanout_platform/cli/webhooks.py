"""`fanout webhooks`."""

from typing import Annotated

from typer import Argument, Option

from fanout_platform.cli import apps
from fanout_platform.cli.accounts import TenantName
from fanout_platform.cli.output import remark, show
from fanout_platform.cli.text import describe

EVENT_HELP = (
    "fanout.finished, execution.finished or approval.requested; repeatable. By default, all."
)


def create_webhook(
    tenant: TenantName,
    url: Annotated[str | None, Argument(help="Where to POST.")] = None,
    named_url: Annotated[str | None, Option("--url", hidden=True)] = None,
    event: Annotated[list[str] | None, Option(help=EVENT_HELP)] = None,
) -> None:
    """Send a tenant's events to a URL. The signing secret alone goes to standard output."""
    made = apps.admin().create_webhook(tenant, url or named_url or "", events=event or None)
    show(made.wire(), made.secret)
    remark(f"Made {made.webhook_id}, for {', '.join(made.events)}. The secret is not shown again.")


def list_webhooks(tenant: Annotated[str | None, Argument(metavar="ORG/WORKSPACE")] = None) -> None:
    """List the webhooks of one tenant, or of all."""
    webhooks = [each.wire() for each in apps.admin().list_webhooks(tenant)]
    show({"webhooks": webhooks}, describe(webhooks or "There are no webhooks."))


def delete_webhook(
    webhook_id: Annotated[str, Argument(help="As `fanout webhooks list` shows it.")],
) -> None:
    """Delete a webhook, with whatever it has not been sent."""
    gone = apps.admin().delete_webhook(webhook_id)
    show(gone.wire(), f"{gone.webhook_id} of {gone.tenant} is deleted.")
