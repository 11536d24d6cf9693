"""Django settings, from FANOUT_* environment variables. A project's settings may extend them."""

import os

from fanout_platform import DJANGO_APPS
from fanout_platform.console_settings import *  # noqa: F403
from fanout_platform.db.configuration import for_fanout
from fanout_platform.defaults import *  # noqa: F403
from fanout_platform.defaults import TEMPLATE_FOLDERS
from fanout_platform.environment import postgres
from fanout_platform.local.home import home, secret
from fanout_platform.local.postgres import EmbeddedPostgres
from fanout_platform.observability import logs

FANOUT_STANDALONE = True

_url = os.environ.get("FANOUT_DATABASE_URL")
FANOUT_EMBEDDED_DATABASE = None if _url else EmbeddedPostgres(home())

_database = postgres(FANOUT_EMBEDDED_DATABASE.url if FANOUT_EMBEDDED_DATABASE else str(_url))
DATABASES = {"default": for_fanout(_database)}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

SECRET_KEY = os.environ.get("FANOUT_SECRET_KEY") or secret("secret-key")
DEBUG = False
ALLOWED_HOSTS = os.environ.get("FANOUT_ALLOWED_HOSTS", "localhost,127.0.0.1,[::1]").split(",")
USE_TZ = True
TIME_ZONE = "UTC"
USE_I18N = False
ROOT_URLCONF = "fanout_platform.urls"

INSTALLED_APPS = [
    "fanout_apps.console.apps.ThemeConfig",
    "fanout_apps.console.apps.AdminConfig",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "axes",
    "django_q",
    *DJANGO_APPS,
]

FANOUT_CONSOLE_MIDDLEWARE = (
    "django.middleware.security.SecurityMiddleware",
    "fanout_apps.api.middleware.StaticFilesExceptApi",
    "fanout_apps.console.middleware.SecureCookies",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "fanout_apps.api.middleware.CommonExceptApi",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "axes.middleware.AxesMiddleware",
)
MIDDLEWARE = list(FANOUT_CONSOLE_MIDDLEWARE)

TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [folder / "standalone" for folder in TEMPLATE_FOLDERS],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]

# django-q2 only hosts the claim loops: one endless task per process, and no broker traffic.
Q_CLUSTER = {
    "name": "fanout",
    "orm": "default",
    "timeout": 1,
    "retry": 2,
    "recycle": 1,
    "daemonize_workers": False,
    "log_level": "WARNING",
}

LOGGING = logs.configuration()
