"""Each test process gets a PostgreSQL server of its own, which its tests may crash."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

pytest_plugins = ["tests.support.fixtures"]

HOME = Path(tempfile.mkdtemp(prefix="fanout-tests-"))

for name in [name for name in os.environ if name.startswith("FANOUT_")]:
    del os.environ[name]
os.environ["FANOUT_HOME"] = str(HOME)
os.environ["DJANGO_SETTINGS_MODULE"] = "fanout_platform.settings"

import django  # noqa: E402 (the settings read the environment)

django.setup()


def pytest_xdist_setupnodes():
    """Parallel test processes must not load the settings before they have a home of their own."""
    del os.environ["DJANGO_SETTINGS_MODULE"]


def pytest_unconfigure():
    shutil.rmtree(HOME, ignore_errors=True)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"CI runs every test: {report.longrepr}"
    return report
