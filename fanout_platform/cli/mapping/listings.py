"""A job's children as `fanout map` lists them: a few for people, and all of them for --json."""

import sys
from typing import Any

from fanout_platform.cli.files.spools import Spool
from fanout_platform.cli.output import safe_json, style
from fanout_platform.cli.views import Wire
from fanout_platform.contracts.runs import Result
from fanout_platform.data import payloads
from fanout_platform.data.summaries import clip, summarize
from fanout_platform.sdk.outcomes import POINTER

SHOWN_CHILDREN = 20


class Listing:
    def __init__(self) -> None:
        self.count = 0
        self._every = Spool[str]()
        self._unsuccessful: list[Wire] = []
        self._successful: list[Wire] = []

    def add(self, run: Result) -> None:
        self.count += 1
        few = self._successful if run.status == "completed" else self._unsuccessful
        if style.as_json:
            self._every.append(safe_json(_child(run)))
        elif len(few) < SHOWN_CHILDREN:
            few.append(_child(run) | {"index": run.index, "label": f"record {run.index + 1}"})

    def shown(self) -> list[Wire]:
        """All in their order if they are few, and otherwise failures first."""
        children = [*self._unsuccessful, *self._successful]
        if self.count <= SHOWN_CHILDREN:
            children.sort(key=lambda child: child["index"])
        return children[:SHOWN_CHILDREN]

    def print_json(self, report: Wire) -> None:
        """The report with every child, streamed, since there may be millions."""
        write = sys.stdout.buffer.write
        write(f'{safe_json(report)[:-1]},"children":['.encode())
        for n, child in enumerate(self._every):
            write(f"{',' if n else ''}{child}".encode())
        write(b"]}\n")
        sys.stdout.flush()

    def close(self) -> None:
        self._every.close()


def _child(run: Result) -> dict[str, Any]:
    """A run as its aggregate lists it. Asking the server for these would read the job twice."""
    if run.status == "completed":
        stored = payloads.dumps(run.output)
        summary, size, error = summarize(run.output, stored), payloads.byte_size(stored), None
    else:
        summary = error = clip(run.error_reason or "")
        size = 0
    child = {
        "runId": run.run_id,
        "capabilityName": run.capability_name,
        "status": run.status,
        "summary": summary,
        "outputBytes": size,
        "errorReason": error,
    }
    if type(run.output) is dict and POINTER in run.output:
        child[POINTER] = run.output[POINTER]
    if run.cached:
        child["cached"] = True
    return child
