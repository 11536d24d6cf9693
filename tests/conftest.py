"""Each test process gets a PostgreSQL server of its own, which its tests may crash."""

import gc
import os
import shutil
import tempfile
from pathlib import Path

import pytest

pytest_plugins = ["tests.support.fixtures", "tests.support.stores"]

TESTS = Path(__file__).parent
# A test in these folders is marked as quick, unless it has a slow fixture or is among the longest.
QUICK_FOLDERS = [TESTS / name for name in ("core", "replays", "testing", "workloads")]
SLOW_FIXTURES = {"processes", "worker"}
# These take longest, so a parallel run starts them first.
LONGEST_FILES = [
    "test_chaos.py",
    "test_neighbours.py",
    "test_protocols.py",
    "test_docs.py",
    "test_upgrade.py",
    "test_state_machine.py",
]

# Tests crash servers and never the machine, so their files need not wait for a disk.
MEMORY = Path("/dev/shm")
if MEMORY.is_dir() and shutil.disk_usage(MEMORY).free > 6 * 2**30:
    tempfile.tempdir = os.environ["TMPDIR"] = str(MEMORY)

HOME = Path(tempfile.mkdtemp(prefix="fanout-tests-"))

for name in [name for name in os.environ if name.startswith("FANOUT_")]:
    del os.environ[name]
os.environ["FANOUT_HOME"] = str(HOME)
os.environ["DJANGO_SETTINGS_MODULE"] = "fanout_platform.settings"

import django  # noqa: E402 (the settings read the environment)

django.setup()


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    """pytest would keep the files of three runs, which may be in memory."""
    if not config.option.basetemp:
        config.option.basetemp = base = tempfile.mkdtemp(prefix="pytest-")
        config.add_cleanup(lambda: shutil.rmtree(base, ignore_errors=True))


def pytest_xdist_setupnodes():
    """Parallel test processes must not load the settings before they have a home of their own."""
    del os.environ["DJANGO_SETTINGS_MODULE"]


def is_in_quick_folder(path):
    return any(path.is_relative_to(folder) for folder in QUICK_FOLDERS)


def pytest_ignore_collect(collection_path, config):
    """Importing the other tests would take a quick run several seconds."""
    is_other = collection_path.parent == TESTS and not is_in_quick_folder(collection_path)
    return True if is_other and config.option.markexpr == "quick" else None


def pytest_itemcollected(item):
    is_slow = item.path.name in LONGEST_FILES or not SLOW_FIXTURES.isdisjoint(item.fixturenames)
    if is_in_quick_folder(item.path) and not is_slow:
        item.add_marker("quick")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """The longest files go first and the quick ones last, so that all processes end together."""
    from tests.support.stores import is_on_http

    files = {path: place for place, path in enumerate(dict.fromkeys(item.path for item in items))}
    items.sort(key=lambda item: (files[item.path], is_on_http(item)))  # so each store starts once
    places = {name: place for place, name in enumerate(LONGEST_FILES)}
    last = len(places)
    items.sort(key=lambda item: places.get(item.path.name, last + is_in_quick_folder(item.path)))


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What the tests import lives to the end, so the garbage collector need never look at it."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_unconfigure():
    shutil.rmtree(HOME, ignore_errors=True)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"CI runs every test: {report.longrepr}"
    return report
