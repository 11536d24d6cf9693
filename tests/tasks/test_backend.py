import json
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PROJECT = Path(__file__).with_name("project")
PYTHONS = {"5.2": sys.executable, "6": ROOT / ".venv-django6/bin/python"}
RUN = "import django, unittest; django.setup(); unittest.main('checks')"


@pytest.mark.parametrize(("django", "use_tz"), [("5.2", False), ("6", True)])
def test_a_project_uses_djangos_tasks_api(django, use_tz, database, processes, tmp_path):
    given = {
        name: database.settings_dict[name] for name in ("NAME", "USER", "PASSWORD", "HOST", "PORT")
    }
    checks = processes.start(
        *(PYTHONS[django], "-c", RUN),
        DJANGO_SETTINGS_MODULE="settings",
        PYTHONPATH=f"{PROJECT}:{ROOT}",
        TEST_DATABASE=json.dumps(given | {"ENGINE": "django.db.backends.postgresql"}),
        TEST_NOTES=tmp_path / "notes",
        TEST_USE_TZ=use_tz,
    )
    assert checks.wait() == 0, checks.log.read_text()
    assert "Ran 12 tests" in checks.log.read_text()
