"""What Fanout needs of a database. Managed ones often lack a part, so each refusal has the SQL."""

import re
from pathlib import Path
from typing import NamedTuple

import psycopg
from django import db
from django.apps import apps
from django.conf import settings

from fanout_platform.db.statements import Statements, query
from fanout_platform.errors import FanoutError

SQL = Statements(Path(__file__).with_suffix(".sql"))
OLDEST_POSTGRES = 15
OLDEST_PGVECTOR = "0.8"
ASK = "Have an administrator run:"
STANDALONE_PACKAGES = ("django.", "axes.", "django_q.")


class Layout(NamedTuple):
    """Where this connection's tables go, and where pgvector is. Names are quoted for SQL."""

    role: str
    database: str
    version: int
    search_path: str
    schema: str | None
    may_create: bool | None
    schemas: list[str]
    has_lz4: bool
    offered_vector: str | None
    installed_vector: str | None
    vector_schema: str | None
    sees_vector: bool


def layout() -> Layout:
    return SQL.rows("layout", Layout)[0]


def prepare() -> None:
    """Make sure that tables can be made, and create pgvector if it is not there."""
    found = layout()
    check_version(found.version)
    if found.schema is None:
        raise _unfit(
            f"The role {found.role} can use no schema of its search_path, {found.search_path}. "
            f"{ASK} CREATE SCHEMA NAME AUTHORIZATION {found.role}"
        )
    if not found.may_create:
        raise _unfit(
            f"The role {found.role} may not create tables. "
            f"{ASK} GRANT CREATE ON SCHEMA {found.schema} TO {found.role}"
        )
    if not found.installed_vector:
        _create_pgvector(found)
    check_pgvector()


def check_version(major: int) -> None:
    if major < OLDEST_POSTGRES:
        raise _unfit(f"PostgreSQL {major} is too old. Use {OLDEST_POSTGRES} or later.")


def check_pgvector() -> str:
    """Its version, if it is fit for use."""
    found = layout()
    if not _is_recent(found.installed_vector):
        raise _unfit(
            f"pgvector {found.installed_vector} is too old. With {OLDEST_PGVECTOR} or later on the "
            "server, have an administrator run: ALTER EXTENSION vector UPDATE"
        )
    if not found.sees_vector:
        raise _unfit(
            f"pgvector is in the schema {found.vector_schema}, which the role {found.role} does "
            f"not search. {ASK} GRANT USAGE ON SCHEMA {found.vector_schema} TO {found.role}; "
            f"ALTER ROLE {found.role} IN DATABASE {found.database} "
            f"SET search_path = {found.search_path}, {found.vector_schema}"
        )
    return str(found.installed_vector)


def keep_private() -> None:
    """Supabase can grant every new table to its public API, which would then serve the payloads,
    sessions and webhook secrets. The tables of a project's own apps are left as they are."""
    ours = ("fanout_apps.", *(STANDALONE_PACKAGES if settings.FANOUT_STANDALONE else ()))
    models = apps.get_models(include_auto_created=True)
    tables = [each._meta.db_table for each in models if each.__module__.startswith(ours)]
    tables += ["django_migrations"] if settings.FANOUT_STANDALONE else []
    for revoke in SQL.column("api_grants", str, tables=tables):
        query(revoke, None)


def _create_pgvector(found: Layout) -> None:
    if not _is_recent(found.offered_vector):
        has = f"pgvector {found.offered_vector}" if found.offered_vector else "no pgvector"
        raise _unfit(
            f"This server has {has}. Install {OLDEST_PGVECTOR} or later on it, or turn that on "
            "in your provider's settings."
        )
    try:
        query("CREATE EXTENSION IF NOT EXISTS vector", None)
    except db.DatabaseError as error:
        # Some providers refuse an extension that is not on their list as not supported.
        refusals = (psycopg.errors.InsufficientPrivilege, psycopg.errors.FeatureNotSupported)
        if not isinstance(error.__cause__, refusals):
            raise
        raise _unfit(
            f"The role {found.role} may not add pgvector to the database {found.database}: "
            f"{error.__cause__.diag.message_primary}. {ASK} CREATE EXTENSION vector"
        ) from None


def _is_recent(version: str | None) -> bool:
    return _numbers(version or "") >= _numbers(OLDEST_PGVECTOR)


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]


def _unfit(detail: str) -> FanoutError:
    return FanoutError("database_unfit", detail)
