# For `promtool test rules`. All is well for 30 minutes, and then nothing is.
rule_files: [../../../deploy/monitoring/alerts.yaml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="j",instance="gateway"}', values: 1x30 0x30}
      - {series: 'up{job="j",instance="something else"}', values: 0x60}
      - {series: 'fngate_build_info{job="j",instance="gateway"}', values: 1x30}
      - {series: 'fngate_requests_total{function="f",code="200"}', values: 0+100x60}
      - {series: 'fngate_requests_total{function="f",code="502"}', values: 0+1x30 50+20x30}
      - {series: 'fngate_request_duration_seconds_bucket{function="f",le="1.0"}', values: 0+100x30 3000x30}
      - {series: 'fngate_request_duration_seconds_bucket{function="f",le="10.0"}', values: 0+100x60}
      - {series: 'fngate_request_duration_seconds_bucket{function="f",le="+Inf"}', values: 0+100x60}
      - {series: 'fngate_failures_total{function="f",reason="queue_full"}', values: 0x30 1+1x30}
      - {series: 'fngate_failures_total{function="f",reason="client_disconnect"}', values: 0+1x60}
      - {series: 'fngate_instance_start_failures_total{function="f"}', values: 0x25 1x4 2+1x30}
      - {series: 'fngate_instance_crashes_total{function="f"}', values: 0x25 1x4 2+1x30}
      - {series: fngate_config_stale, values: 0x28 1x32}
      - {series: fngate_lease_store_failing, values: 0x30 1x30}
      - {series: fngate_lease_hook_failures_total, values: 0x30 1+1x30}
      - {series: fngate_log_lines_dropped_total, values: 0x60}
      - {series: fngate_access_log_dropped_total, values: 0x30 1+1x30}
      - {series: fngate_traced_requests_dropped_total, values: 0x60}
    promql_expr_test:
      - {eval_time: 30m, expr: 'ALERTS{alertstate="firing"}', exp_samples: []}
      - eval_time: 60m
        expr: count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples:
          - {labels: '{alertname="FngateDown"}', value: 1}
          - {labels: '{alertname="FngateFunctionErrors"}', value: 1}
          - {labels: '{alertname="FngateFunctionSlow"}', value: 1}
          - {labels: '{alertname="FngateQueueOverflows"}', value: 1}
          - {labels: '{alertname="FngateStartsFail"}', value: 1}
          - {labels: '{alertname="FngateInstancesCrash"}', value: 1}
          - {labels: '{alertname="FngateConfigBroken"}', value: 1}
          - {labels: '{alertname="FngateLeaseStoreFailing"}', value: 1}
          - {labels: '{alertname="FngateLeaseHookFailing"}', value: 1}
          - {labels: '{alertname="FngateTelemetryDropped"}', value: 1}
