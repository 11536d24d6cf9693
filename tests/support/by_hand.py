"""A worker that a test moves one statement at a time, so that it decides every interleaving."""

import uuid

from django.db.models.functions import Now

from fanout_apps.fanouts import ids
from fanout_apps.fanouts.models import Run, Wait
from fanout_apps.fanouts.operations import as_tenant
from fanout_apps.fanouts.transitions import claim, handover, journal, leases, nesting, settle, waits
from fanout_apps.fanouts.transitions.journal import AttemptKey
from fanout_apps.fanouts.transitions.settle import Kind, Setback
from fanout_apps.tenants.callers import Caller
from fanout_platform.contracts.fanouts import DispatchRequest
from fanout_platform.data import payloads
from fanout_platform.data.summaries import summarize
from fanout_platform.observability.masking import Masker
from fanout_platform.observability.run_log import RunLog
from fanout_platform.sdk.entries import (
    Dispatch,
    Join,
    LoadSteps,
    Printed,
    Progress,
    SaveStep,
    Spend,
)
from tests.support.factories import WorkerFactory


def tasks(count, capability="test.echo"):
    return [{"capabilityName": capability, "input": n} for n in range(count)]


def run_of(attempt):
    return Run.all_tenants.get(id=attempt.run)


def indexes(claimed):
    return [ids.index_of(attempt.run) for attempt in claimed]


class HandWorker:
    def __init__(self, capability_ids, **row):
        self.row = WorkerFactory(capability_ids=list(capability_ids), **row)
        self.claimant = claim.Claimant(self.row.id, isolated=False)

    def lanes(self):
        """Its attempts have no code, so those that were fenced have stopped by its next look."""
        leases.note_stopped(self.row.id).run()
        return claim.open_lanes(self.claimant, self.row.capability_ids).run()

    def claim(self, slots=1000, *, lease=600, lanes=None, admitted=False):
        """`lanes` from an earlier look stand for what a worker has heard and is out of date."""
        lanes = sorted(self.lanes() if lanes is None else lanes)
        offers = [claim.Offer(claim.Lane(*lane[:4]), min(lane[4], 0), slots) for lane in lanes]
        query = claim.claim(self.claimant, offers, slots, admitted=admitted)
        query.parameters["lease"] = lease
        rows = query.run()
        return sorted(key for row in rows for key in map(AttemptKey, row.keys, row.attempts))

    def complete(self, claimed, outputs=None):
        """How many of these attempts were still allowed to end their runs."""
        if not claimed:
            return 0
        outputs = ["done"] * len(claimed) if outputs is None else outputs
        texts = [payloads.dumps(output) for output in outputs]
        columns = zip(claimed, texts, map(summarize, outputs, texts), strict=True)
        done = [settle.Completion(*key, text, summary) for key, text, summary in columns]
        [outcome] = settle.complete(done).run()
        return outcome.ended

    def hand_over(self, claimed, lane=None, served=None):
        """Complete these attempts, and give those that start in a lane, by default their own."""
        ended = run_of(claimed[0])
        own = ended.tenant_id, ended.fanout_id, ended.capability_id, ended.fanout_id
        offer = claim.Offer(claim.Lane(*(lane or own)[:4]), 0, 100)
        done = [settle.Completion(*each, '"done"', "done") for each in claimed]
        query = handover.hand_over(self.claimant, done, offer, served or self.row.capability_ids)
        query.parameters["lease"] = 600
        row = query.run()[0].successors
        return sorted(map(AttemptKey, row.keys, row.attempts)) if row else []

    def set_back(self, claimed, kind, cause="it broke", delay=None):
        setbacks = [Setback(*each, kind, cause, delay, "Traceback: here") for each in claimed]
        settle.set_back(sorted(setbacks)).run()

    def fail(self, claimed, cause="it broke"):
        self.set_back(claimed, Kind.INVALID, cause)

    def park(self, attempt, fanout_id):
        awaited = ids.parse_uuid("fan", fanout_id)
        settle.park([settle.Parking(*attempt, awaited)]).run()

    def wait(self, attempt, entry):
        """Begin a sleep or a receive, or come back to it."""
        if isinstance(answer := waits.wait_all([(attempt, entry)])[0], Exception):
            raise answer
        return answer

    def park_on(self, attempt, *waited):
        keys = tuple(each.key for each in waited)
        settle.park([settle.Parking(*attempt, None, waits=keys)]).run()

    @staticmethod
    def reach_due_times():
        """Every sleep and every receive's timeout is due from now on."""
        Wait.all_tenants.filter(due_at__gt=Now()).update(due_at=Now())
        parked = Run.all_tenants.filter(wait_reason__in=[Run.Wait.SLEEP, Run.Wait.SIGNAL])
        parked.exclude(wake_at=None).update(wake_at=Now())

    def dispatch(self, attempt, count, key="default", **options):
        request = DispatchRequest.parse({"tasks": tasks(count), **options})
        caller = self._caller(attempt)
        return as_tenant(caller, nesting.dispatch_one, caller, attempt, Dispatch(key, request))

    def spend(self, attempt, dollars, report=None):
        self.append(attempt, Spend(0, 0, dollars, report or uuid.uuid4()))

    def append(self, attempt, entry):
        if isinstance(answer := journal.append([(attempt, entry)])[0], Exception):
            raise answer

    def progress(self, attempt, summary):
        self.append(attempt, Progress(summary))

    def print(self, attempt, text):
        """It is all that the attempt prints."""
        log = RunLog()
        log.write("stdout", text)
        journal.append_logs([(attempt, Printed(log.take(Masker())))])

    def store_step(self, attempt, name, value):
        self.append(attempt, SaveStep(name, value))

    def load_step(self, attempt, name):
        return journal.load_steps([(attempt, LoadSteps())])[0].get(name)

    def join(self, attempt, fanout_id):
        return nesting.join_all([(attempt, Join(fanout_id))])[0]

    def write(self, function, attempt, *arguments):
        return as_tenant(self._caller(attempt), function, attempt, *arguments)

    def _caller(self, attempt):
        return Caller(run_of(attempt).tenant_id, "by hand")
