"""The console's own templates and files, which neither use nor touch those of the project."""

from functools import cache
from mimetypes import guess_type
from pathlib import Path
from typing import Any

import unfold
from django.contrib.auth.decorators import login_not_required
from django.http import Http404, HttpRequest, HttpResponse
from django.template import Engine, RequestContext
from django.views.decorators.cache import cache_control
from django.views.decorators.http import conditional_page

from fanout_apps.console.invisible import with_visible_text
from fanout_platform.db.transactions import without_atomic_requests
from fanout_platform.defaults import TEMPLATE_FOLDERS

POLICY = (
    "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; "
    "base-uri 'none'; frame-ancestors 'none'"
)


@cache
def _files() -> dict[tuple[str, str], Path]:
    packages = {"console": __file__, "unfold": unfold.__file__}
    folders = {name: Path(module).with_name("static") / name for name, module in packages.items()}
    return {
        (name, str(path.relative_to(folder))): path
        for name, folder in folders.items()
        for path in folder.rglob("*.*")
    }


@cache
def _engine() -> Engine:
    return Engine(
        dirs=[str(each) for each in TEMPLATE_FOLDERS],
        context_processors=["django.template.context_processors.request"],
        builtins=["fanout_apps.console.tags"],
    )


def render(
    request: HttpRequest, template: str, context: dict[str, Any], status: int = 200
) -> HttpResponse:
    """Times stay in UTC, and numbers plain, whatever the project has chosen for its own pages."""
    values = RequestContext(request, context, use_l10n=False, use_tz=False)
    html = with_visible_text(_engine().get_template(template).render(values))
    return HttpResponse(html, status=status, headers={"Content-Security-Policy": POLICY})


@without_atomic_requests
@login_not_required
@cache_control(max_age=60)
@conditional_page
def file(request: HttpRequest, package: str, path: str) -> HttpResponse:
    """Straight from the installed packages, so that the console needs no `collectstatic`."""
    if not (found := _files().get((package, path))):
        raise Http404
    return HttpResponse(found.read_bytes(), guess_type(path)[0] or "application/octet-stream")
