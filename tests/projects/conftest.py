"""A project made by `startproject`, with a team's code from site/ and the manual's two lines."""

import os
import re
import shutil
import subprocess
from pathlib import Path
from urllib.parse import unquote, urlsplit

import psycopg
import pytest

from tests.support.djangos import PYTHONS, ROOT, python_of
from tests.support.processes import Processes
from tests.support.waiting import eventually

SITE = Path(__file__).with_name("site")
EXAMPLE = ROOT / "examples/django_project"
collect_ignore = [SITE.name]


class Project:
    """Its role may create databases, but not pgvector, which an administrator added to its own."""

    def __init__(self, folder, django, postgres):
        self.folder, self.django, self.python = folder, django, python_of(django)
        self.server, self.database = postgres.url, folder.name
        self.administer(f"CREATE ROLE {self.database} LOGIN CREATEDB")
        self.administer(f"CREATE DATABASE {self.database} OWNER {self.database}")
        self.administer("CREATE EXTENSION vector", self.database)
        host, _, port = urlsplit(postgres.url).netloc.partition("@")[2].rpartition(":")
        dropped = ("DJANGO_SETTINGS_MODULE", "PYTHONDONTWRITEBYTECODE")
        self.environment = {k: v for k, v in os.environ.items() if k not in dropped} | {
            "PGHOST": unquote(host),
            "PGPORT": port,
            "PGUSER": self.database,
            "PGDATABASE": self.database,
            "FANOUT_HOME": str(folder / "home"),
        }
        self.processes = Processes(folder, self.environment)

    def administer(self, statement, database="fanout"):
        with psycopg.connect(self.server, dbname=database, autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else []

    def create(self):
        self.run("-m", "django", "startproject", "mysite", ".")
        shutil.copytree(SITE, self.folder, dirs_exist_ok=True)
        shutil.copytree(EXAMPLE / "shop", self.folder / "shop")
        self.append("settings", "from settings_of_the_team import *")
        self.append("urls", "from django.urls import include")
        self.append("urls", "urlpatterns += [path('', include('console.urls'))]")
        self.manage("makemigrations", "console")
        manual = (ROOT / "docs/django.md").read_text()
        for file, lines in re.findall(r"```python\n# (settings|urls)\.py\n(.*?)```", manual, re.S):
            self.append(file, lines)

    def append(self, module, lines):
        with (self.folder / f"mysite/{module}.py").open("a") as file:
            print(lines, file=file)

    def run(self, *words, code=0, folder=None, **variables):
        """What it printed, on both streams."""
        done = subprocess.run(
            [self.python, *words],
            cwd=folder or self.folder,
            env=self.environment | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=150,
        )
        assert done.returncode == code, done.stdout
        return done.stdout

    def manage(self, *words, **options):
        return self.run("manage.py", *words, **options)

    def shell(self, code, *words):
        return self.manage("shell", "-v0", "-c", code, *words)

    def start(self, *words, until):
        """A process of manage.py, once it has printed that text."""
        command = [self.python, "-u", self.folder / "manage.py", *words]
        process = self.processes.start(*command)

        def is_ready():
            assert process.poll() is None, process.log.read_text()
            return until in process.log.read_text()

        eventually(is_ready, timeout=120)
        return process

    def close(self):
        self.processes.close()
        owned = f"SELECT datname FROM pg_database WHERE datdba = '{self.database}'::regrole"
        for (name,) in self.administer(owned):
            self.administer(f"DROP DATABASE {name} WITH (FORCE)")
        self.administer(f"DROP ROLE {self.database}")


def made(django, postgres, tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("team"), django, postgres)
    try:
        project.create()
        yield project
    finally:
        project.close()


@pytest.fixture(scope="module", params=list(PYTHONS), ids="django{}".format)
def project(request, postgres, tmp_path_factory):
    yield from made(request.param, postgres, tmp_path_factory)
