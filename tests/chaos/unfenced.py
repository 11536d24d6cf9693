"""A worker that loads this stores the output of any attempt of a running run, however old."""

from fanout_apps.fanouts.statements import SQL

FENCE = "(r.attempts, r.status) IS NOT DISTINCT FROM (done.attempt, 'running')"

for name in ("complete", "hand_over"):
    assert FENCE in SQL[name], "the statement has changed, so this must too"
    SQL._statements[name] = SQL[name].replace(FENCE, "r.status = 'running'")
