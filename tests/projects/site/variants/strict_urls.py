from django.contrib.admin import AdminSite
from django.urls import include, path


class TwoFactorSite(AdminSite):
    def has_permission(self, request):
        return super().has_permission(request) and "X-Verified" in request.headers


urlpatterns = [
    path("office/", TwoFactorSite("office").urls),
    path("ops/work/", include("fanout_platform.urls")),
]
