"""The filters and tags of the console's templates."""

import json
import math
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any
from urllib.parse import urlencode

from django import template
from django.template.defaultfilters import filesizeformat, stringfilter
from django.urls import reverse
from django.utils.html import format_html, format_html_join

from fanout_apps.console.actions import ACTIONS
from fanout_apps.console.folding import Folder
from fanout_apps.console.invisible import visible
from fanout_apps.console.pages import pretty
from fanout_apps.console.timeline import EVENT_WORDS
from fanout_apps.console.viewer import Viewer
from fanout_apps.console.views.home import PUBLIC_ID
from fanout_apps.fanouts.catalog import title_of
from fanout_apps.fanouts.models import Approval, Event, Fanout
from fanout_apps.fanouts.queries.questions import asked_below
from fanout_apps.fanouts.queries.status import savings
from fanout_apps.tenants.models import TenantOwned
from fanout_platform.contracts.health import HEADLINES
from fanout_platform.contracts.scheduling import describe_changes

register = template.Library()
register.filter(title_of)
register.filter(pretty)
register.filter(savings)
register.filter(stringfilter(visible))
register.filter("headline", lambda state: HEADLINES[state])
register.filter("is_public_id", lambda text: PUBLIC_ID.fullmatch(text))

UNITS = (("d", 86400), ("h", 3600), ("min", 60), ("s", 1))
REPORT_PARTS = {"report", "silent", "changes"}
DEEPEST_OUTLINE = 4


@register.filter
def at(mapping: dict[Any, Any], key: Any) -> Any:
    return mapping.get(key) if mapping else None


@register.filter
def pick(mapping: dict[Any, Any], keys: list[Any]) -> list[Any]:
    return [mapping[key] for key in keys if key in mapping]


@register.filter
def duration(span: timedelta | float) -> str:
    seconds = max(span.total_seconds() if isinstance(span, timedelta) else span, 0)
    for unit, size in UNITS:
        if seconds >= size:
            count = seconds / size
            return f"{round(count, 1 if count < 10 else 0):g} {unit}"
    return f"{seconds * 1000:.0f} ms"


@register.filter
def until(start: datetime | None, end: datetime | None) -> str:
    return duration((end or datetime.now(UTC)) - start) if start else "-"


@register.filter
def ago(moment: datetime | None) -> str:
    if moment is None:
        return "-"
    seconds = (datetime.now(UTC) - moment).total_seconds()
    span = duration(round(abs(seconds)))
    words = "just now" if abs(seconds) < 1 else f"{span} ago" if seconds > 0 else f"in {span}"
    return format_html('<time title="{} UTC">{}</time>', f"{moment:%Y-%m-%d %H:%M:%S}", words)


@register.filter
def moment(time: datetime | None) -> str:
    return f"{time:%Y-%m-%d %H:%M:%S} UTC" if time else ""


register.filter("in_words", describe_changes)


@register.filter
def dollars(cost: Decimal | float) -> str:
    return f"${cost:.4f}" if 0 < cost < 0.01 else f"${cost:,.2f}"


@register.filter
def amount(value: float | None, unit: str) -> str:
    if value is None:
        return "-"
    plain = f"{value:,.0f}" if abs(value) >= 100 else f"{round(value, 2):g}"
    return {
        "usd": dollars(value),
        "seconds": duration(value),
        "ratio": f"{value:.0%}",
        "bytes": filesizeformat(value),
        "per_second": f"{plain} / s",
    }.get(unit, plain)


@register.filter
def share(part: float, whole: float) -> str:
    return f"{100 * part / (whole or 1):.2f}%"


@register.filter
def badge(status: str, words: str = "") -> str:
    return format_html(
        '<span class="c-badge {}">{}</span>', status, words or status.replace("_", " ")
    )


@register.filter
def event_badge(event: Event) -> str:
    words, tone = EVENT_WORDS[event.kind]
    return badge(tone, words)


@register.filter
def event_tone(event: Event) -> str:
    return EVENT_WORDS[event.kind][1]


@register.filter
def link(public_id: str, words: str | None = None) -> str:
    """A link to the page of any public id, which is shortened if there are no words for it."""
    url = reverse("fanout_console:go", args=[public_id])
    if words:
        return format_html('<a class="c-link" href="{}">{}</a>', url, words)
    return format_html('<a class="c-link c-id" href="{}">{}</a>', url, public_id[:12])


