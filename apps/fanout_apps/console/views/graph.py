"""A picture of a tree: fan-outs, their runs, and the tools that those called.

It is drawn from PostgreSQL, so it needs no Neo4j and is never behind.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count

from django.contrib.postgres.aggregates import ArrayAgg
from django.db.models import F
from django.db.models.fields.json import KT
from django.db.models.lookups import IsNull
from django.http import HttpResponse
from django.urls import reverse

from fanout_apps.console.pages import Request, show
from fanout_apps.console.viewer import PAYLOADS
from fanout_apps.fanouts import ids
from fanout_apps.fanouts.catalog import title_of
from fanout_apps.fanouts.models import Event, Fanout, Run
from fanout_apps.fanouts.models.history import TOOL_CALLED
from fanout_apps.fanouts.queries.aggregate import keys_in_status

MOST_FANOUTS, RUNS_EACH, TOOLS_EACH = 25, 8, 8
TROUBLED_FIRST = (IsNull(F("ended_at"), False), "-failed", "id")
WIDTH, COLUMN, ROW = 190, 240, 50


@dataclass
class Node:
    title: str
    caption: str
    tone: str = ""
    url: str | None = None
    children: list["Node"] = field(default_factory=list)
    x: int = 0
    y: int = 0

    def place(self, x: int, rows: Iterator[int]) -> list["Node"]:
        """Each leaf takes the next row, and a parent sits level with the middle of its children."""
        below = [node for child in self.children for node in child.place(x + COLUMN, rows)]
        self.x = x
        self.y = (self.children[0].y + self.children[-1].y) // 2 if below else next(rows)
        return [self, *below]

    def edges(self) -> str:
        start, bend = self.x + WIDTH, self.x + (WIDTH + COLUMN) // 2
        return "".join(
            f"M{start} {self.y}C{bend} {self.y} {bend} {child.y} {child.x} {child.y}"
            for child in self.children
        )


def graph(request: Request, public_id: str) -> HttpResponse:
    top = request.viewer.fanout(public_id)
    wanted = list(top.subtree().order_by(*TROUBLED_FIRST)[: MOST_FANOUTS + 1])
    keys = {key for each in wanted[:MOST_FANOUTS] for key in (*each.ancestor_keys, each.id)}
    fanouts = list(top.subtree().filter(id__in=keys).order_by("id"))
    nodes = _tree(fanouts).place(1, count(ROW // 2, ROW))
    return show(
        request,
        "graph",
        f"Graph of {top.name or 'a fan-out'}",
        fanout=top,
        live=not top.ended_at,
        nodes=nodes,
        cut=len(wanted) > MOST_FANOUTS and MOST_FANOUTS,
        node_width=WIDTH,
        width=max(node.x for node in nodes) + WIDTH + 1,
        height=max(node.y for node in nodes) + ROW // 2,
    )


def _tree(fanouts: list[Fanout]) -> Node:
    nodes = {
        each.id: Node(
            each.name or each.callers_id[:12],
            f"fan-out, {each.shown_state}" if each.depth else "execution",
            each.shown_state if each.depth else "",
            _page_of(each.callers_id),
        )
        for each in fanouts
    }
    dispatched = defaultdict(list)
    for each in fanouts[1:]:
        dispatched[each.parent_run_id].append(nodes[each.id])
    calls = Event.all_tenants.filter(fanout__in=fanouts, kind=TOOL_CALLED, data__has_key="tool")
    names = ArrayAgg(KT("data__tool"), distinct=True)
    tools_of = dict(calls.values_list("run").annotate(tools=names))
    # Some runs of each fan-out are drawn, and so are those that dispatched another.
    first = [key for each in fanouts for key in _runs_to_draw(each)]
    runs = Run.all_tenants.filter(id__in=[*first, *filter(None, dispatched)])
    runs = runs.select_related("capability").defer(*PAYLOADS, "capability__input_schema")
    drawn: Counter[tuple[int, bool]] = Counter()
    for run in runs.order_by("id"):
        drawn[run.fanout_id, run.status == "failed"] += 1
        if run.fanout_id == fanouts[0].id and not fanouts[0].depth:  # a driver is not drawn
            nodes[run.fanout_id].children = dispatched[run.id]
            continue
        tools = [Node(name, "tool") for name in tools_of.get(run.id, [])[:TOOLS_EACH]]
        nodes[run.fanout_id].children.append(
            Node(
                run.label or f"#{run.index}",
                f"{title_of(run.capability.name)}, {run.status}",
                run.status,
                _page_of(run.public_id),
                [*dispatched[run.id], *tools],
            )
        )
    for each in fanouts:
        page = reverse("fanout_console:fanout", args=[each.public_id])
        failed = each.failed - drawn[each.id, True]
        others = each.total - each.failed - drawn[each.id, False]
        if each.depth and failed > 0:
            more = Node(
                f"{failed:,} more", "failed runs", "failed", f"{page}?status=failed#children"
            )
            nodes[each.id].children.append(more)
        if each.depth and others > 0:
            caption = "runs that have not failed" if each.failed else "runs"
            nodes[each.id].children.append(Node(f"{others:,} more", caption, "pending", page))
    return nodes[fanouts[0].id]


def _runs_to_draw(fanout: Fanout) -> list[int]:
    """Those that failed come first."""
    failed = keys_in_status(fanout, "failed", 0, RUNS_EACH) if fanout.failed else []
    first = ids.first_run_key(fanout.id)
    return list(dict.fromkeys([*failed, *range(first, first + RUNS_EACH)]))[:RUNS_EACH]


def _page_of(public_id: str) -> str:
    return reverse("fanout_console:go", args=[public_id])
