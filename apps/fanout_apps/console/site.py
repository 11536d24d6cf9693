"""The admin site of Fanout's own settings. It has the login, and the pages of ordinary models."""

from django.urls import URLPattern, URLResolver
from unfold.sites import UnfoldAdminSite


class ConsoleSite(UnfoldAdminSite):  # type: ignore[misc]
    def get_urls(self) -> list[URLPattern | URLResolver]:
        """There is no public site to link to."""
        return [each for each in super().get_urls() if getattr(each, "name", "") != "view_on_site"]
