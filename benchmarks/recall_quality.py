"""Precision and recall of `recall` on recall_pairs.tsv, with the model that is configured."""

import time

from indexed import complete, drain, pairs
from installed import scratch_home

from fanout_platform import Client

with scratch_home():
    answerable = [row for row in pairs() if row["summary"]]
    unrelated = [row["query"] for row in pairs() if not row["summary"]]
    texts = [row[column] for row in answerable for column in ("summary", "distractor")]
    complete("bench/quality", texts)
    from fanout_apps.recall.embedding import embed

    embed(["Load the model."])
    started = time.perf_counter()
    drain("recall")
    print(f"Indexed {len(texts) / (time.perf_counter() - started):.0f} summaries a second.")
    print(f"{len(answerable)} pairs, as many distractors, {len(unrelated)} unrelated queries.")
    client = Client.local("bench/quality")
    print("threshold  precision  recall  right one first  unrelated with a hit")
    for threshold in (0.65, 0.7, 0.75, 0.8):
        given = right = first = 0
        for row in answerable:
            found = [hit.summary for hit in client.recall(row["query"], threshold=threshold).hits]
            given += len(found)
            right += row["summary"] in found
            first += found[:1] == [row["summary"]]
        stray = [len(client.recall(query, threshold=threshold).hits) for query in unrelated]
        print(
            f"{threshold:9}  {right / (given + sum(stray)):9.0%}  {right / len(answerable):6.0%}  "
            f"{first / len(answerable):15.0%}  {sum(map(bool, stray))} of {len(unrelated)}"
        )
