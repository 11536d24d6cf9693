"""What an approval proposes, laid out for the person who decides it."""

import json
from typing import Any

from django import template
from django.utils.html import format_html, format_html_join

from fanout_apps.console.payloads import pretty, visible

register = template.Library()

REPORT_PARTS = {"report", "silent", "changes"}
DEEPEST_OUTLINE = 4


@register.filter
def parsed(proposal: str) -> dict[str, Any]:
    """A workload's report by its parts, and any other proposal `whole`. Nothing is left out."""
    value = json.loads(proposal)
    is_report = isinstance(value, dict) and set(value) == REPORT_PARTS
    return value if is_report and isinstance(value["changes"], list) else {"whole": pretty(value)}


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
