"""Replies as people read them. An operation with no view of its own gets `describe`."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from fanout_platform.cli.metrics import figures
from fanout_platform.cli.output import remark, show, style
from fanout_platform.cli.text import cell, count, describe, table
from fanout_platform.client import Client
from fanout_platform.contracts.base import Operation, Reply, Request
from fanout_platform.contracts.fanouts import UNFINISHED
from fanout_platform.paging import every_page

Wire = dict[str, Any]
Lines = Iterator[str]


def show_reply(client: Client, operation: Operation[Any], request: Request, reply: Reply) -> None:
    kind = type(reply).__name__
    if kind == "Tree" and vars(reply)["next_cursor"] and not style.as_json:
        reply = client.run(every_page(operation, request))  # half a tree would mislead
    wire = reply.wire()
    page = {name: value for name, value in wire.items() if name != "nextCursor"}
    show(wire, VIEWS.get(kind, describe)(page))
    if wire.get("nextCursor") and not style.as_json:
        again = f"fanout aggregate {wire['fanoutId']}" if kind == "Aggregate" else "this command"
        remark(f"There is more. Run {again} with --cursor {wire['nextCursor']}")


def outcome(counts: Wire) -> str:
    """As in `partial: 97 of 100 succeeded, 3 failed`."""
    parts = [f"{counts['completedChildren']:,} of {counts['totalChildren']:,} succeeded"]
    parts += [f"{n:,} {s}" for s in ("failed", "cancelled") if (n := counts.get(f"{s}Children"))]
    if cost := counts.get("costUsd"):
        parts.append(f"${cell(float(cost))} spent")
    paused = ", paused" if counts.get("paused") else ""
    return f"{counts['status']}{paused}: {', '.join(parts)}"


def aggregate(reply: Wire) -> Lines:
    yield f"{reply['fanoutId']} {outcome(reply)}"
    if reply["status"] in UNFINISHED:
        yield f"To follow it: fanout wait {reply['fanoutId']}"
    yield from findings(reply)


def findings(reply: Wire) -> Lines:
    """An aggregate's children, conflicts and merged data."""
    if children := reply.get("children"):
        yield ""
        yield from describe([_child(child) for child in children])
    if conflicts := reply.get("conflicts"):
        yield ""
        yield "The outputs disagree on:"
        yield from table([("", each["key"] or "(all)", _values(each)) for each in conflicts])
    if reply.get("conflictsTruncated"):
        yield "  and on more keys"
    if reply.get("aggregatedDataTruncated"):
        yield "The merged outputs are too large to show."
    elif reply.get("aggregatedData") is not None:
        yield "Merged outputs:"
        yield from _pretty(reply["aggregatedData"])


def _child(child: Wire) -> Wire:
    shown = {"run": child["runId"], "status": child["status"], "label": child.get("label")}
    shown["summary"] = child["summary"] or child["errorReason"]
    return shown | {key: child.get(key) for key in ("output", "outputTruncated")}


def _values(conflict: Wire) -> str:
    shown = [f"{_literal(each['value'])} ({each['count']:,})" for each in conflict["values"]]
    rest = conflict["distinct"] - len(shown)
    return ", ".join(shown) + (f" and {count(rest, 'other value')}" if rest else "")


def status(reply: Wire) -> Lines:
    yield f"{reply['fanoutId']} {outcome(reply)}"
    shown = ("name", "parentMessageId", "createdAt", "endedAt")
    yield from describe({key: reply[key] for key in shown if reply[key]})


def fanouts(reply: Wire) -> Lines:
    rows = [
        {
            "fanout": f["fanoutId"],
            "createdAt": f["createdAt"],
            "status": outcome(f),
            "name": f["name"],
        }
        for f in reply["fanouts"]
    ]
    return describe(rows or "There are no fan-outs.")


def result(reply: Wire) -> Lines:
    payloads = {key: reply[key] for key in ("input", "output") if key in reply}
    yield from describe({k: v for k, v in reply.items() if k not in payloads and v is not None})
    for key, value in payloads.items():
        yield f"{key}:"
        yield from _pretty(value)


def record(reply: Wire) -> Lines:
    """One line of a stream."""
    if "output" not in reply:
        return describe(reply)
    answer = _literal(reply["output"]) if reply["status"] == "completed" else reply["errorReason"]
    return iter([f"{reply['runId']}  {reply['status']:9}  {answer or '-'}"])


