"""An MCP server that reads and edits the text files of one folder: python folder_server.py FOLDER

Hidden files such as .env and .git stay out of reach, as does anything that a link leads out to.
"""

import os
import sys
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

# It starts in the workload's folder, so "." would be that folder and not the one that was meant.
if not ((GIVEN := Path(sys.argv[1]).expanduser()).is_absolute() and GIVEN.is_dir()):
    sys.exit(f"error: REPO must be the whole path of a folder, not {sys.argv[1]!r}.")
ROOT = GIVEN.resolve()
SKIPPED = {"node_modules", "__pycache__"}
MOST_LINES, LONGEST_LINE, LARGEST_FILE = 300, 300, 1_000_000

server = MCPServer("folder", log_level="WARNING")
tool = server.tool(structured_output=False)


def is_reachable(file: Path) -> bool:
    real = file.resolve()
    return real.is_relative_to(ROOT) and not any(
        part.startswith(".") for part in real.relative_to(ROOT).parts
    )


def located(path: str) -> Path:
    if not is_reachable(ROOT / path):
        raise ToolError(f"{path} is hidden, or outside the folder.")
    return ROOT / path


def text_of(path: str) -> str:
    file = located(path)
    if not file.is_file() or file.stat().st_size > LARGEST_FILE:
        raise ToolError(f"{path} is not a file of at most {LARGEST_FILE:,} bytes.")
    try:
        return file.read_bytes().decode()
    except UnicodeDecodeError:
        raise ToolError(f"{path} is not UTF-8 text.") from None


def paths_in(folder: str) -> Iterator[str]:
    for parent, folders, files in os.walk(located(folder)):
        folders[:] = sorted(f for f in folders if f not in SKIPPED and not f.startswith("."))
        for file in sorted(Path(parent, name) for name in files):
            if is_reachable(file):
                yield file.relative_to(ROOT).as_posix()


def page(lines: Iterator[str]) -> str:
    shown = [line[:LONGEST_LINE] for line in islice(lines, MOST_LINES)]
    more = ["[There is more.]"] if next(lines, None) else []
    return "\n".join(shown + more) or "Nothing."


@tool
def list_files(folder: str = ".") -> str:
    """List the files in a folder and below it."""
    return page(paths_in(folder))


@tool
def read_file(path: str, first_line: int = 1) -> str:
    """Read up to 300 numbered lines of a file."""
    numbered = enumerate(text_of(path).splitlines(), 1)
    return page(f"{number}: {line}" for number, line in numbered if number >= first_line)


@tool
def search(text: str, folder: str = ".") -> str:
    """Find the lines that hold this text, in any case, as PATH:LINE: TEXT."""

    def matches() -> Iterator[str]:
        for path in paths_in(folder):
            try:
                lines = text_of(path).splitlines()
            except ToolError:
                continue
            for number, line in enumerate(lines, 1):
                if text.casefold() in line.casefold():
                    yield f"{path}:{number}: {line.strip()}"

    return page(matches())


@tool
def create_file(path: str, text: str) -> str:
    """Create a file that does not exist yet."""
    if (file := located(path)).exists():
        raise ToolError(f"{path} exists already.")
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(text.encode())
    return f"Created {path}."


@tool
def replace_text(path: str, old: str, new: str) -> str:
    """Replace text that occurs exactly once in a file."""
    text = text_of(path)
    if (times := text.count(old)) != 1:
        raise ToolError(f"That text occurs {times} times in {path}, not once.")
    located(path).write_bytes(text.replace(old, new).encode())
    return f"Changed {path}."


server.run()
