"""Staff accounts, under Fanout's own settings.

It is not named admin.py, which the admin of an existing project would load.
"""

from http import HTTPStatus
from typing import Any

from django.apps import apps
from django.contrib import admin
from django.contrib.auth import admin as stock
from django.contrib.auth import get_user_model
from django.contrib.auth.models import Group, Permission, User
from django.core.exceptions import ValidationError
from django.db import connections
from django.db.models import Q, QuerySet
from unfold.admin import ModelAdmin, TabularInline
from unfold.forms import AdminPasswordChangeForm, UserChangeForm, UserCreationForm

from fanout_apps.console.models import AuditRecord, Membership
from fanout_apps.console.viewer import Viewer
from fanout_platform.db import routing

ALL_ACCESS = {"is_active": True, "is_staff": True, "is_superuser": True}
BUNDLED_APPS = ("admin", "auth", "axes", "contenttypes", "django_q", "sessions")
GRANTS = ("groups", "user_permissions")
LAST = "Nobody else could manage the console. Make another login a superuser first."


def _leaves_no_superuser(leaving: list[Any]) -> bool:
    """The admin's forms are in transactions, so the lock stops two from leaving at once."""
    superusers = User.objects.filter(**ALL_ACCESS).order_by("pk")
    if connections[superusers.db].in_atomic_block:
        superusers = superusers.select_for_update()
    present = set(superusers.values_list("pk", flat=True))
    return bool(present) and present <= {user.pk for user in leaving}


def _useful_permissions() -> QuerySet[Permission]:
    """Django's permissions matter only to the apps that a project adds to Fanout's settings."""
    own = Q(content_type__app_label__in=[*routing.app_labels(), *BUNDLED_APPS])
    return Permission.objects.exclude(own).select_related("content_type")


def _audit(
    request: Any, action: str, login: str, outcome: str, organization_id: int | None = None
) -> None:
    AuditRecord.objects.create(
        actor=Viewer(request.user).actor,
        organization_id=organization_id,
        action=action,
        target=login,
        outcome=outcome,
        refused=False,
    )


def _change_in_words(form: Any, name: str) -> str:
    value = form.cleaned_data[name]
    if isinstance(value, bool):
        value = "on" if value else "off"
    elif isinstance(value, QuerySet):
        value = ", ".join(map(str, value))
    return f"{form[name].label}: {value or 'none'}."


def _powers(user: User) -> dict[int, str]:
    return {each.organization_id: each.powers for each in Membership.objects.filter(user=user)}


class Memberships(TabularInline):  # type: ignore[misc]
    model = Membership
    extra = 1


class NewStaffForm(UserCreationForm):  # type: ignore[misc]
    def save(self, commit: bool = True) -> User:
        self.instance.is_staff = True
        return super().save(commit)  # type: ignore[no-any-return]


class StaffForm(UserChangeForm):  # type: ignore[misc]
    def clean(self) -> None:
        super().clean()
        keeps_all = all(self.cleaned_data.get(name) for name in ALL_ACCESS)
        if not keeps_all and _leaves_no_superuser([self.instance]):
            raise ValidationError(LAST)


class ForSuperusers:
    """Whoever may edit a login or a group could give themselves anything."""

    def has_module_permission(self, request: Any, obj: Any = None) -> bool:
        return bool(request.user.is_superuser)

    has_view_permission = has_add_permission = has_module_permission
    has_change_permission = has_delete_permission = has_module_permission

    def formfield_for_manytomany(self, db_field: Any, request: Any, **options: Any) -> Any:
        field = super().formfield_for_manytomany(db_field, request, **options)  # type: ignore[misc]
        if db_field.related_model is Permission:
            field.queryset = _useful_permissions()
        return field


class StaffAdmin(ForSuperusers, stock.UserAdmin, ModelAdmin):  # type: ignore[misc, type-arg]
    form = StaffForm
    add_form = NewStaffForm
    change_password_form = AdminPasswordChangeForm
    inlines = [Memberships]
    list_display = ["username", "email", "is_active", "is_superuser", "last_login"]
    list_filter = ["is_superuser", "is_active"]
    readonly_fields = ["last_login", "date_joined"]

    def get_fieldsets(self, request: Any, obj: Any = None) -> Any:
        idle = () if _useful_permissions().exists() else GRANTS
        return [
            (title, options | {"fields": [name for name in options["fields"] if name not in idle]})
            for title, options in super().get_fieldsets(request, obj)
        ]

    def save_related(self, request: Any, form: Any, formsets: Any, change: bool) -> None:
        login, before = form.instance.username, _powers(form.instance)
        super().save_related(request, form, formsets, change)
        if not change:
            _audit(request, "Add login", login, "Added.")
        elif changes := [_change_in_words(form, name) for name in form.changed_data]:
            _audit(request, "Change login", login, " ".join(changes))
        after = _powers(form.instance)
        for key in before.keys() - after.keys():
            _audit(request, "Remove", login, "Removed.", key)
        for key, powers in after.items() - before.items():
            _audit(request, "Grant access", login, f"{login} may {powers}.", key)

    def user_change_password(self, request: Any, id: str, form_url: str = "") -> Any:
        response = super().user_change_password(request, id, form_url)
        if request.method == "POST" and response.status_code == HTTPStatus.FOUND:
            _audit(request, "Change login", str(self.get_object(request, id)), "Password changed.")
        return response

    def get_deleted_objects(self, objs: Any, request: Any) -> Any:
        *found, protected = super().get_deleted_objects(objs, request)
        return *found, [LAST] if _leaves_no_superuser(list(objs)) else protected

    def log_deletions(self, request: Any, queryset: Any) -> Any:
        for user in queryset:
            _audit(request, "Delete login", user.username, "Deleted.")
        return super().log_deletions(request, queryset)


class GroupAdmin(ForSuperusers, stock.GroupAdmin, ModelAdmin):  # type: ignore[misc]
    def get_model_perms(self, request: Any) -> Any:
        """With none, it is left out of the sidebar."""
        return super().get_model_perms(request) if _useful_permissions().exists() else {}


def register() -> None:
    admin.autodiscover()
    # django-q2's forms would let a login schedule any Python function.
    for model in apps.get_app_config("django_q").get_models():
        if admin.site.is_registered(model):
            admin.site.unregister(model)
    # A project's own user model keeps the admin that the project gave it.
    themed: dict[Any, Any] = {Group: GroupAdmin}
    if get_user_model() is User:
        themed[User] = StaffAdmin
    for model, model_admin in themed.items():
        if admin.site.is_registered(model):
            admin.site.unregister(model)
        admin.site.register(model, model_admin)
