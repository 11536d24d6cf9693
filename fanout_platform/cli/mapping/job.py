"""The work of one `fanout map`: a job that is followed to its end and reported."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any

from fanout_platform.cli.files.exports import Export
from fanout_platform.cli.files.inputs import Inputs
from fanout_platform.cli.files.layouts import Outcome
from fanout_platform.cli.mapping.bookmarks import Bookmark
from fanout_platform.cli.mapping.estimates import Trial
from fanout_platform.cli.mapping.listings import SHOWN_CHILDREN, Listing
from fanout_platform.cli.output import count, remark, show, style
from fanout_platform.cli.views import Wire, findings, outcome
from fanout_platform.cli.waiting import (
    POLL_SECONDS,
    ProgressBar,
    repeating,
    say_what_needs_a_person,
)
from fanout_platform.client import Client
from fanout_platform.client.jobs import Job
from fanout_platform.contracts.fanouts import WorkOptions
from fanout_platform.contracts.insight import Catalog, CatalogEntry
from fanout_platform.contracts.limits import capability_hint
from fanout_platform.contracts.runs import Result
from fanout_platform.data import payloads
from fanout_platform.errors import Conflict, FanoutError, NotFound

UNSENT = "unsent: the job had stopped before this record"
STOPS = {
    "stop_after": "It stopped at --stop-after-failures",
    "budget_exceeded": "It spent its --max-cost-usd",
    "timed_out": "It reached its --timeout-seconds",
    "cancelled": "It was cancelled",
}


def find_capability(catalog: Catalog, name: str) -> CatalogEntry:
    entries = {entry.name: entry for entry in catalog.capabilities}
    if name not in entries:
        remedy = capability_hint(name, entries) or "See: fanout capabilities"
        raise FanoutError("unknown_capability", f"There is no capability {name!r}. {remedy}")
    return entries[name]


class MapJob:
    def __init__(
        self,
        client: Client,
        capability: str,
        inputs: Inputs,
        options: WorkOptions,
        *,
        restart: bool,
    ) -> None:
        self.client, self.capability, self.inputs = client, capability, inputs
        self.trial = Trial(inputs, options.max_parallel) if inputs.first else None
        self.listing = Listing()
        where = style.tenant or getattr(client.transport, "url", None)
        identity = where, capability, inputs.digest, inputs.first
        self.bookmark = Bookmark(identity, options.idempotency_key)
        if restart:
            if self.bookmark.fanout_id:
                with suppress(NotFound):
                    client.cancel(self.bookmark.fanout_id)
            self.bookmark.drop()
            self.bookmark = Bookmark(identity, None)
        self.name = options.name or f"{capability[:200]} {self.bookmark.key[:40]}"
        self.job = self._open(options)

    def _open(self, options: WorkOptions) -> Job:
        key, earlier = self.bookmark.key, self.bookmark.fanout_id
        if self.inputs.first:  # so that the same key serves for the whole file afterwards
            key = f"{key[:220]}/first-{self.inputs.first}"
        given = options.model_dump(exclude_unset=True)
        given.update(name=self.name, idempotency_key=key)
        try:
            job = self.client.imap(self.capability, self.inputs.values(), ordered=True, **given)
        except Conflict as error:
            if error.code != "idempotency_conflict" or options.idempotency_key:
                raise
            raise Conflict(
                error.code,
                f"{earlier or self.name} has these records and other options, and was interrupted. "
                "To pick it up, give the options that it had, and change them with `fanout "
                "update`. To cancel it and start anew, add --restart",
            ) from None
        self.bookmark.note(job.fanout_id)
        if job.fanout_id == earlier and not options.idempotency_key and not style.as_json:
            remark(f"Picking up {earlier}, which was interrupted. To start anew, add --restart")
        return job

    def run(self, export: Export) -> str:
        """Follow the job, write its results and show its outcome. Returns its status."""
        with closing(self.listing):
            with self._resumable(), self.job:
                export.write(self._outcomes)
                report = self._report()
            try:
                if style.as_json:
                    self.listing.print_json(report)
                else:
                    show(report, self._lines(report, export.path))
            except BrokenPipeError:  # as with `| head`, whose user has seen enough
                self.bookmark.drop()
                raise
        self.bookmark.drop()
        return str(report["status"])

    @contextmanager
    def _resumable(self) -> Iterator[None]:
        """If the command ends early, say what goes on without it and how to come back."""
        try:
            yield
        except BaseException as error:
            if not isinstance(error, Conflict):  # then the job is that of other records
                remark(
                    f"Detached. {self.job.sent:,} of {count(self.inputs.count, 'record')} go on: "
                    f"{self.job.fanout_id}. To pick up from here, repeat the command, on another "
                    f"machine with --idempotency-key {self.bookmark.key}"
                )
            raise

    def _outcomes(self) -> Iterator[Outcome]:
        """One for each record, in the file's order, also if the job stops before the last."""
        rows = iter(self.inputs)
        # The results come first in each pair, so that the job is read to its very end.
        for run, (_, columns) in zip(self._results(), rows, strict=False):
            yield run, columns
        for index, (text, columns) in enumerate(rows, self.listing.count):
            yield self._unsent(index, text), columns

    def _results(self) -> Iterator[Result]:
        """The first call follows the job. Later ones read it again, which spares a copy on disk."""
        if self.listing.count:
            yield from islice(self.client.results(self.job.fanout_id), self.listing.count)
            return
        with self._showing_progress():
            try:
                for run in self.job:
                    self.listing.add(run)
                    if self.trial:
                        self.trial.add(run)
                    yield run
            except Conflict as error:
                if error.code != "job_stopped":
                    raise

    def _unsent(self, index: int, text: str) -> Result:
        empty: dict[str, Any] = dict.fromkeys(
            ["run_id", "label", "output", "started_at", "completed_at"]
        )
        return Result.model_construct(
            **empty,
            fanout_id=self.job.fanout_id,
            index=index,
            capability_name=self.capability,
            status="cancelled",
            input=payloads.loads(text),
            error_reason=UNSENT,
            attempts=0,
            cost_usd=0.0,
        )

    @contextmanager
    def _showing_progress(self) -> Iterator[None]:
        """A thread draws the bar, since one slow record holds back all the later results."""
        told = set[str]()

        def draw() -> None:
            bar.count(self.job.progress)
            if bar.has_stalled():
                say_what_needs_a_person(self.client, self.job.fanout_id, told)

        with ProgressBar(self.inputs.count) as bar, repeating(draw, POLL_SECONDS):
            yield

    def _report(self) -> Wire:
        """The job's aggregate, without its children."""
        report = self.job.aggregate(limit=1).wire()
        report = {k: v for k, v in report.items() if k not in ("children", "nextCursor")}
        report |= {"name": self.name, "fanoutIds": [self.job.fanout_id]}
        if unsent := self.inputs.count - self.listing.count:
            report["unsentRecords"] = unsent
            if report["status"] == "completed":
                report["status"] = "partial"
        if self.trial:
            bounds = self.client.capabilities(throughput_of=self.capability).throughput
            report["estimate"] = self.trial.estimate(report, bounds)
        return report

    def _lines(self, report: Wire, out: Path | None) -> Iterator[str]:
        yield f"{self.job.fanout_id} {outcome(report)}"
        yield from findings(report | {"children": self.listing.shown()})
        again = f"repeat the command with --idempotency-key {self.bookmark.key}"
        if report["status"] != "completed":
            stop = STOPS.get(self.job.progress.stopped or "", "Not every record succeeded")
            if unsent := report.get("unsentRecords"):
                stop += f", with {count(unsent, 'record')} unsent"
            retry = f"fanout retry {self.job.fanout_id}"
            if self.job.progress.stopped == "budget_exceeded":
                retry += " --max-cost-usd MORE"
            yield from ("", f"{stop}. To go on, run `{retry}`, and {again}")
        if out:
            yield from ("", f"Wrote {count(self.inputs.count, 'result')} to {out}.")
        elif self.listing.count > SHOWN_CHILDREN:
            some = f"That is {SHOWN_CHILDREN} of {self.listing.count:,}, failures first"
            yield from ("", f"{some}. To save them all, {again} --out results.csv")
        if self.trial:
            yield from ("", *self.trial.lines(report["estimate"]))
