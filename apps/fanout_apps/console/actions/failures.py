"""Retrying one group of failures. Its target is named as FANOUT_ID:CAUSE."""

from dataclasses import replace

from django.template.defaultfilters import pluralize

from fanout_apps.console.actions.base import Action, Done, Fields, Target, Unchanged, owned
from fanout_apps.console.actions.control import NewLimitsForm, retry
from fanout_apps.console.viewer import Viewer
from fanout_apps.console.views.failures import keys_of
from fanout_apps.fanouts.models import Fanout, Run

GONE = "No run has that cause any longer. It may have been retried already."


def _find_group(viewer: Viewer, named: str) -> Target:
    public_id, _, cause = named.partition(":")
    fanout = viewer.fanout(public_id)
    if not (keys := keys_of(fanout, cause)):
        return replace(owned(viewer, fanout, public_id, fanout.name, GONE), row=(fanout, cause))
    summary = Run.all_tenants.values_list("summary", flat=True).get(id=keys[0])
    title = f"{len(keys):,} run{pluralize(keys)} like “{summary}” of {fanout.name or public_id}"
    return replace(owned(viewer, fanout, public_id, title), row=(fanout, cause))


@Action("retry-cause", "Retry these", "operate", _find_group, NewLimitsForm)
def _retry_group(viewer: Viewer, group: tuple[Fanout, str], fields: Fields) -> Done:
    """Run them again at any depth, with the runs above that used their outcomes. Runs that failed
    for another cause are left, unless they are above or below these."""
    fanout, cause = group
    done = retry(viewer, fanout, fields | {"cause": cause, "deep": False})
    return Unchanged(GONE) if isinstance(done, Unchanged) else done
