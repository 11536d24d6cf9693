from typing import Any

from django.http import HttpRequest
from django.urls import reverse
from unfold.sites import UnfoldAdminSite

SECTIONS = {
    "": [("Overview", "monitor_heart", "index"), ("Metrics", "monitoring", "metrics")],
    "Work": [
        ("Fan-outs", "account_tree", "fanouts"),
        ("Executions", "conversion_path", "executions"),
        ("Approvals", "approval", "approvals"),
    ],
    "Fleet": [("Workers", "memory", "workers"), ("Capabilities", "function", "capabilities")],
    "Access": [("Tenants", "apartment", "tenants"), ("Audit log", "history", "audit")],
}


class ConsoleSite(UnfoldAdminSite):  # type: ignore[misc]
    def get_urls(self) -> list[Any]:
        from fanout_apps.console.routes import ROUTES

        # The overview replaces the index, and there is no public site to link to.
        stock = [
            route
            for route in super().get_urls()
            if getattr(route, "name", None) not in ("index", "view_on_site")
        ]
        return [*ROUTES, *stock]


def navigation(request: HttpRequest) -> list[dict[str, Any]]:
    sections = {
        heading: [_item(*entry) for entry in entries] for heading, entries in SECTIONS.items()
    }
    if request.user.has_perm("auth.view_user"):
        sections["Access"].insert(1, _item("Staff", "group", "auth_user_changelist"))
    return [{"title": heading, "items": items} for heading, items in sections.items()]


def has_other_apps(request: HttpRequest) -> bool:
    """Whether a project's own settings have added models, which the sidebar then offers."""
    from django.contrib import admin

    return any(app["app_label"] != "auth" for app in admin.site.get_app_list(request))


def _item(title: str, icon: str, route: str) -> dict[str, str]:
    return {"title": title, "icon": icon, "link": reverse(f"admin:{route}")}
