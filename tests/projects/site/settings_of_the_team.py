"""What the team has added to the settings that `startproject` wrote."""

import os

from mysite.settings import INSTALLED_APPS, MIDDLEWARE

INSTALLED_APPS += ["django_q", "rest_framework", "django.contrib.postgres", "console", "shop"]
MIDDLEWARE += ["django.contrib.auth.middleware.LoginRequiredMiddleware"]
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": os.environ["PGDATABASE"],
        "ATOMIC_REQUESTS": True,
        "CONN_MAX_AGE": 60,
    }
}
AUTH_USER_MODEL = "console.Person"
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
TIME_ZONE = "Asia/Kathmandu"
USE_THOUSAND_SEPARATOR = True
Q_CLUSTER = {"name": "team", "orm": "default", "workers": 1, "timeout": 50, "retry": 60}
REST_FRAMEWORK = {"DEFAULT_PERMISSION_CLASSES": ["rest_framework.permissions.IsAdminUser"]}
