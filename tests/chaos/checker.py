"""Compares what callers were told with what the capabilities noted. It reads no table."""

import math
from collections import Counter, defaultdict

from tests.chaos.load import records
from tests.chaos.work import NEVER_ENDING, PRICE, STEPS, WORDS, digest, tasks_under
from tests.support.firings import fanouts_named, mistakes_in_firings

ENDED = {"completed", "failed", "cancelled"}
CAUSES = {
    "agent.lease.expired",
    "agent.attempt.lost",
    "agent.attempt.deferred",
    "agent.run.parked",
}


def read_journal(file):
    """For each task and each kind of note, the run, attempt and value of every line."""
    notes = defaultdict(lambda: defaultdict(list))
    for line in file.read_text().splitlines() if file.exists() else ():
        if line.endswith(" ."):  # a killed process may have written only a part
            path, run_id, attempt, what, value, _ = line.split()
            notes[path][what].append((run_id, int(attempt), value))
    return notes


def names_of_roots(client):
    page = client.list(limit=100)
    yield from (each.name for each in page.fanouts)
    while page.next_cursor:
        page = client.list(limit=100, cursor=page.next_cursor)
        yield from (each.name for each in page.fanouts)


class Checker:
    def __init__(self, journals, killed=(), drained=()):
        """`killed` and `drained` are the pids of the worker processes that faults ended so."""
        self.journals, self.problems, self.figures = journals, [], Counter()
        self.killed, self.drained = killed, drained

    def require(self, holds, kind, subject, detail):
        if not holds:
            self.problems.append(f"{kind}: {subject}: {detail}")
        return holds

    def check(self, load):
        listed = Counter()
        for client in load.clients:  # two of them may have one tenant
            listed |= Counter(names_of_roots(client))
        for job in load.jobs:
            self.require(listed[job.name] < 2, "two outcomes", job.name, "it was made twice")
            if not self.require(job.fanout_id, "refused", job.name, "its dispatch got no answer"):
                continue
            if self.require(listed[job.name], "lost", job.name, "it is not listed"):
                self._check_job(job)

    def check_schedule(self, client, name):
        for kind, detail in mistakes_in_firings(client, name):
            self.require(False, kind, name, detail)
        for fanout in fanouts_named(client, name):
            self.figures["firings"] += 1
            status = (fanout if fanout.finished else client.status(fanout, wait_seconds=60)).status
            self.require(status == "completed", "unended", fanout.fanout_id, f"it is {status}")

    def _check_job(self, job):
        self.job, self.notes = job, read_journal(self.journals / job.name)
        self.tree = {node.fanout_id: node for node in job.client.tree(job.fanout_id).fanouts}
        self.causes, self.endings = defaultdict(set), Counter()
        self.losses = defaultdict(list)
        for event in job.client.events(job.fanout_id).events:
            if event.kind in CAUSES and event.cause is not None:
                self.causes[event.run_id].add(event.attempts)
                self.figures[f"cause: {event.data.get('setback', 'parked')}"] += 1
            if event.kind == "agent.attempt.lost":
                self.losses[event.run_id].append(event)
            self.endings[event.fanout_id] += event.kind == "agent.subagent.fanout.completed"
        root, self.spent = self.tree[job.fanout_id], 0
        children = self._check_fanout(root, tasks_under(job.name, job.width))
        if self.require(job.status, "unended", job.name, "its caller is still waiting"):
            same = (job.status, job.children) == (root.status, children)
            self.require(same, "two outcomes", job.name, "it changed after its caller was told")
        self._check_scheduling(job)
        if job.watched:
            self.figures["watched jobs"] += 1
            detail = "its watcher did not get each child once"
            self.require(job.watched == children, "lost", job.name, detail)
        self.require(not self.notes, "lost", job.name, f"{list(self.notes)[:3]} ran unrecorded")

    def _check_scheduling(self, job):
        told = job.client.status(job.fanout_id)
        if told.start_at:
            starts = [run.started_at for run in records(job.client, job.fanout_id)]
            early = [each for each in starts if each and each < told.start_at]
            self.require(not early, "uncaused start", job.name, "it started before its time")
            self.figures["delayed jobs"] += 1
        for count, least in (job.stop_after or {}).items():
            status = "completed" if count == "successes" else "failed"
            reached = told.status == status and getattr(told, f"{status}_children") >= least
            self.require(reached, "miscounted", job.name, f"it is {told.status} with its stopAfter")
            self.figures["jobs stopped early"] += 1

    def _check_fanout(self, node, tasks):
        name, runs = node.fanout_id, records(self.job.client, node.fanout_id)
        spent_before = self.spent
        self.figures["fan-outs"] += 1
        kept = [{"capabilityName": run.capability_name, "input": run.input} for run in runs]
        self.require(kept == tasks, "lost", name, "its runs are not the tasks that were accepted")
        if self.require(node.finished, "unended", name, f"it is {node.status}"):
            self.require(self.endings[name] == 1, "two outcomes", name, "it did not end once")
        tally = Counter(run.status for run in runs)
        counts = node.completed_children, node.failed_children, node.cancelled_children
        true = tally["completed"], tally["failed"], tally["cancelled"]
        self.require(counts == true, "two outcomes", name, f"it counts {counts}, not {true}")
        for run in runs:
            notes = self.notes.pop(run.input, None) or defaultdict(list)
            self._check_starts(run, notes)
            self._check_losses(run)
            self._check_gate(run, notes)
            self._check_outcome(run, notes)
            if run.capability_name == "chaos.parent":
                self._check_parent(run, notes)
            if run.capability_name == "chaos.asking":
                self._check_signals(run, notes)
            self._check_steps_and_spend(run, notes)
            if run.capability_name == "chaos.agent" and run.status == "completed":
                self._check_log(run)
        charged, spent = self.job.client.status(name).cost_usd, self.spent - spent_before
        self.require(charged == spent, "miscounted", name, f"it has ${charged}, its runs ${spent}")
        return digest(runs)

    def _check_starts(self, run, notes):
        name, started = run.input, [attempt for _, attempt, _ in notes["started"]]
        self.figures["starts"] += len(started)
        ids = {run_id for run_id, _, _ in notes["started"]}
        self.require(ids <= {run.run_id}, "two outcomes", name, f"it ran as {ids}")
        explained = {1} | {attempt + 1 for attempt in self.causes.get(run.run_id, ())}
        caused = len(set(started)) == len(started) and explained.issuperset(started)
        self.require(caused, "uncaused start", name, f"it started as attempts {started}")
        if run.capability_name == "chaos.once":
            self.require(len(started) < 2, "uncaused start", name, "it must never restart")

    def _check_losses(self, run):
        """On a live host, a healthy run loses an attempt only to a fault aimed at its process."""
        if run.capability_name in NEVER_ENDING:
            return
        for event in self.losses.get(run.run_id, ()):
            pid, setback = int(event.worker.rpartition(":")[2]), event.data["setback"]
            excused = (
                setback == "unstarted"
                or (setback == "drained" and pid in self.drained)
                or (event.cause.endswith("SIGKILL") and pid in self.killed)
            )
            self.require(excused, "harmed", run.input, f"in process {pid}, {event.cause}")

    def _check_gate(self, run, notes):
        approved = min((int(at) for _, _, at in notes["approved"]), default=math.inf)
        for _, attempt, at in notes["gated"]:
            self.figures["starts of gated code"] += 1
            detail = f"attempt {attempt} started gated code before any approval"
            self.require(int(at) > approved, "unapproved", run.input, detail)

    def _check_outcome(self, run, notes):
        name = run.input
        self.figures[f"children {run.status}"] += 1
        if not self.require(run.status in ENDED, "unended", name, f"it is {run.status}"):
            return
        if run.status == "cancelled":
            self.require(self.job.cancelled, "lost", name, "nobody cancelled it")
            return
        told = run.error_reason or run.output
        if run.capability_name == "chaos.once" and told.startswith("lease expired"):
            self.figures["interrupted with max_attempts=1"] += 1
            return
        if run.capability_name in NEVER_ENDING:
            self.require(told.startswith("lease expired"), "lost", name, f"it gave {told!r}")
            self.figures["neighbours that timed out"] += "timed out" in told
            return
        if told.startswith("rejected"):
            self.require(notes["rejected"], "lost", name, "nobody rejected it")
            self.figures["rejected"] += 1
            return
        authors = [attempt for _, attempt, nonce in notes["gave"] if told.endswith(nonce)]
        rightly = (run.status == "failed") == (run.capability_name == "chaos.broken")
        if self.require(authors and rightly, "lost", name, f"no attempt gave {told!r}"):
            self.figures["outcomes given and not kept"] += len(notes["gave"]) - 1
            last = max(run.attempts, *(attempt for _, attempt, _ in notes["started"]))
            detail = f"attempt {authors[0]} gave its outcome, though attempt {last} had the run"
            self.require(authors == [last], "stale outcome", name, detail)

    def _check_steps_and_spend(self, run, notes):
        for step in STEPS:
            values = {value for _, _, value in notes[step]}
            self.figures["steps"] += len(values)
            self.figures["steps replayed"] += len(notes[step]) - len(values)
            self.require(len(values) < 2, "two outcomes", run.input, f"its step gave {values}")
        # A report that was under way when its process died may or may not have been stored.
        least, most = (PRICE * len(notes[what]) for what in ("spent", "spending"))
        detail = f"it has ${run.cost_usd}, and reported ${least} to ${most}"
        self.require(least <= run.cost_usd <= most, "miscounted", run.input, detail)
        self.figures["reports of spend"] += len(notes["spent"])
        self.spent += run.cost_usd

    def _check_log(self, run):
        printed = [line.text for line in self.job.client.logs(run.run_id) if line.level == "stdout"]
        last = [text for text in printed if text.endswith(run.output)]
        whole = [f"{step} {run.output}" for step in STEPS]
        self.require(last == whole, "lost", run.input, f"its last attempt's log is {last}")

    def _check_signals(self, run, notes):
        """Each note has all that its attempt had heard so far, with nothing for a timeout."""
        heard = [value for _, _, value in notes["heard"]]
        longest = max(heard, key=len, default="")
        same = all(map(longest.startswith, heard))
        self.require(same, "two outcomes", run.input, f"its attempts heard {set(heard)}")
        words = [word for word in longest.split(",") if word]
        due = WORDS if run.status == "completed" else WORDS[: len(words)]
        self.require(words == due, "missignalled", run.input, f"it heard {words}")
        self.figures["signals received"] += len(words)

    def _check_parent(self, run, notes):
        name = run.input
        steps, nested, joins = (
            {value for _, _, value in notes[what]} for what in ("stepped", "dispatched", "joined")
        )
        self.require(len(steps) < 2, "two outcomes", name, f"its step gave {steps}")
        below = [node for node in self.tree.values() if node.parent_run_id == run.run_id]
        self.require(len(below) < 2, "two outcomes", name, "it has several nested fan-outs")
        self.require(nested <= {node.fanout_id for node in below}, "lost", name, f"{nested}")
        for node in below:
            children = self._check_fanout(node, tasks_under(name))
            self.require(joins <= {children}, "two outcomes", name, "its join saw other outcomes")
