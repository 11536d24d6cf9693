"""Replies as people read them. An operation with no view of its own gets `describe`."""

import json
import os
import shlex
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from pydantic.alias_generators import to_camel

from fanout_platform.cli.connecting import FIRST_TENANT
from fanout_platform.cli.output import Lines, cell, count, describe, remark, show, style, table
from fanout_platform.client import Client
from fanout_platform.contracts.base import Operation, Reply, Request
from fanout_platform.contracts.fanouts import UNFINISHED
from fanout_platform.contracts.health import HEADLINES, HealthState
from fanout_platform.contracts.paging import every_page
from fanout_platform.contracts.scheduling import Scheduling, describe_changes

Wire = dict[str, Any]


def literal(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def pretty(value: Any) -> Lines:
    return (f"  {line}" for line in json.dumps(value, ensure_ascii=False, indent=2).split("\n"))


def outcome(counts: Wire) -> str:
    """As in `partial: 97 of 100 succeeded, 3 failed`."""
    parts = [f"{counts['completedChildren']:,} of {counts['totalChildren']:,} succeeded"]
    parts += [f"{n:,} {s}" for s in ("failed", "cancelled") if (n := counts.get(f"{s}Children"))]
    if below := counts.get("failedBelow"):
        parts.append(f"{below:,} failed further down")
    if cost := counts.get("costUsd"):
        parts.append(f"${cell(float(cost))} spent")
    parts += savings(counts)
    paused = ", paused" if counts.get("paused") else ""
    return f"{counts['status']}{paused}: {', '.join(parts)}"


def savings(reply: Wire) -> list[str]:
    hits, saved = reply.get("cachedChildren"), reply.get("savedUsd")
    parts = [f"{hits:,} from the cache"] if hits else []
    return [*parts, f"${cell(float(saved))} saved"] if saved else parts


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
    # An empty key means that whole outputs differ, as plain texts do. That is not worth showing.
    if conflicts := [each for each in reply.get("conflicts", []) if each["key"]]:
        yield ""
        yield "The outputs disagree on:"
        yield from table([("", each["key"], _values(each)) for each in conflicts])
    if reply.get("conflictsTruncated"):
        yield "  and on more keys" if conflicts else "Any conflicts between outputs are left out."
    if reply.get("aggregatedDataTruncated"):
        yield "The merged outputs are too large to show."
    elif reply.get("aggregatedData") is not None:
        yield "Merged outputs:"
        yield from pretty(reply["aggregatedData"])


def _child(child: Wire) -> Wire:
    shown = {"run": child["runId"], "status": child["status"], "label": child.get("label")}
    shown["summary"] = child["summary"] or child["errorReason"]
    return shown | {key: child.get(key) for key in ("cached", "output", "outputTruncated")}


def _values(conflict: Wire) -> str:
    shown = [f"{literal(each['value'])} ({each['count']:,})" for each in conflict["values"]]
    rest = conflict["distinct"] - len(shown)
    return ", ".join(shown) + (f" and {count(rest, 'other value')}" if rest else "")


def status(reply: Wire) -> Lines:
    yield f"{reply['fanoutId']} {outcome(reply)}"
    shown = ("name", "parentMessageId", "createdAt", "endedAt")
    yield from describe({key: reply[key] for key in shown if reply[key]} | _scheduling(reply))


def _scheduling(reply: Wire) -> Wire:
    shown = {key: reply[key] for key in map(to_camel, Scheduling.model_fields) if key in reply}
    if counts := shown.get("stopAfter"):
        shown["stopAfter"] = ", ".join(f"{name} {n:,}" for name, n in counts.items())
    return shown


def retried(reply: Wire, *, deep: bool) -> str:
    if reply["retried"]:
        return f"Retried {count(reply['retried'], 'run')}."
    if deep:
        return "Nothing was retried."
    return "Nothing was retried. To reach failures below runs that succeeded, add --deep."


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
        yield from pretty(value)


def record(reply: Wire) -> Lines:
    """One line of a stream."""
    if "output" not in reply:
        return describe(reply)
    answer = literal(reply["output"]) if reply["status"] == "completed" else reply["errorReason"]
    return iter([f"{reply['runId']}  {reply['status']:9}  {answer or '-'}"])


def execution(reply: Wire) -> Lines:
    key, cost = reply["executionId"], reply["costUsd"]
    facts = ([f"${cell(float(cost))} spent"] if cost else []) + savings(reply)
    yield f"{key} {reply['status']}" + (f": {', '.join(facts)}" if facts else "")
    if shown := _scheduling(reply):
        yield from describe(shown)
    yield from table([("", s["name"], s["fanoutId"], s["status"]) for s in reply["stages"]])
    if reply["approvalId"]:
        yield f"To see what it proposes: fanout approvals list --within {key}"
    elif reply["status"] in UNFINISHED:
        yield f"To follow it: fanout wait {key}"
    if reply["errorReason"]:
        yield reply["errorReason"]
    elif below := reply.get("failedBelow"):
        yield f"{count(below, 'run')} failed in it. To see why: fanout explain {key}"
    if reply["output"] is not None:
        yield "output, in part:" if reply.get("outputTruncated") else "output:"
        yield from pretty(reply["output"])


def approval(reply: Wire) -> Lines:
    """The proposal is shown whole, because the reader must know what they approve."""
    yield from describe({k: v for k, v in reply.items() if k != "proposal" and v is not None})
    yield "proposal:"
    yield from pretty(reply["proposal"])
    if reply["status"] == "pending":
        for verb in ("approve", "reject"):
            yield f"To {verb}: fanout {verb} {reply['approvalId']}{_as_approver()}"


def _as_approver() -> str:
    """The key that `fanout up` saves may not approve, so point its owner to --tenant instead."""
    if style.tenant or not os.environ.get("FANOUT_API_KEY"):
        return f" --tenant {style.tenant or FIRST_TENANT}"
    return "  # with an approver's key"


def approvals(reply: Wire) -> Lines:
    for number, each in enumerate(reply["approvals"]):
        yield from [""] if number else []
        yield from approval(each)
    if not reply["approvals"]:
        yield "There are no such approvals."


def catalog(reply: Wire) -> Lines:
    rows = [
        {key: each[key] for key in ("name", "workers")}
        | {"input": _shape_of(each["inputSchema"])}
        | {"output": _shape_of(each.get("outputSchema", {}))}
        | {"description": each["description"].partition("\n")[0]}
        for each in reply["capabilities"]
    ]
    remedy = 'Put @capability("NAME") on a function, and run: fanout up --capabilities FILE'
    return describe(rows or f"There are no capabilities. {remedy}")


def _shape_of(schema: Wire) -> str:
    """As in `{title, words?}`, where ? marks what is optional."""
    if not (fields := schema.get("properties")):
        return cell(schema.get("type", "any"))
    required = schema.get("required", ())
    return "{" + ", ".join(name if name in required else f"{name}?" for name in fields) + "}"


def explanation(reply: Wire) -> Lines:
    if not reply["reasons"]:
        yield f"Nothing holds up {reply['fanoutId']}: its status is {reply['status']}."
        return
    if reply["status"] in UNFINISHED:
        yield f"{reply['fanoutId']} has not finished, because:"
    else:
        lead = " These runs have not succeeded:" if reply["reasons"][0]["runs"] else ""
        yield f"{reply['fanoutId']} ended as {reply['status']}.{lead}"
    yield from _reasons(reply["reasons"])
    if failures := reply.get("failures"):
        yield "These runs have not succeeded so far, and can be retried once it has ended:"
        yield from _reasons(failures)
    for question in reply.get("questions", ()):
        yield ""
        yield from _question(question)
    if more := reply.get("moreQuestions"):
        yield f"And {count(more, 'more question')}."


def _reasons(reasons: list[Wire]) -> Lines:
    for reason in reasons:
        runs = f" ({count(reason['runs'], 'run')})" if reason["runs"] else ""
        yield f"- {reason['detail']}{runs}"
        if place := reason.get("place"):
            yield f"  At {place}"
        yield f"  {reason['remedy']}"


def _question(question: Wire) -> Lines:
    yield f"{question['runId']} asks: {question['prompt']}"
    if question["answerSchema"]:
        yield f"  The answer's schema: {literal(question['answerSchema'])}"
    arguments = shlex.join([question["runId"], question["name"]])
    yield f"  Answer it: fanout signal {arguments} VALUE --question-id {question['questionId']}"


def tree(reply: Wire) -> Lines:
    below = defaultdict(list)
    known = {node["fanoutId"] for node in reply["fanouts"]}
    for node in reply["fanouts"]:
        below[node["parentFanoutId"] if node["parentFanoutId"] in known else None].append(node)

    def draw(node: Wire, branch: str, indent: str) -> Lines:
        name = f" {node['name']}" if node["name"] else ""
        origin = f" (from {node['parentRunId']})" if node["parentRunId"] else ""
        shown = outcome(node) if node["depth"] else f"{node['status']}, an execution"
        shown += ", replaced by a retry" * node.get("replaced", False)
        yield f"{branch}{node['fanoutId']}{name} {shown}{origin}"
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
        if changes := facts.get("changes"):
            facts["changes"] = describe_changes(changes)
        lines = [*describe(facts), *(event.get("traceback") or "").splitlines()]
        yield from (f"    {line}" for line in lines)
    if not reply["events"]:
        yield "There are no events."


VERDICTS = {True: "ok", False: "NOT OK", None: ""}
SPANS = {86400: "day", 3600: "hour", 60: "minute", 1: "second"}


def verdict(health: Wire) -> Lines:
    yield headline(health["state"])
    for reason in health["reasons"]:
        yield f"- {reason['detail']}" + (f" ({', '.join(reason['ids'])})" if reason["ids"] else "")
        yield f"  {reason['remedy']}"


def headline(state: HealthState) -> str:
    return f"{state.capitalize()}. {HEADLINES[state]}"


def figures(reply: Wire) -> Lines:
    seconds = reply["windowSeconds"]
    span = next(count(seconds // size, name) for size, name in SPANS.items() if not seconds % size)
    yield from verdict(reply["health"])
    yield ""
    header = (f"OVER THE LAST {span.upper()}", "VALUE", "HEALTHY", "")
    yield from table([header, *map(_row, reply["figures"])])
    yield ""
    if not any(figure.get("advice") for figure in reply["figures"]):
        yield "No figure is outside its healthy value."
    for figure in reply["figures"]:
        if advice := figure.get("advice"):
            yield f"{figure['title']}: {_value(figure)}. {advice}"


def _row(figure: Wire) -> tuple[str, ...]:
    labels = "".join(f" ({name} {value})" for name, value in figure.get("labels", {}).items())
    verdict = VERDICTS[figure.get("healthy")]
    return figure["title"] + labels, _value(figure), figure.get("target", ""), verdict


def _value(figure: Wire) -> str:
    if (value := figure["value"]) is None:
        return "-"
    number = f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return {
        "bytes": f"{value:,.0f} B",
        "tokens": f"{value:,.0f}",
        "seconds": f"{number} s",
        "ratio": f"{value:.1%}",
        "usd": f"${value:,.4f}",
        "per_second": f"{number} runs/s",
    }.get(figure["unit"], number)


def firing(reply: Wire | None) -> str:
    if reply is None:
        return "-"
    if reply["outcome"] != "started":
        return f"{reply['outcome']}: {reply['detail']} [{reply['code']}]"
    work = reply.get("fanoutId") or reply["executionId"]
    return f"{work} {reply.get('status', 'has been pruned')}"


def _times(schedule: Wire) -> Wire:
    last = schedule["last"]
    return {
        "nextAt": schedule["nextAt"] or "paused",
        "lastAt": last and last["at"],
        "outcome": last and firing(last),
    }


def schedule(reply: Wire) -> Lines:
    yield f"{reply['name']}: {reply['meaning']}, {reply['timezone']} time"
    shown = {key: reply[key] for key in ("cron", "overlap", "savedBy", "savedAt")} | _times(reply)
    yield from describe({key: value for key, value in shown.items() if value})
    for kind in reply.keys() & {"dispatch", "execution"}:
        yield f"{kind}:"
        yield from pretty(reply[kind])


def schedules(reply: Wire) -> Lines:
    shown = ("name", "cron", "timezone", "overlap", "savedBy")
    rows = [{key: each[key] for key in shown} | _times(each) for each in reply["schedules"]]
    return describe(rows or "There are no schedules.")


VIEWS: dict[str, Callable[[Wire], Lines]] = {
    "Aggregate": aggregate,
    "Approval": approval,
    "ApprovalList": approvals,
    "Catalog": catalog,
    "DeletedSchedule": lambda reply: describe(f"Deleted the schedule {reply['name']}."),
    "Events": events,
    "Execution": execution,
    "ExecutionList": lambda reply: describe(reply["executions"] or "There are no executions."),
    "Explanation": explanation,
    "FanoutList": fanouts,
    "Firing": lambda reply: describe(firing(reply)),
    "Metrics": figures,
    "Recalled": lambda reply: describe(reply["hits"] or "Nothing is close enough."),
    "Result": result,
    "Retried": status,
    "RetriedExecution": execution,
    "Schedule": schedule,
    "ScheduleList": schedules,
    "Signalled": lambda reply: describe(f"Sent the signal {reply['name']!r} to {reply['runId']}."),
    "Status": status,
    "Tree": tree,
    "WholeSchedule": schedule,
}


def show_reply(client: Client, operation: Operation[Any], request: Request, reply: Reply) -> None:
    kind = type(reply).__name__
    if kind == "Tree" and vars(reply)["next_cursor"] and not style.as_json:
        reply = client.run(every_page(operation, request))  # half a tree would mislead
    if kind == "Status" and not style.as_json:
        asked = vars(request)["fanout_id"]
        # An execution's status counts only its driver's run, so show the execution instead.
        if asked.startswith("exe_"):
            kind, reply = "Execution", client.executions.get(asked)
    wire = reply.wire()
    page = {name: value for name, value in wire.items() if name != "nextCursor"}
    show(wire, VIEWS.get(kind, describe)(page))
    if "retried" in wire and not style.as_json:
        remark(retried(wire, deep=vars(request)["deep"] or bool(vars(request)["cause"])))
    if wire.get("nextSince") and not style.as_json:
        if wire.get("nextCursor") or wire.get("more") or wire["status"] in UNFINISHED:
            remark(f"For the next children, run this command with --since {wire['nextSince']}")
    elif wire.get("nextCursor") and not style.as_json:
        again = f"fanout aggregate {wire['fanoutId']}" if kind == "Aggregate" else "this command"
        remark(f"There is more. Run {again} with --cursor {wire['nextCursor']}")
