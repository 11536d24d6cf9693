"""How well `recall` finds paraphrases and exact names, with the model that is configured.

The model and the ranking were chosen on recall_tuning.tsv. recall_held_out.tsv only judges them.
Each set in a file has its own tenant, since one set answers some of another's questions.

Usage: python benchmarks/recall_quality.py [recall_held_out.tsv]
"""

import random
import sys
import time
from itertools import groupby

from indexed import complete, drain, pairs
from installed import scratch_home

from fanout_platform import Client

THRESHOLDS = (0.63, None, 0.68, 0.7)  # None is the default
LOOK_ALIKES, ASKED = 150, 50  # of each kind
FOLDERS = ("src", "lib", "app", "tests", "billing", "auth", "api", "core")
FILES = ("models.py", "views.py", "utils.py", "client.py", "index.ts")
draw = random.Random(0)
# For each kind of name: how to make one, its summary, and the ways in which it is asked for.
KINDS = {
    "order numbers": (
        lambda: str(draw.randrange(40_000, 42_000)),
        "Order #{} was refunded after the parcel arrived damaged",
        ["{}", "order {}", "What happened to order {}?", "Did the buyer of {} get money back?"],
    ),
    "CVEs": (
        lambda: f"CVE-{draw.randrange(2021, 2026)}-{draw.randrange(1000, 1200)}",
        "{} affects the image parser, and is fixed in the latest release",
        ["{}", "Are we exposed to {}?", "is there a patch for {}"],
    ),
    "paths": (
        lambda: "/".join([*draw.sample(FOLDERS, draw.randint(1, 3)), draw.choice(FILES)]),
        "Reviewed {}: two unused imports and a missing type hint",
        ["{}", "What did the review of {} find?", "problems in {}"],
    ),
}


def indexed(tenant, texts):
    complete(tenant, texts)
    started = time.perf_counter()
    drain("recall")
    print(f"Indexed {len(texts) / (time.perf_counter() - started):.0f} summaries a second.")
    client = Client.local(tenant)
    return lambda query, **options: [hit.summary for hit in client.recall(query, **options).hits]


def paraphrases(tenant, rows):
    answerable = [row for row in rows if row["summary"]]
    unanswerable = [row["query"] for row in rows if not row["summary"]]
    find = indexed(tenant, [row[each] for row in answerable for each in ("summary", "distractor")])
    print("threshold  precision  among the hits  first  unanswerable with a hit")
    for threshold in THRESHOLDS:
        found = [(row["summary"], find(row["query"], threshold=threshold)) for row in answerable]
        right = sum(summary in hits for summary, hits in found)
        first = sum(hits[:1] == [summary] for summary, hits in found)
        stray = [len(find(query, threshold=threshold)) for query in unanswerable]
        given = sum(len(hits) for _, hits in found) + sum(stray)
        print(
            f"{threshold or 'default':>9}  {right / given:9.0%}  {right / len(found):14.0%}  "
            f"{first / len(found):5.0%}  {sum(map(bool, stray))} of {len(stray)}"
        )


def exact_names():
    names = {kind: {} for kind in KINDS}
    for kind, (make, summary, _) in KINDS.items():
        while len(names[kind]) < LOOK_ALIKES:
            names[kind][name] = summary.format(name := make())
    find = indexed("bench/names", [text for each in names.values() for text in each.values()])
    for kind, (_, _, questions) in KINDS.items():
        asked = [(q, name) for name in list(names[kind])[:ASKED] for q in questions]
        first = sum(find(q.format(name))[:1] == [names[kind][name]] for q, name in asked)
        print(f"{kind}: the right one is first for {first} of {len(asked)} queries")


if __name__ == "__main__":
    with scratch_home():
        from fanout_apps.recall.embedding import embed

        embed(["Load the model."])
        for name, rows in groupby(pairs(*sys.argv[1:]), lambda row: row.get("set", "1")):
            print(f"Set {name}")
            paraphrases(f"bench/set{name}", list(rows))
        exact_names()
