import pytest

from tests.engine.journal import Journal


@pytest.fixture
def journal(tmp_path):
    return Journal(tmp_path / "journal")


@pytest.fixture
def job(journal):
    return lambda **fields: {"journal": str(journal.path), **fields}


@pytest.fixture
def calls(journal):
    return lambda: journal.noted("call")
