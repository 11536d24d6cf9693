"""Staff accounts, under Fanout's own settings.

It is not named admin.py, which the admin of an existing project would load.
"""

from typing import Any

from django.apps import apps
from django.contrib import admin
from django.contrib.auth import admin as stock
from django.contrib.auth import get_user_model
from django.contrib.auth.models import Group, User
from unfold.admin import ModelAdmin, TabularInline
from unfold.forms import AdminPasswordChangeForm, UserChangeForm, UserCreationForm

from fanout_apps.console.models import Membership


class Memberships(TabularInline):  # type: ignore[misc]
    model = Membership
    extra = 1


class NewStaffForm(UserCreationForm):  # type: ignore[misc]
    def save(self, commit: bool = True) -> User:
        self.instance.is_staff = True
        return super().save(commit)  # type: ignore[no-any-return]


class StaffAdmin(stock.UserAdmin, ModelAdmin):  # type: ignore[misc, type-arg]
    form = UserChangeForm
    add_form = NewStaffForm
    change_password_form = AdminPasswordChangeForm
    inlines = [Memberships]
    list_display = ["username", "email", "is_active", "is_superuser", "last_login"]


class GroupAdmin(stock.GroupAdmin, ModelAdmin):  # type: ignore[misc]
    pass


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
