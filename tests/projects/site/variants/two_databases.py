"""Users on SQLite and Fanout elsewhere, with no admin, no django-q2 and no time zones."""

from mysite.settings import *  # noqa: F403
from mysite.settings import BASE_DIR, DATABASES, INSTALLED_APPS

LEFT_OUT = ("django.contrib.admin", "django.contrib.postgres", "django_q", "rest_framework")
INSTALLED_APPS = [each for each in INSTALLED_APPS if each not in LEFT_OUT]
DATABASES = {
    "default": {"ENGINE": "django.db.backends.sqlite3", "NAME": BASE_DIR / "site.sqlite3"},
    "work": DATABASES["default"] | {"OPTIONS": {"isolation_level": 3}},
}
FANOUT_DATABASE = "work"
ROOT_URLCONF = "variants.urls"
USE_TZ = False
del Q_CLUSTER  # noqa: F821
