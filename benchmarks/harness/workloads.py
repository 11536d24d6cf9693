"""The work that every peer is timed on. Each result is read back and checked."""

import csv
import multiprocessing
import os
import statistics
import subprocess
import tempfile
import time
import uuid
from collections import deque
from contextlib import suppress
from itertools import islice, pairwise
from math import prod
from pathlib import Path
from signal import SIGKILL

import psutil
import psycopg
from common import Peer, dsn, opt
from processes import family, kill

WARM_UP_SIGNALS = 8


def jobs(count, sleep=0, **extra):
    fanout = uuid.uuid4().hex
    extra |= {name: opt(name, None) for name in ("bytes", "steps") if opt(name, None)}
    return [{"fanout": fanout, "i": i, "sleep": sleep, **extra} for i in range(count)]


def verify(results, batch):
    wanted = [(job["fanout"], job["i"], job.get("bytes", 2000)) for job in batch]
    if sorted((each["fanout"], each["i"], len(each["text"])) for each in results) != wanted:
        raise RuntimeError(f"results differ: {len(results)} stored, {len(wanted)} wanted")


def timed(peer: Peer, batches, texts=None):
    """Seconds from the first dispatch until the last result is stored."""
    start = time.perf_counter()
    handles = [peer.dispatch(batch) for batch in batches]
    for handle in handles:
        peer.wait(handle)
    seconds = time.perf_counter() - start
    for number, (handle, batch) in enumerate(zip(handles, batches, strict=True)):
        verify(results := peer.read(handle), batch)
        if texts and sorted(each["text"] for each in results) != texts[number]:
            raise RuntimeError("a child ran again")
    return seconds


def w1(peer, workers):
    """Throughput: 50 fan-outs of 100 instant children."""
    fanouts, width = opt("fanouts", 50), opt("width", 100)
    if opt("hold", 0):  # a report or a backup that keeps one snapshot open
        reader = psycopg.connect(dsn())
        reader.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        reader.execute("SELECT 1")
    runs = [timed(peer, [jobs(width) for _ in range(fanouts)]) for _ in range(opt("runs", 3))]
    rates = [round(fanouts * width / seconds) for seconds in runs]
    return {"value": statistics.median(rates), "unit": "children/s", "runs": rates}


