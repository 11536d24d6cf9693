"""Backups, by PostgreSQL's own programs."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from django.conf import settings
from psycopg.conninfo import make_conninfo

from fanout_apps.upkeep import requirements
from fanout_apps.upkeep.requirements import Layout
from fanout_platform.db.connections import connection_parameters, current
from fanout_platform.db.statements import Statements, query
from fanout_platform.errors import Conflict, FanoutError, Unavailable
from fanout_platform.local import conda
from fanout_platform.local.programs import cause_in, run

Command = list[str | Path]

SQL = Statements(Path(__file__).with_suffix(".sql"))
SIGNATURE = b"PGDMP"
# By the minor version of an archive's format, the oldest supported PostgreSQL that reads it.
READERS = {14: 15, 15: 16, 16: 17}
NEWEST_POSTGRES = 18
PORTABLE = ("--no-owner", "--no-privileges", "--no-comments", "--no-tablespaces")
NOT_RESTORED = "Nothing was restored: {cause}."
OF_PSYCOPG = ("autocommit", "prepare_threshold")
# The script is handled as bytes, since it is in the encoding of the database that it came from.
TABLES_IN = re.compile(rb"^CREATE TABLE (.+)\.fanout_tenant \($", re.MULTILINE)
VECTOR_IN = re.compile(rb"^CREATE EXTENSION IF NOT EXISTS vector WITH SCHEMA (.+);$", re.MULTILINE)
OF_PGVECTOR = rb"(?:vector|halfvec|sparsevec)(?:_(?:l1|l2|ip|cosine)_ops)?\b"
END_OF_ROWS = b"\\.\n"


class Relocation:
    """Fits a backup's SQL to the database that it is restored to.

    A dump names the schema of every table and of pgvector's types, and pg_restore cannot change
    them. But providers put pgvector where they like, and their roles can neither move it nor make
    schemas.
    """

    def __init__(self, definitions: bytes, target: Layout) -> None:
        """`definitions` is the backup's script without its rows."""
        assert target.schema
        assert target.vector_schema
        self.schema, self.vector_schema = target.schema.encode(), target.vector_schema.encode()
        homes, [vector_schema] = TABLES_IN.findall(definitions), VECTOR_IN.findall(definitions)
        # A backup of several installations keeps each in its own schema.
        home = homes[0] if len(homes) == 1 else self.schema
        self.names = re.compile(
            rb'(?<![\w."])(?:(%s)(?=\.%s)|%s(?=\.)|(?<=SCHEMA )%s(?=;))'
            % (re.escape(vector_schema), OF_PGVECTOR, re.escape(home), re.escape(home))
        )
        # The endings of the statements that are left out.
        self.needless = (
            b"SET transaction_timeout = 0;\n",  # unknown before PostgreSQL 17
            *(f"CREATE SCHEMA {name};\n".encode() for name in target.schemas),
            *([] if target.has_lz4 else [b" SET COMPRESSION lz4;\n"]),
        )

    def apply(self, script: Iterable[bytes]) -> Iterator[bytes]:
        """Rows pass untouched, whatever names their text holds."""
        in_rows = False
        for line in script:
            if in_rows:
                in_rows = line != END_OF_ROWS
                yield line
                continue
            in_rows = line.startswith(b"COPY ") and line.endswith(b" FROM stdin;\n")
            moved = self.names.sub(
                lambda name: self.vector_schema if name[1] else self.schema, line
            )
            if not moved.endswith(self.needless):
                yield moved


