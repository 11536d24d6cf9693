import os
from pathlib import Path

import dj_database_url

from fanout_platform.settings import *  # noqa: F403
from fanout_platform.settings import DATABASES, INSTALLED_APPS

BASE_DIR = Path(__file__).resolve().parent.parent

INSTALLED_APPS = [*INSTALLED_APPS, "shop", "archive"]

# "default" is Fanout's. The shop shares it, so that an order and its fan-out commit together.
_archive = os.environ.get("ARCHIVE_DATABASE_URL", f"sqlite:///{BASE_DIR / 'archive.sqlite3'}")
DATABASES = {**DATABASES, "archive": dj_database_url.parse(_archive)}
DATABASE_ROUTERS = ["mysite.routers.ArchiveRouter"]
