"""The commands that look after an installation and its data."""

import dataclasses
import sys
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Exit, Option, prompt

from fanout_platform import admin
from fanout_platform.cli.commands.accounts import TenantName
from fanout_platform.cli.output import count, show
from fanout_platform.cli.views import headline
from fanout_platform.contracts.admin import Deleted
from fanout_platform.errors import FanoutError


def doctor() -> None:
    """Check an installation, and say how to mend what is wrong. It exits 1 if a check fails."""
    from fanout_apps.upkeep.doctor import diagnose

    findings, health = diagnose()
    lines = [f"{each.state:8} {each.check.replace('_', ' '):14} {each.detail}" for each in findings]
    checks = [each._asdict() for each in findings]
    if health:
        lines += ["", f"The work: {headline(health.state)}"]
    show({"checks": checks, "health": health and health.wire()}, lines)
    if any(each.state == "failed" for each in findings):
        raise Exit(1)


def backup(file: Annotated[Path, Argument(help="A new file, which only you can read.")]) -> None:
    """Save the database to a file, while work goes on."""
    admin.backup(file)
    size = file.stat().st_size
    show({"file": str(file), "bytes": size}, f"Saved {file}, {count(size, 'byte')}.")


def restore(file: Annotated[Path, Argument(help="What `fanout backup` made.")]) -> None:
    """Fill an empty database from a backup."""
    admin.restore(file)
    said = f"Restored {file}. If you use the graph, run: fanout reindex --only graph"
    show({"file": str(file)}, said)


def prune(
    older_than: Annotated[str, Option(metavar="AGE", help="Since it ended, as 12h or 30d.")],
    tenant: Annotated[
        str | None, Option(metavar="ORG/WORKSPACE", help="By default, every tenant.")
    ] = None,
    forget_keys: Annotated[
        bool, Option("--forget-keys", help="Also what an idempotency key would keep for 24 hours.")
    ] = False,
    forget_cache: Annotated[
        bool, Option("--forget-cache", help="Also the cached outputs of that age.")
    ] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only count.")] = False,
) -> None:
    """Delete finished work past an age. A tree with anything unfinished stays whole."""
    done = admin.prune(
        older_than,
        tenant=tenant,
        forget_keys=forget_keys,
        forget_cache=forget_cache,
        dry_run=dry_run,
    )
    show(done.wire(), _describe_deletion(done, "Would delete" if dry_run else "Deleted"))


def delete_tenant(
    tenant: TenantName, yes: Annotated[bool, Option("--yes", help="Do not ask.")] = False
) -> None:
    """Delete a tenant and all of its data for good. Its unfinished work is cancelled."""
    if not yes:
        admin.list_keys(tenant)  # This refuses an unknown tenant before the question is asked.
        warning = f"This deletes all of {tenant}'s data for good"
        if not sys.stdin.isatty():
            raise FanoutError("not_confirmed", f"{warning}. To go ahead, add --yes.")
        if prompt(f"{warning}. To go ahead, type {tenant}", default="", err=True) != tenant:
            raise FanoutError("not_confirmed", "Nothing was deleted.")
    done = admin.delete_tenant(tenant)
    show(done.wire(), _describe_deletion(done, f"Deleted {tenant}, with"))


def _describe_deletion(done: Deleted, verb: str) -> list[str]:
    lines = [f"{verb} {count(done.runs, 'run')} in {count(done.fanouts, 'fan-out')}."]
    if done.kept_for_keys:
        lines.append(
            f"Kept {count(done.kept_for_keys, 'tree')} for 24 hours, as idempotency keys promise. "
            "To delete those too, add --forget-keys."
        )
    if done.graph_pending:
        lines.append("Neo4j has not been cleared yet. A running Fanout will, once it reaches it.")
    return lines


def reindex(
    only: Annotated[Literal["recall", "graph"] | None, Option(help="Rebuild just this.")] = None,
    fresh: Annotated[bool, Option(help="Embed again what this model already embedded.")] = False,
    wait: Annotated[bool, Option(help="Do the work here, or leave it to the indexer.")] = True,
) -> None:
    """Rebuild recall and the graph from PostgreSQL. Run it after changing the embedding model."""
    from fanout_apps.engine.indexer import start_rebuild

    wanted = [only] if only else ["graph", "recall"]
    rebuilt = admin.with_database(start_rebuild)(wanted, fresh=fresh)
    states = dict.fromkeys(wanted, "skipped") | dict.fromkeys(rebuilt, "queued")
    for name in rebuilt if wait else []:
        states[name] = "incomplete" if _catch_up(name) else "rebuilt"
    show(states, [f"{name}: {REINDEX_STATES[state]}" for name, state in states.items()])
    if "incomplete" in states.values() or not rebuilt:
        raise Exit(1)


REINDEX_STATES = {
    "rebuilt": "rebuilt.",
    "queued": "queued for the indexer.",
    "skipped": "skipped, since there is no Neo4j. See FANOUT_NEO4J_URL, or: fanout up --graph",
    "incomplete": "some runs keep failing, as logged above. The indexer will go on trying them.",
}


@admin.with_database
def _catch_up(name: str) -> int:
    from rich.console import Console

    from fanout_apps.engine.indexer import catch_up

    with Console(stderr=True).status(name) as status:
        return catch_up(name, lambda left: status.update(f"{name}: {count(left, 'run')} to go"))


def migrate() -> None:
    """Create or upgrade the tables."""
    applied = admin.migrate()
    said = f"Applied {count(len(applied), 'migration')}." if applied else "Already up to date."
    show({"applied": applied}, said)


def sweep() -> None:
    """Free expired leases, wake waiting runs and enforce deadlines, once."""
    from fanout_apps.fanouts.transitions.sweep import sweep

    show(dataclasses.asdict(admin.with_database(sweep)()))
