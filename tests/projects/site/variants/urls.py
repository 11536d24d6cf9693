from django.urls import include, path

urlpatterns = [
    path("", include("console.urls")),
    path("fanout/", include("fanout_platform.urls")),
]
