"""The commands that keep recall and the graph."""

from typing import Annotated, Any, Literal

from typer import Exit, Option

from fanout_platform.cli import apps
from fanout_platform.cli.output import show
from fanout_platform.cli.text import count


def indexer() -> None:
    """Feed recall and the graph, at low priority. Any number can run at once."""
    apps.admin().list_tenants()  # fails at once if the database is away or has no tables
    apps.load("engine.indexer").run()


def reindex(
    only: Annotated[Literal["recall", "graph"] | None, Option(help="Rebuild just this.")] = None,
    fresh: Annotated[bool, Option(help="Embed again what this model already embedded.")] = False,
    wait: Annotated[bool, Option(help="Do the work here, or leave it to the indexer.")] = True,
) -> None:
    """Rebuild recall and the graph from PostgreSQL. Run it after changing the embedding model."""
    engine, with_database = apps.load("engine.indexer"), apps.admin().with_database
    wanted = [only] if only else ["graph", "recall"]
    rebuilt = with_database(engine.start_rebuild)(wanted, fresh=fresh)
    states = dict.fromkeys(wanted, "skipped") | dict.fromkeys(rebuilt, "queued")
    for name in rebuilt if wait else []:
        states[name] = (
            "incomplete" if _catch_up(with_database(engine.catch_up), name) else "rebuilt"
        )
    show(states, [f"{name}: {SAID[state]}" for name, state in states.items()])
    if "incomplete" in states.values() or not rebuilt:
        raise Exit(1)


SAID = {
    "rebuilt": "rebuilt.",
    "queued": "queued for the indexer.",
    "skipped": "skipped, since there is no Neo4j. See FANOUT_NEO4J_URL, or: fanout up --graph",
    "incomplete": "some runs keep failing, as logged above. The indexer will go on trying them.",
}


def _catch_up(catch_up: Any, name: str) -> Any:
    from rich.console import Console

    with Console(stderr=True).status(name) as status:
        return catch_up(name, lambda left: status.update(f"{name}: {count(left, 'run')} to go"))
