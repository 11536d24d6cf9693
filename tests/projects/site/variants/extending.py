from fanout_platform.settings import *  # noqa: F403
from fanout_platform.settings import INSTALLED_APPS

INSTALLED_APPS = [*INSTALLED_APPS, "console", "shop"]
AUTH_USER_MODEL = "console.Person"
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
ROOT_URLCONF = "variants.urls"
