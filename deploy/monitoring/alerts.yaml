# Prometheus rules. The thresholds are a start: set them by what your functions promise.
groups:
  - name: fngate
    rules:
      - alert: FngateDown
        expr: up == 0 and on (job, instance) last_over_time(fngate_build_info[1d])
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes"

      - alert: FngateFunctionErrors
        expr: |
          sum by (job, function) (rate(fngate_requests_total{code=~"5.."}[5m]))
            / sum by (job, function) (rate(fngate_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.function }} answers {{ $value | humanizePercentage }} of requests with 5xx"

      - alert: FngateFunctionSlow
        expr: |
          histogram_quantile(0.99,
            sum by (job, function, le) (rate(fngate_request_duration_seconds_bucket[5m]))) > 5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The p99 of {{ $labels.function }} is {{ $value | humanizeDuration }}"

      - alert: FngateQueueOverflows
        expr: |
          sum by (job, function) (rate(fngate_failures_total{reason=~"queue_full|queue_timeout"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.function }} turns requests away; raise max, concurrency or queue"

      - alert: FngateStartsFail
        expr: increase(fngate_instance_start_failures_total[10m]) >= 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.function }} fails to start; see `fngate logs {{ $labels.function }}`"

      - alert: FngateInstancesCrash
        expr: increase(fngate_instance_crashes_total[10m]) >= 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.function }} keeps losing instances; see `fngate logs {{ $labels.function }}`"

      - alert: FngateConfigBroken
        expr: fngate_config_stale == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The saved config of {{ $labels.instance }} is broken, so it could not start again"

      - alert: FngateLeaseStoreFailing
        expr: fngate_lease_store_failing == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} can neither grant nor end leases"

      - alert: FngateLeaseHookFailing
        expr: rate(fngate_lease_hook_failures_total[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The onEnd hook of {{ $labels.instance }} keeps failing"

      - alert: FngateTelemetryDropped
        expr: |
          rate(fngate_log_lines_dropped_total[5m]) + rate(fngate_access_log_dropped_total[5m])
            + rate(fngate_traced_requests_dropped_total[5m]) > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.instance }} drops log lines or spans"
