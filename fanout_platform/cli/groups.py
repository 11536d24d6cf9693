"""Finding commands by name, and loading only the one that is asked for."""

from collections.abc import Callable
from difflib import get_close_matches
from importlib import import_module
from typing import Any

from typer.core import TyperGroup

from fanout_platform.cli.building import build
from fanout_platform.cli.commands import SECTIONS, WORK

WRITTEN = {name: path for section in SECTIONS.values() for name, path in section.items()}
ALSO_KNOWN_AS = {"approvals approve": "approve", "approvals reject": "reject"}
ABOUT = "Durable fan-out and fan-in for AI agents. To see it work, run: fanout demo"


def _sections() -> dict[str, list[str]]:
    sections = {title: list(section) for title, section in SECTIONS.items()}
    sections[WORK] += [name for name in _generated() if name not in WRITTEN]
    return sections


def _generated() -> dict[str, Any]:
    from fanout_platform.contracts import OPERATIONS

    return {operation.command: operation for operation in OPERATIONS}


def _function(name: str) -> Callable[..., None]:
    module, _, function = WRITTEN[name].rpartition(".")
    return getattr(import_module(f"{__package__}.{module}"), function)  # type: ignore[no-any-return]


def _purpose(name: str) -> str:
    text = _function(name).__doc__ if name in WRITTEN else _generated()[name].description
    return " ".join((text or "").split()).partition(". ")[0].removesuffix(".")


def _leading_options(words: list[str]) -> tuple[list[str], list[str]]:
    """The options that commands share may also come before the command's name."""
    end = 0
    while end < len(words) and words[end].partition("=")[0] in ("--json", "--tenant", "--settings"):
        end += 2 if words[end] in ("--tenant", "--settings") else 1
    return words[:end], words[end:]


class Commands(TyperGroup):
    """The commands whose names begin with `prefix`: all of them, or those of `fanout keys`."""

    def __init__(self, prefix: str = "") -> None:
        super().__init__(
            name=prefix.strip(),
            help=None if prefix else ABOUT,
            rich_markup_mode=None,  # Rich would double the time that --help takes
            context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
        )
        self.prefix = prefix

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if args == ["--version"]:
            from importlib.metadata import version

            print(f"fanout {version('fanout-platform')}")
            ctx.exit()
        shared, rest = _leading_options(args)
        if rest[:1] == ["help"]:
            rest = [*rest[1:], "--help"]
        return super().parse_args(ctx, [rest[0], *shared, *rest[1:]] if rest else ["--help"])

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        name = ALSO_KNOWN_AS.get(self.prefix + cmd_name, self.prefix + cmd_name)
        if name in WRITTEN:
            return build(name, _function(name))
        if operation := _generated().get(name):
            from fanout_platform.cli.operations import command_for

            return build(name, command_for(operation))
        words = self.list_commands(ctx)
        if cmd_name in words:
            return Commands(f"{name} ")
        if near := get_close_matches(cmd_name, words):
            ctx.fail(f"There is no command {name!r}. Did you mean {' or '.join(near)}?")
        return None

    def list_commands(self, ctx: Any) -> list[str]:
        names = [name for section in _sections().values() for name in self._own(section)]
        return list(dict.fromkeys(name.split()[0] for name in names))

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        sections = _sections()
        if self.prefix:
            sections = {"Commands": [name for section in sections.values() for name in section]}
        for title, section in sections.items():
            if rows := [(name, _purpose(self.prefix + name)) for name in self._own(section)]:
                with formatter.section(title):
                    formatter.write_dl(rows)

    def _own(self, names: list[str]) -> list[str]:
        return [name.removeprefix(self.prefix) for name in names if name.startswith(self.prefix)]
