"""Checking an installation. Each check says what it found, or raises with the remedy."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import psycopg
from django.conf import settings
from django.core import checks

from fanout_apps.fanouts.models import Worker
from fanout_apps.graph import store
from fanout_apps.telemetry.health import assess
from fanout_apps.tenants.models import Organization, Tenant
from fanout_apps.upkeep import requirements
from fanout_apps.upkeep.deleting import graph_is_behind
from fanout_platform.contracts.health import Health
from fanout_platform.db import capacity
from fanout_platform.db.connections import (
    borrowed_connection,
    check_migrated,
    connection_parameters,
    server_connections,
)
from fanout_platform.db.sessions import PooledConnection
from fanout_platform.db.statements import Statements, query
from fanout_platform.errors import FanoutError

SQL = Statements(Path(__file__).with_suffix(".sql"))
LONG_SECONDS = 600
LOOPBACK = {"localhost", "127.0.0.1", "[::1]"}
# Under which check each reason for the health verdict comes. The others come under "work".
CHECKS = {
    **dict.fromkeys(["no_worker", "worker_crashed", "worker_lost", "idle"], "workers"),
    **dict.fromkeys(["webhook_failing", "lagging"], "outbox_lag"),
}


class Finding(NamedTuple):
    check: str
    state: Literal["ok", "warning", "failed"]
    detail: str


class Server(NamedTuple):
    version: int
    is_standby: bool
    size: str
    oldest_transaction: int  # in seconds
    switched_off: list[str]


class Fault(Exception):
    """Work is at risk, or cannot go on."""


class Concern(Exception):
    """Work goes on, but someone should look."""


def diagnose() -> tuple[list[Finding], Health | None]:
    """There is no verdict on the work unless the database can be read."""
    findings = []
    for check in (*FOUNDATIONS, *OTHERS):
        findings.append(finding := _find(check))
        if check in FOUNDATIONS and finding.state == "failed":
            return findings, None
    with borrowed_connection():
        health = assess(Tenant.objects.all(), everything=True)
        return [*findings, *_from_verdict(health)], health


def _from_verdict(health: Health) -> Iterator[Finding]:
    """Each reason for the verdict is a finding, and so is each check that has none."""
    slots = Worker.live.values_list("slots", flat=True)
    for check, all_well in {
        "workers": f"{len(slots)} running, with {sum(slots):,} slots.",
        "work": "Nothing is stuck or refused, and few runs fail.",
        "outbox_lag": "Indexes and webhooks keep up.",
    }.items():
        reasons = [each for each in health.reasons if CHECKS.get(each.code, "work") == check]
        for each in reasons:
            detail = f"{each.tenant}: " * bool(each.tenant) + f"{each.detail} {each.remedy}"
            yield Finding(check, "failed" if each.severity == "failed" else "warning", detail)
        if not reasons:
            yield Finding(check, "ok", all_well)


def _find(check: Callable[[], str]) -> Finding:
    try:
        with borrowed_connection():
            return Finding(check.__name__, "ok", check())
    except Concern as concern:
        return Finding(check.__name__, "warning", str(concern))
    except (Fault, FanoutError) as fault:
        return Finding(check.__name__, "failed", getattr(fault, "detail", str(fault)))
    except psycopg.OperationalError as refusal:  # of a check's second connection
        return Finding(check.__name__, "failed", capacity.explained(refusal))


def _server() -> Server:
    return SQL.rows("server", Server)[0]


def database() -> str:
    server = _server()
    requirements.check_version(server.version)
    if server.is_standby:
        raise Fault("This is a standby. Point FANOUT_DATABASE_URL to the primary.")
    return f"PostgreSQL {server.version}, holding {server.size}."


def migrations() -> str:
    check_migrated()
    return "All applied."


def pgvector() -> str:
    return f"Version {requirements.check_pgvector()}."


def durability() -> str:
    if off := _server().switched_off:
        raise Fault(f"Turn on {' and '.join(off)} in PostgreSQL. Accepted work depends on it.")
    return "Commits reach the disk, and autovacuum is on."


def connections() -> str:
    if (found := server_connections()).are_few:
        raise Concern(f"{found} Workers open no more, so their runs may wait. {capacity.REMEDY}")
    if (seconds := _server().oldest_transaction) > LONG_SECONDS:
        raise Concern(f"A transaction has held back vacuum for {seconds} s. See pg_stat_activity.")
    return str(found)


def notifications() -> str:
    with PooledConnection.connect(**connection_parameters()) as listener:
        if listener.is_direct:
            listener.execute("LISTEN fanout_doctor")
            query("NOTIFY fanout_doctor", None)
        if not listener.is_direct or not list(listener.notifies(timeout=3, stop_after=1)):
            raise Concern("They are lost, as behind a pooler, so work starts up to 1 s later.")
    return "They arrive."


def graph() -> str:
    if store.url():
        store.run("RETURN 1")
        return "Neo4j answers."
    if graph_is_behind():
        raise Concern("Deleted work is still in a Neo4j that is not set. See FANOUT_NEO4J_URL.")
    return "Not in use."


def retention() -> str:
    unlimited = Organization.objects.filter(retention=None).count()
    return f"{unlimited} of {Organization.objects.count()} organizations keep their work for ever."


def web() -> str:
    """Django's own checks, with those for deployment once it is served beyond this machine."""
    if not settings.FANOUT_STANDALONE:
        return "Left to your project. See: manage.py check --deploy"
    public = bool(set(settings.ALLOWED_HOSTS) - LOOPBACK)
    if public and not settings.SESSION_COOKIE_SECURE:
        raise Concern("Keys and logins travel in clear. Serve it behind TLS, with FANOUT_HTTPS=1.")
    for found in checks.run_checks(include_deployment_checks=public):
        if found.is_serious(checks.WARNING) and not found.is_silenced():
            raise Concern(f"{found.id}: {found.msg}")
    return "Django's deployment checks pass." if public else "For this machine only."


FOUNDATIONS = (database, migrations)
OTHERS = (pgvector, durability, connections, notifications, graph, retention, web)