def imap(peer, workers):
    """One job of instant children, from its first input until its last record has been checked.

    With kill=1, a first caller is killed halfway, and only the rest of the job is timed.
    """
    count, ordered = opt("children", 100_000), bool(opt("ordered", 0))
    if opt("kill", 0):
        caller = multiprocessing.get_context("fork").Process(target=_die_halfway, args=[peer])
        caller.start()
        caller.join()
    size = opt("bytes", 2000)
    seen, times = bytearray(count), [time.perf_counter()]
    for n, record in enumerate(_job(peer), 1):
        output = record.output
        is_whole = (output["i"], len(output["text"])) == (record.index, size)
        if not is_whole or record.attempts != 1 or (ordered and record.index != n - 1):
            raise RuntimeError(f"record {n} is wrong: {record}")
        seen[record.index] += 1
        if n % (count // 10) == 0:
            times.append(time.perf_counter())
    if seen.count(1) != count:
        raise RuntimeError(f"{count - seen.count(1)} records did not come exactly once")
    tenths = [round(count / 10 / (end - start)) for start, end in pairwise(times)]
    timed = tenths[6:] if opt("kill", 0) else tenths
    value = round(statistics.harmonic_mean(timed))
    return {
        "value": value,
        "unit": "children/s",
        "tenths": tenths,
        "peak_mb": peak_mb([os.getpid()]),
    }


def _job(peer):
    first = jobs(1)[0] | {"fanout": "f" * 32}
    inputs = (first | {"i": i} for i in range(opt("children", 100_000)))
    return peer.imap(inputs, ordered=bool(opt("ordered", 0)), idempotency_key="benchmark")


def _die_halfway(peer):
    job = _job(peer)
    deque(islice(job, opt("children", 100_000) // 2), 0)
    psutil.Process().kill()


def map_file(peer, workers):
    """`fanout map` of w1's children, from a CSV to a CSV, timed from its start to its exit.

    With kill=1, it is killed halfway and repeated, and the time is that of both commands.
    """
    count, peak = opt("children", 100_000), 0
    with tempfile.TemporaryDirectory() as folder:
        source, out = Path(folder, "in.csv"), Path(folder, "out.csv")
        with source.open("w") as file:
            file.write("fanout,i,sleep,note\n")
            file.writelines(f"{'f' * 32},{i},0,Note {i}\n" for i in range(count))
        start = time.perf_counter()
        for is_doomed in [True] * opt("kill", 0) + [False]:
            command = peer.map_file(source, out)
            while command.poll() is None:
                with suppress(OSError, IndexError):  # it has just ended
                    peak = max(peak, peak_mb([command.pid]))
                if is_doomed and sum(f.completed_children for f in peer.files_mapped()) > count / 2:
                    command.kill()
                with suppress(subprocess.TimeoutExpired):
                    command.wait(0.25)
            if command.returncode != -SIGKILL * is_doomed or out.exists() == is_doomed:
                raise RuntimeError(f"the command gave {command.returncode}")
        seconds = time.perf_counter() - start
        with out.open(encoding="utf-8-sig", newline="") as file:
            for i, row in zip(range(count), csv.DictReader(file), strict=True):
                found = row["note"], row["output.i"], len(row["output.text"]), row["attempts"]
                if found != (f"Note {i}", str(i), 2000, "1"):
                    raise RuntimeError(f"row {i} is wrong: {row}")
        sizes = [each.total_children for each in peer.files_mapped()]
        if {*out.parent.iterdir()} != {source, out} or sizes != [count]:
            raise RuntimeError("a draft was left behind, or some records ran twice")
    return {"value": round(count / seconds), "unit": "children/s", "peak_mb": peak}


def peak_mb(pids):
    statuses = (Path(f"/proc/{pid}/status").read_text() for pid in pids)
    return round(sum(int(each.split("VmHWM:")[1].split()[0]) for each in statuses) / 1024)


def cached(peer, workers):
    """As w1, where every child has run before. A child's text is random, so a miss shows."""
    fanouts, width = opt("fanouts", 50), opt("width", 100)
    batches = [jobs(width) for _ in range(fanouts)]
    handles = [peer.dispatch(batch) for batch in batches]
    for handle in handles:
        peer.wait(handle)
    texts = [sorted(each["text"] for each in peer.read(handle)) for handle in handles]
    runs = [timed(peer, batches, texts) for _ in range(opt("runs", 3))]
    rates = [round(fanouts * width / seconds) for seconds in runs]
    return {"value": statistics.median(rates), "unit": "children/s", "runs": rates}


def w2(peer, workers):
    """Latency: one fan-out of 20 on idle workers, until the parent has read the results."""
    samples = []
    for n in range(20):
        time.sleep(0.25 + 0.007 * n)  # go idle, and stay out of phase with any poll loop
        batch = jobs(20)
        start = time.perf_counter()
        handle = peer.dispatch(batch)
        peer.wait(handle)
        results = peer.read(handle)
        samples.append((time.perf_counter() - start) * 1000)
        verify(results, batch)
    return {
        "value": round(statistics.median(samples), 1),
        "unit": "ms",
        "worst": round(max(samples), 1),
    }


def w3(peer, workers):
    """Concurrency: 1,000 children that sleep 1 s, 500 at a time."""
    seconds = timed(peer, [jobs(opt("children", 1000), sleep=opt("sleep", 1))])
    processes = [each for worker in workers for each in family(worker)] or [psutil.Process()]
    return {"value": round(seconds, 2), "unit": "s", "peak_mb": peak_mb(p.pid for p in processes)}


def w4(peer, workers):
    """Healing: one of two workers is killed with all its processes, 1 s into a task."""
    with tempfile.NamedTemporaryFile("r") as mark:

        def starts():
            return [line.split() for line in Path(mark.name).read_text().splitlines()]

        peer.dispatch(jobs(1, sleep=5, mark=mark.name))
        while not starts():
            time.sleep(0.05)
        time.sleep(1)
        pid = int(starts()[0][0])
        victim = next(worker for worker in workers if pid in [each.pid for each in family(worker)])
        killed = time.time()
        kill(victim)
        while len(starts()) < 2 and time.time() - killed < opt("limit", 40):
            time.sleep(0.1)
        again = starts()[1:]
    return {"value": round(float(again[0][1]) - killed, 1) if again else None, "unit": "s"}


def tree(peer, workers):
    """Nesting: three levels of fan-outs of 10, where each parent waits for its children."""
    widths, runs = [10, 10, 10], []
    for _ in range(opt("runs", 3)):
        start = time.perf_counter()
        if (leaves := peer.tree(widths, jobs(1)[0])) != prod(widths):
            raise RuntimeError(f"the tree counted {leaves} leaves")
        runs.append(round(time.perf_counter() - start, 3))
    return {"value": statistics.median(runs), "unit": "s", "runs": runs}


def paced(peer, workers):
    """A limit of 10 at once, on children of 50 ms. The ideal is 200 a second."""
    return {"value": round(600 / timed(peer, [jobs(600, sleep=0.05)])), "unit": "children/s"}


def rounds(peer, workers):
    """One parent that dispatches and joins, round after round."""
    runs = [timed(peer, [jobs(1, rounds=opt("rounds", 20))]) for _ in range(3)]
    return {"value": round(statistics.median(runs), 3), "unit": "s"}


def signal(peer, workers):
    """From the start of a send until the code that has been waiting for it runs again."""
    samples = []
    for n in range(WARM_UP_SIGNALS + 20):
        handle = peer.receiver(batch := jobs(1))
        send = peer.signaller(handle)
        time.sleep(0.15 + 0.003 * n)  # let it begin to wait, out of phase with any poll loop
        start = time.monotonic()
        send()
        time.sleep(0.03)  # so that asking for its result does not compete with it
        peer.wait(handle)
        verify(results := peer.read(handle), batch)
        samples.append((results[0]["woke"] - start) * 1000)
    del samples[:WARM_UP_SIGNALS]
    spread = {"best": round(min(samples), 2), "worst": round(max(samples), 2)}
    return {"value": round(statistics.median(samples), 2), "unit": "ms", **spread}


def sleepers(peer, workers):
    """Many runs asleep at once, due at an even rate: how late the latest of them wakes."""
    count, first = opt("children", 100_000), time.monotonic() + opt("lead", 90)
    due = (first + n / opt("rate", 1250) for n in range(count))
    batches = [[job | {"due": next(due)} for job in jobs(1000)] for _ in range(count // 1000)]
    handles = [peer.sleepers(batch) for batch in batches]
    time.sleep(first - 1 - time.monotonic())
    with psycopg.connect(dsn()) as db:
        [(asleep,)] = db.execute("SELECT count(*) FROM fanout_run WHERE wait_reason = 'sleeping'")
    peer.wait(handles[-1])
    late = []
    for handle in handles:
        peer.wait(handle)
        late += peer.read(handle)
    figures = {"median": round(statistics.median(late), 3), "least": round(min(late), 3)}
    return {"value": round(max(late), 3), "unit": "s", "asleep": asleep, **figures}


def idle(peer, workers):
    """The processor time of each idle worker host, with that of its connections' servers."""
    time.sleep(5)
    with psycopg.connect(dsn()) as db:
        pids = db.execute(
            "SELECT pid FROM pg_stat_activity"
            " WHERE datname = current_database() AND application_name = 'fanout'"
        )
        servers = [psutil.Process(pid) for (pid,) in pids]
        watched = [*servers, *(each for worker in workers for each in family(worker))]

        def used():
            return sum(sum(each.cpu_times()[:2]) for each in watched)

        before = used()
        time.sleep(10)
        return {"value": round((used() - before) * 10 / len(workers), 1), "unit": "% of a core"}


# Each workload, and the settings that it gives every peer.
WORKLOADS = {
    "w1": (w1, {}),
    "imap": (imap, {"default_limits": True}),
    "cached": (cached, {"shape": "cached"}),
    "map": (map_file, {"default_limits": True}),
    "w2": (w2, {"parent_poll": 0.002}),
    "w3": (w3, {}),
    "w4": (w4, {"tuned": False}),
    "tree": (tree, {}),
    "paced": (paced, {}),
    "rounds": (rounds, {"shape": "nested"}),
    "signal": (signal, {}),
    "sleepers": (sleepers, {}),
    "idle": (idle, {}),
}
