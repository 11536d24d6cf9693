apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: fanout-worker
spec:
  scaleTargetRef: { name: fanout-worker }
  minReplicaCount: 1
  maxReplicaCount: 10 # each takes database connections
  triggers:
    - type: postgresql
      metadata:
        connectionFromEnv: FANOUT_DATABASE_URL
        targetQueryValue: "100" # the slots of one pod
        # Runs that have a slot or could use one: not waiting, paused or behind maxParallel.
        query: >-
          SELECT coalesce(sum(least(max_parallel, total - completed - failed - cancelled - (
            SELECT count(*) FROM fanout_run
            WHERE status = 'waiting' AND id >= f.id << 20 AND id < (f.id << 20) + total
          ))), 0)::bigint
          FROM fanout_fanout f WHERE ended_at IS NULL AND NOT paused
