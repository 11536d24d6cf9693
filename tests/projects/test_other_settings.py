"""The same project with another database, with SQLite, and with settings that extend Fanout's."""

import pytest

from tests.projects.conftest import EXAMPLE, made

ON_TWO = "--settings=variants.two_databases"
DISPATCH = """
from fanout_platform import Client, admin
from shop.models import Line, Order

admin.create_tenant("default/default")
line = Line.objects.create(order=Order.objects.create(), product="tea")
print(Client.local().map("shop.pack", [line.id], wait_seconds=60).children[0].summary)
"""
MIGRATE = """
from django.core.management import call_command
from fanout_platform import admin

call_command("migrate", verbosity=0)
print(admin.migrate())
"""


@pytest.fixture(scope="module")
def project(postgres, tmp_path_factory):
    yield from made("5.2", postgres, tmp_path_factory)


def test_fanout_in_another_database_than_the_users(project):
    project.manage("test", "--noinput", "with_fanout", "--exclude-tag=admin", ON_TWO)
    applied = project.shell(MIGRATE, ON_TWO)
    assert ("fanout_fanouts.0001_initial" in applied, "shop." in applied) == (True, False)
    worker = project.start("fanout", "worker", "--processes=1", ON_TWO, until="is ready")
    assert project.shell(DISPATCH, ON_TWO) == "Packed tea\n"
    assert len(worker.log.read_text().splitlines()) == 1


def test_sqlite_fails_the_checks_but_not_the_projects_tests(project):
    said = project.manage("check", "--settings=variants.sqlite", code=1)
    assert "Fanout needs PostgreSQL, and the database 'default' is SQLite" in said
    project.manage("test", "console", "--settings=variants.sqlite")


def test_migrate_says_who_must_add_pgvector(project):
    project.administer(f"CREATE DATABASE bare OWNER {project.database}")
    said = project.manage("migrate", code=1, PGDATABASE="bare")
    assert said.endswith("Have an administrator run: CREATE EXTENSION vector\n")
    assert not project.administer("SELECT FROM pg_tables WHERE tablename ~ '^fanout'", "bare")


def test_settings_that_extend_fanouts_with_their_own_users_and_login(project):
    url = f"postgresql:///{project.database}"
    tests = ["console.tests.Logins", "shop", "with_fanout.tests.WithCommits.test_rest"]
    project.manage(
        "test", "--noinput", *tests, "--settings=variants.extending", FANOUT_DATABASE_URL=url
    )


def test_the_example_passes_the_checks(project):
    """Its app is part of every project here."""
    assert "no issues" in project.manage("check", folder=EXAMPLE)
