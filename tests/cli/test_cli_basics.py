import os
import subprocess
from datetime import UTC, datetime, timedelta

import pytest

from fanout_platform import FanoutError, admin
from fanout_platform.cli.registry import WRITTEN, Commands
from fanout_platform.cli.views import findings
from fanout_platform.contracts import OPERATIONS
from tests.support.processes import FANOUT, free_port

NAMES = [*WRITTEN, *(operation.command for operation in OPERATIONS)]


def test_help_lists_every_command_and_loads_nothing_heavy(fanout):
    done = fanout("--help", PYTHONPROFILEIMPORTTIME="1")
    assert [name for name in NAMES if f"\n  {name} " not in done.stdout] == []
    imported = {line.split("|")[-1].strip().split(".")[0] for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"django", "httpx2", "rich", "psycopg", "yaml", "mcp"}


@pytest.mark.parametrize("name", NAMES)
def test_every_command_has_json_and_an_option_for_each_field(name):
    command = Commands()
    for word in name.split():
        command = command.get_command(None, word)
    parameters = {each.name for each in command.params}
    assert "as_json" in parameters
    for operation in OPERATIONS:
        if operation.command == name:
            assert parameters >= {*operation.request.model_fields, "tenant", "settings"}


@pytest.mark.parametrize(
    ("words", "environment", "said"),
    [
        (["agregate"], {}, "Did you mean aggregate"),
        (["keys", "creat"], {}, "Did you mean create"),
        (["status"], {}, "fanout status --help"),
        (["list", "--limit", "many"], {}, "--limit"),
        (["list", "--limit", "0"], {}, "greater than or equal to 1"),
        (["dispatch", "[{"], {}, "not valid JSON"),
        (["dispatch", "missing.json"], {}, "missing.json cannot be read"),
        (["dispatch", '{"tasks": [], "nam": 1}'], {}, "nam: unknown field"),
        (["list"], {"FANOUT_URL": "nowhere"}, "FANOUT_URL"),
        (["sweep"], {"FANOUT_LEASE_SECONDS": "soon"}, "FANOUT_LEASE_SECONDS"),
        (["sweep"], {"FANOUT_DATABASE_URL": "mysql://me:hunter2@/x"}, "FANOUT_DATABASE_URL"),
        (["sweep", "--settings", "absent"], {}, "absent cannot be loaded"),
        (["workloads", "check", "."], {}, "workload.yaml"),
        (["worker", "--workloads", "."], {}, "workload.yaml"),
    ],
)
def test_a_mistake_gets_one_line(fanout, words, environment, said):
    line = fanout.refuses(*words, **environment)
    assert said in line
    assert "hunter2" not in line


def test_a_server_or_database_that_is_away_gets_one_line(fanout):
    url = f"http://127.0.0.1:{free_port()}"
    assert url in fanout.refuses("list", FANOUT_URL=url, FANOUT_API_KEY="key")
    away = f"postgresql://me@127.0.0.1:{free_port()}/x"
    line = fanout.refuses("list", "--tenant", "a/b", "--json", FANOUT_DATABASE_URL=away)
    assert '"code":"database_unavailable"' in line


def test_a_closed_pipe_ends_it_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([FANOUT, "--help"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_tenants_keys_and_limits(fanout, database):
    from fanout_apps.tenants.callers import authenticate

    fanout("tenants", "create", "acme/test")
    assert "acme/test" in fanout("tenants", "list").stdout
    made = fanout("keys", "create", "acme/test", "--role", "reader", "--expires", "2d")
    [secret] = made.stdout.splitlines()
    assert authenticate(secret).role == "reader"
    [key] = fanout.json("keys", "list")["keys"]
    left = datetime.fromisoformat(key["expiresAt"]) - datetime.now(UTC)
    assert timedelta(days=1.9) < left < timedelta(days=2)
    assert secret not in str(key)
    fanout("keys", "delete", key["keyId"])
    with pytest.raises(FanoutError, match="revoked"):
        authenticate(secret)
    limits = fanout.json("limits", "acme", "--width", "1000", "--capabilities", "docs.*")
    assert (limits["descendants"], limits["capabilities"]) == (2500, ["docs.*"])


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"role": "owner"}, "invalid_role"),
        ({"expires": datetime(2020, 1, 1)}, "invalid_expiry"),
        ({"name": "a\0b"}, "invalid_name"),
        ({"tenant": "no/such"}, "unknown_tenant"),
    ],
)
def test_admin_refuses_a_bad_key(tenant, options, code):
    with pytest.raises(FanoutError) as refusal:
        admin.create_key(**{"tenant": tenant.name, "role": "reader"} | options)
    assert refusal.value.code == code
    assert admin.list_keys() == []


def test_settings_in_the_current_folder_are_used(fanout, database, tmp_path):
    (tmp_path / "ours.py").write_text(
        "from fanout_platform.settings import *\nopen('loaded', 'w').close()\n"
    )
    assert fanout.json("migrate", "--settings", "ours") == {"applied": []}
    assert (tmp_path / "loaded").exists()


def test_a_workload_is_checked(fanout, tmp_path):
    (tmp_path / "specialists").mkdir()
    (tmp_path / "specialists/namer.tmpl").write_text("---\noutput_schema: ../s.json\n---\nName it.")
    (tmp_path / "s.json").write_text('{"type": "object"}')
    (tmp_path / "workload.yaml").write_text("name: naming\nspecialists: [namer]\n")
    report = fanout.json("workloads", "check", ".")
    assert (report["shape"], report["analysts"]) == ("bounded", ["namer"])


def test_conflicts_that_were_left_out_are_never_a_line_with_no_heading():
    conflict = {"key": "/kind", "distinct": 2, "values": [{"value": "a", "count": 1}]}
    cut = {"conflictsTruncated": True}
    assert list(findings(cut | {"conflicts": [conflict]}))[-1] == "  and on more keys"
    assert list(findings(cut | {"conflicts": []})) == [
        "Any conflicts between outputs are left out."
    ]
