"""Which commands there are, and finding one by its name.

Each operation gets a command by itself. To add any other, write a Typer-style function in
`commands` and name it below. Its docstring is its help, it gets `--json` and `--settings`, and it
prints with `output.show`. Every command imports those modules, so slow imports (Django, the apps,
httpx, Rich) go inside the function.
"""

from collections.abc import Callable
from difflib import get_close_matches
from typing import Any

from typer.core import TyperGroup

from fanout_platform.cli.commands import accounts, mapping, processes, upkeep, work, workloads
from fanout_platform.cli.options import build
from fanout_platform.contracts import OPERATIONS

Section = dict[str, Callable[..., None]]

START: Section = {
    "demo": processes.demo,
    "up": processes.up,
    "down": processes.down,
    "mcp": processes.mcp,
}
WORK: Section = {
    "map": mapping.map_file,
    "wait": work.wait,
    "logs": work.logs,
    "approve": work.approve,
    "reject": work.reject,
}
PARTS: Section = {
    "migrate": upkeep.migrate,
    "serve": processes.serve,
    "worker": processes.worker,
    "indexer": processes.indexer,
    "sweep": upkeep.sweep,
}
ADMINISTER: Section = {
    "tenants create": accounts.create_tenant,
    "tenants list": accounts.list_tenants,
    "tenants delete": upkeep.delete_tenant,
    "keys create": accounts.create_key,
    "keys list": accounts.list_keys,
    "keys delete": accounts.delete_key,
    "webhooks create": accounts.create_webhook,
    "webhooks list": accounts.list_webhooks,
    "webhooks delete": accounts.delete_webhook,
    "holds list": accounts.list_holds,
    "holds lift": accounts.lift_hold,
    "limits": accounts.limits,
    "workloads check": workloads.check,
    "doctor": upkeep.doctor,
    "backup": upkeep.backup,
    "restore": upkeep.restore,
    "prune": upkeep.prune,
    "reindex": upkeep.reindex,
}

WRITTEN = START | WORK | PARTS | ADMINISTER
# Django is set up for these. `worker` and `keys create` do it themselves, after their own checks.
NEED_DJANGO = {*PARTS, *ADMINISTER} - {"worker", "keys create", "workloads check"}
GENERATED = {operation.command: operation for operation in OPERATIONS}
HELP_SECTIONS = {
    "Start here": [*START],
    "Dispatch and follow work": [*(WORK | GENERATED)],
    "Run the parts one by one": [*PARTS],
    "Administer": [*ADMINISTER],
}
ALIASES = {"approvals approve": "approve", "approvals reject": "reject"}
ABOUT = "Durable fan-out and fan-in for AI agents. To see it work, run: fanout demo"


def _purpose(name: str) -> str:
    text = WRITTEN[name].__doc__ if name in WRITTEN else GENERATED[name].description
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
        shared, rest = _leading_options(args)
        if rest[:1] == ["help"]:
            rest = [*rest[1:], "--help"]
        return super().parse_args(ctx, [rest[0], *shared, *rest[1:]] if rest else ["--help"])

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        name = ALIASES.get(self.prefix + cmd_name, self.prefix + cmd_name)
        if name in WRITTEN:
            return build(name, WRITTEN[name], needs_django=name in NEED_DJANGO)
        if operation := GENERATED.get(name):
            from fanout_platform.cli.commands.operations import command_for

            return build(name, command_for(operation))
        words = self.list_commands(ctx)
        if cmd_name in words:
            return Commands(f"{name} ")
        if near := get_close_matches(cmd_name, words):
            ctx.fail(f"There is no command {name!r}. Did you mean {' or '.join(near)}?")
        return None

    def list_commands(self, ctx: Any) -> list[str]:
        names = [name for section in HELP_SECTIONS.values() for name in self._own(section)]
        return list(dict.fromkeys(name.split()[0] for name in names))

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        sections = HELP_SECTIONS
        if self.prefix:
            sections = {"Commands": [name for section in sections.values() for name in section]}
        for title, section in sections.items():
            if rows := [(name, _purpose(self.prefix + name)) for name in self._own(section)]:
                with formatter.section(title):
                    formatter.write_dl(rows)

    def _own(self, names: list[str]) -> list[str]:
        return [name.removeprefix(self.prefix) for name in names if name.startswith(self.prefix)]
