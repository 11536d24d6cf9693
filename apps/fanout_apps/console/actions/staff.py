"""Memberships and locked logins. They are a superuser's, since they lead to every permission."""

from django import forms
from django.contrib.auth import get_user_model
from django.core.exceptions import ObjectDoesNotExist, ValidationError
from django.shortcuts import get_object_or_404

from fanout_apps.console import logins
from fanout_apps.console.actions.base import Action, Done, Fields, Target, Unchanged, always
from fanout_apps.console.models import PERMISSIONS, Membership
from fanout_apps.console.pages import whole_number
from fanout_apps.console.viewer import Viewer
from fanout_apps.tenants.models import Organization
from fanout_platform.errors import NotFound


def _checkbox(permission: str) -> forms.BooleanField:
    help_text = getattr(Membership, permission).field.help_text
    return forms.BooleanField(required=False, help_text=help_text)


class MembershipForm(forms.Form):
    login = forms.CharField(help_text="The name or address with which they log in.")
    organization = forms.CharField(help_text="The ORG of ORG/WORKSPACE.")
    operate, approve, manage = map(_checkbox, PERMISSIONS)


def _find_membership(viewer: Viewer, key: str) -> Target:
    row = get_object_or_404(viewer.staff(), id=whole_number(key))
    title = f"{row.user.get_username()} in {row.organization}"
    return Target(title, title, row.organization_id, row)


@Action("grant", "Grant access", "superuser", always("new", "A membership"), MembershipForm)
def _grant(viewer: Viewer, _: None, fields: Fields) -> Done:
    """They may read all of the organization's work. It replaces what they had there."""
    users, login = get_user_model(), fields["login"]
    try:
        user = users._default_manager.get_by_natural_key(login)
    except (ObjectDoesNotExist, ValidationError, ValueError):
        raise NotFound("not_found", f"Nobody logs in as {login!r}.") from None
    organization = Organization.objects.filter(name=fields["organization"]).first()
    if organization is None:
        raise NotFound("not_found", f"There is no organization {fields['organization']!r}.")
    granted = {name: fields[name] for name in PERMISSIONS}
    whose: Fields = {"user": user, "organization_id": organization.id}
    if Membership.objects.filter(**whose, **granted).exists():
        return Unchanged(f"{user.get_username()} had just that access already.")
    powers = Membership.objects.update_or_create(granted, **whose)[0].powers
    caveat = "" if getattr(user, "is_staff", False) else " It takes effect once they are staff."
    return Done(f"{user.get_username()} may {powers} in {organization}.{caveat}")


@Action("remove-member", "Remove", "superuser", _find_membership, destructive=True)
def _remove(viewer: Viewer, membership: Membership, fields: Fields) -> Done:
    """They no longer see this organization. Their login stays as it is."""
    membership.delete()
    return Done("Removed.")


@Action("unlock", "Unlock", "superuser", lambda viewer, name: Target(name, name, row=name))
def _unlock(viewer: Viewer, name: str, fields: Fields) -> Done:
    """Its failed logins are forgotten, so it may try again at once, from any address."""
    if name not in logins.locked_out():
        return Unchanged("It was not locked, so nothing changed.")
    from axes.utils import reset  # only Fanout's own settings install it

    reset(username=name)
    return Done("Unlocked.")
