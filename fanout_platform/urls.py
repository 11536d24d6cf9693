from django.contrib.auth.decorators import login_not_required
from django.urls import include, path
from django.views.generic import RedirectView

urlpatterns = [
    path("", include("fanout_apps.api.urls")),
    path("", login_not_required(RedirectView.as_view(pattern_name="fanout_console:index"))),
    path("admin/", include("fanout_apps.console.urls")),
]
