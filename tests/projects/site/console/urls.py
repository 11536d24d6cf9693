from django.contrib.auth.decorators import login_required
from django.contrib.auth.views import LoginView
from django.urls import path
from django.views.generic import TemplateView

urlpatterns = [
    path("accounts/login/", LoginView.as_view(next_page="/home/")),
    path("home/", login_required(TemplateView.as_view(template_name="console/home.html"))),
]
