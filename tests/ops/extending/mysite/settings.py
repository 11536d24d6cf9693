import os
import sys
from pathlib import Path

from fanout_platform.environment import postgres
from fanout_platform.settings import *  # noqa: F403
from fanout_platform.settings import DATABASES, INSTALLED_APPS

BASE_DIR = Path(__file__).resolve().parent.parent
sys.path.append(str(BASE_DIR.parents[2] / "examples/django_project"))  # for its shop

INSTALLED_APPS = [*INSTALLED_APPS, "shop", "archive"]

# "default" is Fanout's. The shop shares it, so that an order and its fan-out commit together.
_url = os.environ.get("ARCHIVE_DATABASE_URL")
_file = {"ENGINE": "django.db.backends.sqlite3", "NAME": BASE_DIR / "archive.sqlite3"}
DATABASES = {**DATABASES, "archive": postgres(_url) if _url else _file}
DATABASE_ROUTERS = ["mysite.routers.ArchiveRouter"]