def back_up(file: Path) -> None:
    """One snapshot, taken while work goes on. The file appears only once it is whole."""
    if file.exists():
        raise Conflict("file_exists", f"{file} exists already. Choose another name.")
    if not file.parent.is_dir():
        raise FanoutError("no_folder", f"There is no folder {file.parent}. Make it first.")
    target, environment = _connection_for_programs()
    pg_dump = _program("pg_dump", requirements.layout().version)
    scope = [f"--{option}" for option in SQL.column("backup_scope", str)]
    dump: Command = [pg_dump, *target, "--format=custom", *scope]
    with tempfile.NamedTemporaryFile(dir=file.parent, prefix=".backup-", delete=False) as draft:
        try:
            failure = "No backup was made: {cause}."
            run([*dump, f"--file={draft.name}"], "backup_failed", failure, env=environment)
            Path(draft.name).rename(file)
        finally:
            Path(draft.name).unlink(missing_ok=True)


def restore(file: Path) -> None:
    """Restore all of a backup or none of it, and only into an empty database."""
    pg_restore = _reader_of(file)
    as_script: Command = [pg_restore, "--file=-", *PORTABLE, file.resolve()]
    definitions = run([*as_script, "--schema-only"], "restore_failed", NOT_RESTORED).encode()
    if not (TABLES_IN.search(definitions) and VECTOR_IN.search(definitions)):
        raise _not_a_backup(file)
    if current().introspection.table_names():
        raise Conflict(
            "database_not_empty",
            "This database has tables, and a restore replaces nothing. Point FANOUT_DATABASE_URL "
            "to a new, empty database, or FANOUT_HOME to a new folder.",
        )
    requirements.prepare()
    relocation = Relocation(definitions, requirements.layout())
    _load([*as_script, "--single-transaction"], relocation, pg_restore.with_name("psql"))
    query("ANALYZE", None)


def _load(as_script: Command, relocation: Relocation, psql: Path) -> None:
    """The script ends with its own COMMIT, so one that breaks off leaves nothing behind."""
    target, environment = _connection_for_programs()
    executing: Command = [psql, *target, "--no-psqlrc", "--quiet", "--set=ON_ERROR_STOP=on"]
    with tempfile.TemporaryFile("w+", errors="replace") as errors:
        with (
            subprocess.Popen(as_script, stdout=subprocess.PIPE, stderr=errors) as reader,
            suppress(BrokenPipeError),  # psql has stopped, and has said why
            subprocess.Popen(
                executing,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=errors,
                env=environment,
            ) as writer,
        ):
            assert reader.stdout
            assert writer.stdin
            writer.stdin.writelines(relocation.apply(reader.stdout))
        if reader.returncode or writer.returncode:
            errors.seek(0)
            raise Unavailable("restore_failed", NOT_RESTORED.format(cause=cause_in(errors.read())))


def _reader_of(file: Path) -> Path:
    """The server's own pg_restore may be too old for a backup of the embedded database."""
    with file.open("rb") as backup:
        header = backup.read(len(SIGNATURE) + 2)
    if header[:-2] != SIGNATURE:
        raise _not_a_backup(file)
    return _program("pg_restore", READERS.get(header[-1], NEWEST_POSTGRES), or_later=True)


def _not_a_backup(file: Path) -> FanoutError:
    return FanoutError("not_a_backup", f"{file} is not a file that `fanout backup` made.")


def _connection_for_programs() -> tuple[list[str], dict[str, str]]:
    """The options and the environment with which PostgreSQL's programs reach this database."""
    parameters = {k: v for k, v in connection_parameters().items() if k not in OF_PSYCOPG}
    password = parameters.pop("password", None)  # anyone can read a command line
    environment = os.environ | ({"PGPASSWORD": password} if password else {})
    return ["--no-password", f"--dbname={make_conninfo(**parameters)}"], environment


def _program(name: str, major: int, *, or_later: bool = False) -> Path:
    if embedded := settings.FANOUT_EMBEDDED_DATABASE:
        return Path(embedded.program(name))
    if own := shutil.which(name):
        said = run([own, "--version"], "program_broken", f"{own} does not run: {{cause}}.")
        version = int(found[1]) if (found := re.search(r"\) (\d+)", said)) else 0
        if version == major or (or_later and version > major):
            return Path(own)
    return conda.install("postgresql", f"postgresql {major}.*") / "bin" / name
