"""The sidebar, which the console's frame and the admin's both draw."""

from typing import Any

from django.conf import settings
from django.contrib import admin
from django.http import HttpRequest
from django.urls import reverse

from fanout_apps.console.logins import address_of

SECTIONS = {
    "": [("Overview", "monitor_heart", "index"), ("Metrics", "monitoring", "metrics")],
    "Work": [
        ("Fan-outs", "account_tree", "fanouts"),
        ("Executions", "conversion_path", "executions"),
        ("Schedules", "schedule", "schedules"),
        ("Approvals", "approval", "approvals"),
        ("Questions", "contact_support", "questions"),
    ],
    "Fleet": [
        ("Workers", "memory", "workers"),
        ("Capabilities", "function", "capabilities"),
        ("Holds", "back_hand", "holds"),
    ],
    "Access": [
        ("Tenants", "apartment", "tenants"),
        ("Staff", "group", "staff"),
        ("Audit log", "history", "audit"),
    ],
}


def sidebar(request: HttpRequest) -> list[dict[str, Any]]:
    sections = {
        heading: [
            _item(request, title, icon, reverse(f"fanout_console:{route}"))
            for title, icon, route in entries
        ]
        for heading, entries in SECTIONS.items()
    }
    if elsewhere := _in_the_admin(request):
        sections["Admin"] = elsewhere
    return [{"title": heading, "items": items} for heading, items in sections.items()]


def _in_the_admin(request: HttpRequest) -> list[dict[str, Any]]:
    """Under Fanout's settings the console takes the place of the admin's index."""
    if not settings.FANOUT_STANDALONE:
        index = address_of("admin:index")
        return [_item(request, "Site admin", "settings", index)] if index else []
    models = [model for app in admin.site.get_app_list(request) for model in app["models"]]
    listed = [model for model in models if model["admin_url"]]
    return [_item(request, model["name"], "table", model["admin_url"]) for model in listed]


def _item(request: HttpRequest, title: str, icon: str, link: str) -> dict[str, Any]:
    is_index = link == reverse("fanout_console:index")
    active = request.path == link or (request.path.startswith(link) and not is_index)
    return {"title": title, "icon": icon, "link": link, "active": active}