def catalog(reply: Wire) -> Lines:
    rows = [
        {key: each[key] for key in ("name", "workers")}
        | {"description": each["description"].partition("\n")[0]}
        for each in reply["capabilities"]
    ]
    return describe(rows or "There are no capabilities. Start a worker with --capabilities FILE.")


def explanation(reply: Wire) -> Lines:
    if not reply["reasons"]:
        yield f"Nothing holds up {reply['fanoutId']}: its status is {reply['status']}."
        return
    yield f"{reply['fanoutId']} has not finished, because:"
    for reason in reply["reasons"]:
        yield f"- {reason['detail']} ({count(reason['runs'], 'run')})"
        yield f"  {reason['remedy']}"


def tree(reply: Wire) -> Lines:
    below = defaultdict(list)
    known = {node["fanoutId"] for node in reply["fanouts"]}
    for node in reply["fanouts"]:
        below[node["parentFanoutId"] if node["parentFanoutId"] in known else None].append(node)

    def draw(node: Wire, branch: str, indent: str) -> Lines:
        name = f" {node['name']}" if node["name"] else ""
        origin = f" (from {node['parentRunId']})" if node["parentRunId"] else ""
        yield f"{branch}{node['fanoutId']}{name} {outcome(node)}{origin}"
        nested = below[node["fanoutId"]]
        for child in nested:
            fork, stem = ("└── ", "    ") if child is nested[-1] else ("├── ", "│   ")
            yield from draw(child, indent + fork, indent + stem)

    for top in below[None]:
        yield from draw(top, "", "")


def events(reply: Wire) -> Lines:
    for event in reply["events"]:
        subject = event.get("runId") or event["fanoutId"]
        yield f"{cell(event['at'], 'at')}  {event['kind']}  {subject}"
        facts = {key: event.get(key) for key in ("attempts", "worker", "cause")}
        facts = {k: v for k, v in (facts | event.get("data", {})).items() if v is not None}
        lines = [*describe(facts), *(event.get("traceback") or "").splitlines()]
        yield from (f"    {line}" for line in lines)
    if not reply["events"]:
        yield "There are no events."


def execution(reply: Wire) -> Lines:
    key, cost = reply["executionId"], reply["costUsd"]
    yield f"{key} {reply['status']}" + (f": ${cell(float(cost))} spent" if cost else "")
    yield from table([("", s["name"], s["fanoutId"], s["status"]) for s in reply["stages"]])
    if reply["approvalId"]:
        yield f"To see what it proposes: fanout approvals list --within {key}"
    elif reply["status"] in UNFINISHED:
        yield f"To follow it: fanout wait {key}"
    if reply["errorReason"]:
        yield reply["errorReason"]
    if reply["output"] is not None:
        yield "output, in part:" if reply.get("outputTruncated") else "output:"
        yield from _pretty(reply["output"])


def approval(reply: Wire) -> Lines:
    """The proposal is shown whole, because it is what the reader is asked to answer for."""
    yield from describe({k: v for k, v in reply.items() if k != "proposal" and v is not None})
    yield "proposal:"
    yield from _pretty(reply["proposal"])
    if reply["status"] == "pending":
        yield f"To decide: fanout approve {reply['approvalId']}, or fanout reject"


def approvals(reply: Wire) -> Lines:
    for number, each in enumerate(reply["approvals"]):
        yield from [""] if number else []
        yield from approval(each)
    if not reply["approvals"]:
        yield "There are no such approvals."


def _literal(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _pretty(value: Any) -> Lines:
    return (f"  {line}" for line in json.dumps(value, ensure_ascii=False, indent=2).split("\n"))


VIEWS: dict[str, Callable[[Wire], Lines]] = {
    "Aggregate": aggregate,
    "Approval": approval,
    "ApprovalList": approvals,
    "Catalog": catalog,
    "Events": events,
    "Execution": execution,
    "ExecutionList": lambda reply: describe(reply["executions"] or "There are no executions."),
    "Explanation": explanation,
    "FanoutList": fanouts,
    "Metrics": figures,
    "Result": result,
    "Status": status,
    "Tree": tree,
}
