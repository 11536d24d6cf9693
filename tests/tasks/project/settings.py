"""An ordinary project on Django's stock backend, whose database is that of the tests."""

import json
import os

from fanout_platform import DJANGO_APPS

SECRET_KEY = "tests"
INSTALLED_APPS = ["django.contrib.contenttypes", "django.contrib.auth", *DJANGO_APPS]
DATABASES = {"default": json.loads(os.environ["TEST_DATABASE"])}
USE_TZ = os.environ["TEST_USE_TZ"] == "True"
TIME_ZONE = "Asia/Tokyo"
TASKS = {
    "default": {
        "BACKEND": "fanout_platform.tasks.Backend",
        "QUEUES": ["default", "serial", "patient", "elsewhere"],
        "OPTIONS": {"PER_QUEUE": {"serial": {"CONCURRENCY": 1}, "patient": {"RETRIES": 1}}},
    },
    "open": {"BACKEND": "fanout_platform.tasks.Backend", "QUEUES": []},
}
