from pathlib import Path

import pytest

from tests.support.fixtures import CAPABILITIES


@pytest.fixture
def start_worker(processes):
    return lambda **options: processes.worker(
        CAPABILITIES, Path(__file__).with_name("steps.py"), **options
    )


@pytest.fixture
def worker(start_worker):
    return start_worker()