@register.filter
def fanout_link(fanout: Fanout) -> str:
    """A nested one is known by its parent's label, if the row was annotated with that."""
    own = link(fanout.public_id, fanout.name)
    label = getattr(fanout, "parent_label", None)
    return format_html('{} <span class="c-faint">&rsaquo;</span> {}', label, own) if label else own


@register.filter
def state_badge(fanout: Fanout) -> str:
    return badge(fanout.shown_state)


@register.simple_tag(takes_context=True)
def button(context: Any, name: str, target: str, style: str = "", **query: str) -> str:
    """A link to an action's confirmation, which comes back to this page."""
    query |= {"id": target, "next": context.request.get_full_path()}
    url = f"{reverse('fanout_console:act', args=[name])}?{urlencode(query)}"
    return format_html('<a class="c-button {}" href="{}">{}</a>', style, url, ACTIONS[name].label)


@register.simple_tag
def bulk_button(name: str) -> str:
    """Sends the rows that are selected in its form to an action's confirmation."""
    url = reverse("fanout_console:act", args=[name])
    return format_html(
        '<button class="c-button" formaction="{}">{}</button>', url, ACTIONS[name].label
    )


@register.simple_tag
def tick(name: str, value: str) -> str:
    """The checkbox that selects a row. live.js keeps it ticked by its value."""
    box = 'type="checkbox" aria-label="Select" autocomplete="off" data-tick'
    return format_html(f'<input {box} name="{{}}" value="{{}}">', name, value)


@register.simple_tag(takes_context=True)
def may(context: Any, permission: str, tenant_id: int | None = None) -> bool:
    viewer = context["viewer"]
    return bool(viewer.may_in(permission, tenant_id) if tenant_id else viewer.may(permission))


@register.filter
def organization_of(viewer: Viewer, row: TenantOwned) -> str:
    return viewer.organizations[viewer.tenants[row.tenant_id].organization_id].name


@register.filter
def manages(viewer: Viewer, tenant: str) -> str | None:
    """The name of this tenant's organization, if they may change its limits."""
    [key] = (each.id for each in viewer.tenants.values() if each.name == tenant)
    return tenant.partition("/")[0] if viewer.may_in("manage", key) else None


@register.filter
def with_command(advice: str) -> str:
    """Sets apart the command with which a remedy ends."""
    words, found, arguments = advice.rpartition(": fanout ")
    return format_html("{}: <code>fanout {}</code>", words, arguments) if found else advice


@register.filter
def subject_of(advice: str | None, command: str) -> str:
    """The first argument, if a remedy ends with this command."""
    given = (advice or "").partition(": fanout ")[2]
    return given.split()[1] if given.startswith(f"{command} ") else ""


@register.filter
def has_questions(fanout: Fanout) -> bool:
    return asked_below(fanout).exists()


@register.filter
def parsed(proposal: str) -> dict[str, Any]:
    """A workload's report by its parts, and any other proposal `whole`. Nothing is left out."""
    value = json.loads(proposal)
    is_report = isinstance(value, dict) and set(value) == REPORT_PARTS
    if is_report and isinstance(value["changes"], list):
        return {**value, "is_report": True, "place_of_changes": list(value).index("changes")}
    return {"whole": value}


@register.simple_tag
def proposed(approval: Approval, value: Any, *path: int) -> str:
    """What is approved is shown whole, and each text in it can be copied and downloaded."""
    folder = Folder(reverse("fanout_console:proposal", args=[approval.public_id]), math.inf)
    return format_html('<div class="c-tree">{}</div>', folder.value(value, path))


@register.filter
def outline(value: Any, depth: int = 0) -> str:
    """A JSON value as headings, lists and paragraphs."""
    if isinstance(value, str):
        return format_html('<p class="c-prose">{}</p>', visible(value))
    if not (value and isinstance(value, dict | list)) or depth >= DEEPEST_OUTLINE:
        return format_html("<pre>{}</pre>", pretty(value))
    if isinstance(value, list):
        items = format_html_join("", "<li>{}</li>", ([outline(each, depth + 1)] for each in value))
        return format_html("<ul>{}</ul>", items)
    rows = ((visible(key), outline(each, depth + 1)) for key, each in value.items())
    return format_html("<dl>{}</dl>", format_html_join("", "<dt>{}</dt><dd>{}</dd>", rows))
