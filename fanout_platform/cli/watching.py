"""`fanout watch`: a line for each child that ends, and on a terminal a live view below them."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from fanout_platform.cli import waiting
from fanout_platform.cli.connecting import retry_for_longer
from fanout_platform.cli.output import Lines, remark, safe, show, style
from fanout_platform.cli.views import Wire, outcome, record
from fanout_platform.contracts.watching import WatchRequest

if TYPE_CHECKING:
    from fanout_platform import Client

SHOWN_ACTIVE = 10


def watch(client: "Client", request: WatchRequest) -> None:
    events = client.watch(request.fanout_id, since=request.since, records=request.records)
    event = next(events)
    retry_for_longer(client)
    on_terminal = sys.stdout.isatty() and not style.as_json
    try:
        with (
            (_drawing if on_terminal else _printing)() as report,
            _explaining_stalls(client, request.fanout_id) as moved,
        ):
            while event.event != "finished":
                report(event.wire())
                moved.set()
                event = next(events)
    except BaseException:
        remark(f"Detached. To go on from here: fanout watch {request.fanout_id} --since {event.id}")
        raise
    show(wire := event.wire(), f"{request.fanout_id} {outcome(wire['data'])}")
    waiting.exit_by(event.data.status)


def _line(child: Wire) -> str:
    if "output" in child:
        return next(record(child))
    stage = f"stage {child['stage']}" if child.get("stage") else None
    words = [child["runId"], f"{child['status']:9}", stage, child.get("label"), child["summary"]]
    return "  ".join(filter(None, words)).rstrip()


def _standing(progress: Wire) -> str:
    stage = f" (stage {progress['stage']})" if progress.get("stage") else ""
    return outcome(progress) + stage


def _questions(progress: Wire) -> list[str]:
    return [f"{each['runId']}  asks       {each['prompt']}" for each in progress["questions"]]


@contextmanager
def _printing() -> Iterator[Callable[[Wire], None]]:
    """Of a `progress` event, it prints only the lines that the one before did not have."""
    before: list[str] = []

    def lines(event: Wire) -> Lines:
        nonlocal before
        if event["event"] == "ended":
            yield _line(event["data"])
            return
        progress = event["data"]
        active = [each for each in progress["running"] if each["summary"]] + progress["waiting"]
        now = [_standing(progress), *map(_line, active), *_questions(progress)]
        yield from [line for line in now if line not in before]
        before = now

    yield lambda event: show(event, lines(event))


@contextmanager
def _drawing() -> Iterator[Callable[[Wire], None]]:
    """Drawing takes milliseconds, so lines gather and are printed with the next `progress`."""
    from rich.console import Group
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.text import Text

    ended: list[str] = []

    def print_ended() -> None:
        if ended:
            live.console.out("\n".join(ended), highlight=False)
            ended.clear()

    def report(event: Wire) -> None:
        data = event["data"]
        if event["event"] == "ended":
            ended.append(safe(_line(data)))
            if len(ended) >= 500:
                print_ended()
            return
        print_ended()
        done = sum(data[f"{each}Children"] for each in ("completed", "failed", "cancelled"))
        active = [*_questions(data), *map(_line, data["running"] + data["waiting"])]
        rows: list[Any] = [
            Text(safe(line), "dim", no_wrap=True, overflow="ellipsis")
            for line in active[:SHOWN_ACTIVE]
        ]
        bar = ProgressBar(max(data["totalChildren"], 1), done, width=40)
        live.update(Group(*rows, Text(safe(_standing(data))), bar), refresh=True)

    with Live(auto_refresh=False, transient=True) as live:
        try:
            yield report
        finally:
            print_ended()


@contextmanager
def _explaining_stalls(client: "Client", public_id: str) -> Iterator[threading.Event]:
    """Set the event whenever something happens. While nothing does, this looks for the cause."""
    moved, told = threading.Event(), set[str]()

    def explain() -> None:
        if not moved.is_set():
            waiting.say_what_needs_a_person(client, public_id, told)
        moved.clear()

    with waiting.repeating(explain, waiting.STALL_SECONDS):
        yield moved
