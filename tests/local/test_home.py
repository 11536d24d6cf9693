import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier

import pytest

from fanout_platform.cli import installation
from fanout_platform.errors import Unavailable
from fanout_platform.local.home import home, remembered, secret


def test_home_is_absolute_and_asking_for_it_creates_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FANOUT_HOME", "my data")
    assert home() == tmp_path / "my data"
    assert not home().exists()


def test_home_is_under_the_users_own_by_default(monkeypatch):
    monkeypatch.delenv("FANOUT_HOME", raising=False)
    monkeypatch.delenv("XDG_DATA_HOME", raising=False)
    assert home().is_relative_to(Path.home())


def test_a_secret_is_stable_and_private(tmp_path):
    directory = tmp_path / "new"
    assert secret("a", directory) == secret("a", directory) != secret("b", directory)
    assert {path.name: path.stat().st_mode & 0o777 for path in directory.iterdir()} == {
        "a": 0o600,
        "b": 0o600,
    }


def test_the_loser_of_a_race_gets_the_winners_value(tmp_path):
    both_found_nothing = Barrier(2)

    def slowly():
        both_found_nothing.wait()
        winner.result()
        return "second"

    def quickly():
        both_found_nothing.wait()
        return "first"

    with ThreadPoolExecutor(2) as pool:
        winner = pool.submit(remembered, tmp_path / "value", quickly)
        assert pool.submit(remembered, tmp_path / "value", slowly).result() == "first"


def test_a_home_that_is_a_file_is_refused(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(Unavailable, match="File exists"):
        secret("a", tmp_path / "file")


def test_the_database_url_creates_nothing_and_imports_nothing_heavy(tmp_path):
    script = """
import sys
from fanout_platform.local.postgres import EmbeddedPostgres
EmbeddedPostgres(sys.argv[1]).url
print({"django", "rattler", "psycopg", "filelock", "asyncio"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True) == "set()\n"
    assert list(tmp_path.iterdir()) == []


def test_a_saved_password_is_on_disk_with_its_name(tmp_path, monkeypatch):
    monkeypatch.setenv("FANOUT_HOME", str(tmp_path))
    flushed = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: flushed.append(os.fstat(descriptor).st_ino))
    for password in ("old", "new"):
        installation.save("password", password)
    [file] = tmp_path.iterdir()
    assert (file.read_text(), file.stat().st_mode & 0o777) == ("new\n", 0o600)
    assert flushed[-2:] == [file.stat().st_ino, tmp_path.stat().st_ino]
