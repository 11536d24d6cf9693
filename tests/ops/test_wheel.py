"""The wheel is whole, and works from where it is unpacked, beside a user's own `apps`."""

import ast
import re
import subprocess
import sys
import sysconfig
import tomllib
import zipfile
from importlib.metadata import packages_distributions
from itertools import chain
from pathlib import Path

import httpx2
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.processes import free_port
from tests.support.waiting import eventually

ROOT = Path(__file__).parents[2]
PACKED = {"fanout_platform": ".", "apps/fanout_apps": "apps", "templates": "."}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "hatchling", "build", "--target=wheel", f"--directory={folder}"]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as archive:
        yield archive


def test_it_has_every_file_and_no_package_called_apps(wheel):
    expected = {
        ("fanout_platform/" if folder == "templates" else "") + str(path.relative_to(ROOT / base))
        for folder, base in PACKED.items()
        for path in (ROOT / folder).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    assert {".sql", ".html", ".css", ".js"} < {Path(name).suffix for name in expected}
    assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected


def test_it_serves_a_styled_console_without_the_checkout(wheel, processes, tmp_path, monkeypatch):
    wheel.extractall(tmp_path / "site")
    (tmp_path / "apps").mkdir()
    (tmp_path / "apps" / "__init__.py").write_text("raise SystemExit('the wrong apps')")
    monkeypatch.chdir(tmp_path)
    # -S leaves out the .pth file through which the checkout is installed.
    command = [sys.executable, "-S", "-m", "fanout_platform.cli", "serve"]
    path, port = f"{tmp_path / 'site'}:{sysconfig.get_path('purelib')}", free_port()
    server = processes.start(*command, f"--port={port}", PYTHONPATH=path)
    eventually(lambda: server.poll() or "Serving on" in server.log.read_text(), timeout=60)
    with httpx2.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as http:
        assert http.get("/readyz").is_success
        files = re.findall(r'"(/admin/static/[^"]+)"', http.get("/admin/login/").text)
        assert "/admin/static/console/console.css" in files
        assert {http.get(file).status_code for file in files} == {200}


def test_whatever_it_imports_is_a_declared_dependency(wheel):
    """Otherwise it would work only beside the tests' packages, or by another package's grace."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [each for name, each in project["optional-dependencies"].items() if name != "dev"]
    declared = {Requirement(each).name for each in chain(project["dependencies"], *extras)}
    declared |= {"psycopg-pool", "pydantic-core"}  # parts of psycopg[pool] and of pydantic
    imported = {
        (getattr(node, "module", None) or node.names[0].name).partition(".")[0]
        for file in wheel.namelist()
        if file.endswith(".py")
        for node in ast.walk(ast.parse(wheel.read(file)))
        if isinstance(node, ast.Import | ast.ImportFrom)
    }
    owners = packages_distributions()
    outside = imported - sys.stdlib_module_names - {"fanout_platform", "fanout_apps"}
    assert "django" in outside
    assert {n for n in outside if declared.isdisjoint(map(canonicalize_name, owners[n]))} == set()
