"""Backups, by PostgreSQL's own programs in the server's version."""

import os
import re
import shutil
import tempfile
from pathlib import Path

from django.conf import settings
from django.db import connection
from psycopg.conninfo import make_conninfo

from fanout_platform.database import connection_parameters, query
from fanout_platform.errors import Conflict, FanoutError
from fanout_platform.local import conda
from fanout_platform.local.programs import run

SIGNATURE = b"PGDMP"
OF_PSYCOPG = ("autocommit", "prepare_threshold")


def back_up(file: Path) -> None:
    """One snapshot, taken while work goes on. The file appears only once it is whole."""
    if file.exists():
        raise Conflict("file_exists", f"{file} exists already. Choose another name.")
    if not file.parent.is_dir():
        raise FanoutError("no_folder", f"There is no folder {file.parent}. Make it first.")
    query("SELECT FROM fanout_tenant LIMIT 1", None)  # the wrong database makes no backup
    with tempfile.NamedTemporaryFile(dir=file.parent, prefix=".backup-", delete=False) as draft:
        try:
            failure = "No backup was made: {cause}."
            _run("pg_dump", "backup_failed", failure, "--format=custom", f"--file={draft.name}")
            Path(draft.name).rename(file)
        finally:
            Path(draft.name).unlink(missing_ok=True)


def restore(file: Path) -> None:
    """All of it or nothing, and never over anything."""
    with file.open("rb") as backup:
        if backup.read(len(SIGNATURE)) != SIGNATURE:
            raise FanoutError("not_a_backup", f"{file} is not a file that `fanout backup` made.")
    if connection.introspection.table_names():
        raise Conflict(
            "database_not_empty",
            "This database has tables, and a restore replaces nothing. Point FANOUT_DATABASE_URL "
            "to a new, empty database, or FANOUT_HOME to a new folder.",
        )
    failure = "Nothing was restored: {cause}."
    portable = ("--no-owner", "--no-privileges", "--no-comments")
    _run("pg_restore", "restore_failed", failure, "--single-transaction", *portable, file.resolve())
    query("ANALYZE", None)


def _run(name: str, code: str, failure: str, *arguments: str | Path) -> None:
    parameters = {k: v for k, v in connection_parameters().items() if k not in OF_PSYCOPG}
    password = parameters.pop("password", None)  # anyone can read a command line
    environment = os.environ | ({"PGPASSWORD": password} if password else {})
    target = f"--dbname={make_conninfo(**parameters)}"
    run([_program(name), "--no-password", target, *arguments], code, failure, env=environment)


def _program(name: str) -> Path:
    if embedded := settings.FANOUT_EMBEDDED_DATABASE:
        return Path(embedded.program(name))
    major = int(query("SHOW server_version_num", None)[0][0]) // 10000
    if own := shutil.which(name):
        version = run([own, "--version"], "program_broken", f"{own} does not run: {{cause}}.")
        if re.search(rf"\) {major}\b", version):
            return Path(own)
    return conda.install("postgresql", f"postgresql {major}.*") / "bin" / name
