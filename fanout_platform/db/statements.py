"""Running the named statements of .sql files."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import psycopg._queries
from psycopg.rows import namedtuple_row

from fanout_platform.db.backlog import Backlog
from fanout_platform.db.configuration import OWN
from fanout_platform.db.connections import current, in_transaction

Row = TypeVar("Row", bound=NamedTuple)
Value = TypeVar("Value")

# psycopg parses a longer statement anew on every call, which adds a tenth to a settle. Its own
# limit of 4,096 characters has no public setting.
psycopg._queries.MAX_CACHED_STATEMENT_LENGTH = 16_384

# A run's key is its fan-out's key followed by its index, so one range is a fan-out in task order.
INDEX_BITS = 20
# A job has more runs than that, so it takes a block of keys and is known by the first. From the
# number SPREAD_FROM of the sequence on, blocks of plain keys and blocks for jobs alternate. Keys
# thus still rise with time, and those in a job's block are the ones with both bits of JOB_MARK.
JOB_KEYS, SPREAD_FROM = 2**11, 2**41
JOB_MARK = 2 * SPREAD_FROM | JOB_KEYS
_FIRST = f"(({{0}}) << {INDEX_BITS})"
_WIDTH = f"CASE WHEN ({{0}}) & {JOB_MARK} = {JOB_MARK} THEN {JOB_KEYS} ELSE 1 END"
_LAST = f"((({{0}} + {_WIDTH}) << {INDEX_BITS}) - 1)"
_BLOCK = f"(({{0}}) >> {INDEX_BITS})"
MACROS = {
    "NEW_KEY": f"({{0}} + CASE WHEN {{0}} < {SPREAD_FROM} THEN 0 ELSE {{0}} & (-{JOB_KEYS}) END)",
    "FIRST_RUN_OF": _FIRST,
    "LAST_RUN_OF": _LAST,
    "RUNS_OF": f"{_FIRST} AND {_LAST}",  # goes after BETWEEN
    "ITS_FANOUT": f"({_BLOCK} & -{_WIDTH.format(_BLOCK)})",
}
MACRO = re.compile(rf"\b({'|'.join(MACROS)})\(((?:%\(\w+\)|[^()])+)\)")
NOTIFY = """
SELECT count(pg_notify(split_part(notice, ':', 1), split_part(notice, ':', 2)))
FROM string_to_table(%s, ',') notice
"""


class NoRow(NamedTuple):
    """For a statement whose caller needs nothing back."""


@dataclass(slots=True)
class Query(Generic[Row]):
    """A statement with its parameters and the type of its rows, ready to run on any connection."""

    name: str
    text: str
    row: type[Row]
    parameters: dict[str, Any]

    def run(self) -> list[Row]:
        """Run it on this thread's Django connection."""
        return self.typed(_query_and_notify(self.text, self.parameters))

    def typed(self, rows: list[Any]) -> list[Row]:
        """The row type's fields must be the first columns, which keeps the two from drifting."""
        fields = self.row._fields
        if rows and rows[0]._fields[: len(fields)] != fields:
            raise TypeError(f"{self.name} gives {rows[0]._fields}, and not {fields}")
        return [self.row._make(row[: len(fields)]) for row in rows]


class Statements:
    """The `-- name: x` blocks of a .sql file, or of all those below a folder.

    A line `-- include: y` inserts block y, and `MACROS` convert between keys.
    """

    def __init__(self, place: Path) -> None:
        files = sorted(place.rglob("*.sql")) if place.is_dir() else [place]
        source = "\n".join(file.read_text() for file in files)
        source = MACRO.sub(lambda call: MACROS[call[1]].format(call[2]), source)
        _, *parts = re.split(r"^-- name: (\w+)$", source, flags=re.MULTILINE)
        self._blocks = dict(zip(parts[::2], parts[1::2], strict=True))
        # psycopg only caches its parse of short statements, so comments and indents go.
        self._statements = {
            name: " ".join(re.sub("--.*", "", self._expand(name)).split()) for name in self._blocks
        }

    def __getitem__(self, name: str) -> str:
        return self._statements[name]

    def query(self, name: str, row: type[Row], /, **parameters: Any) -> Query[Row]:
        return Query(name, self[name], row, parameters)

    def rows(self, name: str, row: type[Row], /, **parameters: Any) -> list[Row]:
        return self.query(name, row, **parameters).run()

    def column(self, name: str, kind: type[Value], /, **parameters: Any) -> list[Value]:
        """The values of a statement that gives one column."""
        return [value for (value,) in query(self[name], parameters)]

    def run(self, name: str, /, **parameters: Any) -> None:
        _query_and_notify(self[name], parameters)

    def _expand(self, name: str) -> str:
        return re.sub(r"-- include: (\w+)", lambda m: self._expand(m[1]), self._blocks[name])


def _query_and_notify(statement: str, parameters: Any) -> list[Any]:
    rows = query(statement, parameters)
    if notices := notices_in(rows):
        if in_transaction():  # they must not be heard before its commit
            query(NOTIFY, notices)
        else:  # they queue behind another commit's, which the caller need not wait for
            late_notices.add(*notices)
    return rows


late_notices = Backlog[str]("notices", lambda notices: query(NOTIFY, [",".join(notices)]))


def notices_in(rows: list[Any]) -> list[str]:
    """The arguments of NOTIFY, if a statement gave a `notices` column of CHANNEL:PAYLOAD.

    These are the ones that it could not send with its own commit.
    """
    notices = getattr(rows[0], "notices", None) if rows else None
    return [",".join(notices)] if notices else []


def query(statement: str, parameters: Any) -> list[Any]:
    """The rows of one statement, as named tuples."""
    wrapper = current()
    wrapper.ensure_connection()
    with wrapper.wrap_database_errors, _cursor(wrapper, statement) as cursor:
        cursor.execute(statement, parameters, binary=True)
        return cursor.fetchall() if cursor.rownumber is not None else []


def _cursor(wrapper: Any, statement: str) -> Any:
    """A project's own connection would bind the parameters on the client."""
    if OWN in wrapper.settings_dict:
        return wrapper.connection.cursor_for(statement)
    return psycopg.Cursor(wrapper.connection, row_factory=namedtuple_row)
