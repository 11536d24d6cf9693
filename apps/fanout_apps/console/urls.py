from django.apps import apps
from django.contrib import admin
from django.urls import path

admin.autodiscover()
# django-q2's forms would let a login schedule any Python function.
admin.site.unregister(
    [
        model
        for model in apps.get_models()
        if model._meta.app_label == "django_q" and admin.site.is_registered(model)
    ]
)

urlpatterns = [path("", admin.site.urls)]
