# Alerts on Fanout's /metrics. docs/monitoring.md explains each figure and has the scrape job.
groups:
  - name: fanout
    rules:
      - alert: FanoutScrapeFails
        expr: up{job="fanout"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Fanout or its database is away, or the key has been revoked.

      - alert: FanoutFailing
        expr: fanout_health_reason{severity="failed"} > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.tenant }}: work cannot go on ({{ $labels.code }}). See fanout metrics."

      - alert: FanoutDegraded
        expr: fanout_health{state="degraded"} == 1
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.tenant }}: someone should look. fanout metrics gives the reasons."

      - alert: FanoutUnexplainedStarts
        expr: fanout_unexplained_starts > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.tenant }}: {{ $value }} attempts started with no recorded cause."

      - alert: FanoutOverdue
        expr: fanout_overdue_fanouts > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.tenant }}: {{ $value }} fan-outs are late. Ask fanout explain why."

      - alert: FanoutQueueStalled
        expr: fanout_queue_age_seconds > 300 and fanout_running_runs == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.tenant }}: runs are pending and none is running."

      - alert: FanoutSlowRestarts
        expr: fanout_healthy{figure="restart_longest_seconds"} == 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.tenant }}: a reclaimed run waited a minute or more for a worker."

      - alert: FanoutRunsFail
        expr: fanout_failed_runs >= 10 and fanout_failed_runs > 0.25 * fanout_completed_runs
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.tenant }}: more than a fifth of runs fail."

      - alert: FanoutOutboxLags
        expr: fanout_outbox_lag_seconds > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.tenant }}: {{ $labels.consumer }} is over 15 minutes behind."

      - alert: FanoutLimitRefusals
        expr: fanout_refusals_by_code > 0
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.tenant }}: {{ $value }} dispatches met {{ $labels.code }}."

      - alert: FanoutSavesLittle
        expr: fanout_healthy{figure="saved_ratio"} == 0 and on (tenant) fanout_relay_tokens > 5000
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.tenant }}: coordinators read over a fifth of what a relay would send."

      - alert: FanoutCoordinatorsOverRead
        expr: fanout_healthy{figure=~"aggregate_calls|fan_back_ratio"} == 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.tenant }}: {{ $labels.figure }} is too high. See fanout metrics."
