"""Inputs, outputs and proposals: on their pages, a part at a time, and as files."""

import json

from django.http import Http404, HttpResponse
from django.urls import reverse
from django.utils.http import content_disposition_header

from fanout_apps.console import folding
from fanout_apps.console.folding import Folder
from fanout_apps.console.pages import Request, number, whole_number
from fanout_apps.console.rendering import render
from fanout_apps.fanouts.models import Run

NAMES = ("input", "output")


def folded_payloads(run: Run) -> list[dict[str, str]]:
    """What parts/payloads.html shows."""
    shown = []
    for name in NAMES:
        if (stored := _stored(run, name)) is not None:
            folder = Folder(reverse("fanout_console:part", args=[run.public_id, name]))
            tree = folder.value(json.loads(stored))
            shown.append({"name": name, "tree": tree, "saving": folder.saving()})
    return shown


def part(request: Request, public_id: str, name: str) -> HttpResponse:
    run = request.viewer.run(public_id)
    if name not in NAMES or (stored := _stored(run, name)) is None:
        raise Http404
    return _serve(request, stored, f"{run.public_id[:12]}-{name}")


def proposal(request: Request, public_id: str) -> HttpResponse:
    approval = request.viewer.approval(public_id)
    return _serve(request, approval.proposal, f"{approval.public_id[:12]}-proposal")


def _stored(run: Run, name: str) -> str | None:
    if name == "output" and run.status != "completed":
        return None
    return Run.all_tenants.filter(id=run.id).values_list(name, flat=True).first()


def _serve(request: Request, stored: str, stem: str) -> HttpResponse:
    if request.GET.get("download") == "json":
        return _file(stored, f"{stem}.json")
    path = tuple(whole_number(each) for each in request.GET.get("at", "").split(".") if each)
    try:
        value = folding.find(json.loads(stored), path)
    except LookupError:
        raise Http404 from None
    folder = Folder(request.path)
    if isinstance(value, str):
        if request.GET.get("download"):
            return _file(value, "-".join([stem, *map(str, path)]) + ".txt")
        tree = folder.text(value, path, is_whole=True)
    elif isinstance(value, dict | list):
        stop = min(number(request, "stop") or len(value), len(value))
        tree = folder.entries(value, path, number(request, "start"), stop)
    else:
        tree = folder.value(value)
    return render(request, "console/parts/part.html", {"tree": tree})


def _file(text: str, name: str) -> HttpResponse:
    """No browser shows it in place, so what users wrote never runs as a page of the console."""
    headers = {
        "Content-Disposition": content_disposition_header(True, name),
        "X-Content-Type-Options": "nosniff",
    }
    content = text.encode(errors="backslashreplace")
    return HttpResponse(content, "application/octet-stream", headers=headers)
