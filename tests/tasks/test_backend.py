import json
from pathlib import Path

import pytest
from django_tasks import task

from fanout_apps.fanouts.queries.wording import worded
from fanout_platform.tasks import Backend
from tests.console.conftest import visit  # noqa: F401 (a fixture)
from tests.support.djangos import ROOT, python_of
from tests.test_docs import DOCS, blocks

PROJECT = Path(__file__).with_name("project")
RUN = "import django, unittest; django.setup(); unittest.main('checks')"


@pytest.mark.parametrize(("django", "use_tz"), [("5.2", False), ("6", True)])
def test_a_project_uses_djangos_tasks_api(django, use_tz, database, processes, tmp_path):
    given = {
        name: database.settings_dict[name] for name in ("NAME", "USER", "PASSWORD", "HOST", "PORT")
    }
    checks = processes.start(
        *(python_of(django), "-c", RUN),
        DJANGO_SETTINGS_MODULE="settings",
        PYTHONPATH=f"{PROJECT}:{ROOT}",
        TEST_DATABASE=json.dumps(given | {"ENGINE": "django.db.backends.postgresql"}),
        TEST_NOTES=tmp_path / "notes",
        TEST_USE_TZ=use_tz,
    )
    assert checks.wait() == 0, checks.log.read_text()
    assert "Ran 13 tests" in checks.log.read_text()


@task
def water_the_plants():
    pass


def test_the_documented_settings_work_and_the_console_names_the_task(visit):  # noqa: F811
    exec(
        [each for each in blocks(DOCS / "django-tasks.md", ["python"]) if "TASKS" in each][-1],
        names := {},
    )
    result = Backend("default", names["TASKS"]["default"]).enqueue(water_the_plants, [], {})
    root = visit("root", superuser=True)
    for page in ("/admin/fanouts/", f"/admin/fanouts/{result.id}/"):
        assert water_the_plants.module_path in root.get(page).text


@pytest.mark.parametrize(
    ("code", "option"), [("capability_limit", "CONCURRENCY"), ("rate_limited", "RATE")]
)
def test_the_remedy_for_a_queues_limit_names_the_setting(code, option):
    queue = Backend("default", {})._queues["default"].capability_name
    _, remedy = worded(code, queue, key="tasks/default/default", concurrency=1, seconds=1)
    assert f"{option} in the setting TASKS" in remedy
