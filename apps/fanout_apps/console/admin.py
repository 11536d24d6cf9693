"""Staff accounts: the only rows that the console edits with ordinary model forms."""

from django.contrib import admin
from django.contrib.auth import admin as stock
from django.contrib.auth.models import Group, User
from unfold.admin import ModelAdmin, TabularInline
from unfold.forms import AdminPasswordChangeForm, UserChangeForm, UserCreationForm

from fanout_apps.console.models import Membership

admin.site.unregister([User, Group])


class Memberships(TabularInline):  # type: ignore[misc]
    model = Membership
    extra = 1


class NewStaffForm(UserCreationForm):  # type: ignore[misc]
    def save(self, commit: bool = True) -> User:
        self.instance.is_staff = True
        return super().save(commit)  # type: ignore[no-any-return]


@admin.register(User)
class StaffAdmin(stock.UserAdmin, ModelAdmin):  # type: ignore[misc, type-arg]
    form = UserChangeForm
    add_form = NewStaffForm
    change_password_form = AdminPasswordChangeForm
    inlines = [Memberships]
    list_display = ["username", "email", "is_active", "is_superuser", "last_login"]


@admin.register(Group)
class GroupAdmin(stock.GroupAdmin, ModelAdmin):  # type: ignore[misc]
    pass
