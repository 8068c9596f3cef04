# For `promtool test rules`: each alert fires when it should, and no other does.
rule_files: [../../charts/decentsched/monitoring/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'decentsched_leader', values: 1x50 0x20}
      - {series: 'decentsched_subsystem_ready{subsystem="hawk"}', values: 0x70}
      - {series: 'decentsched_subsystem_cordoned{subsystem="hawk"}', values: 0x70}
      - {series: 'decentsched_subsystem_ready{subsystem="owl"}', values: 0x70}
      - {series: 'decentsched_subsystem_cordoned{subsystem="owl"}', values: 1x70}
      - {series: 'decentsched_jobs_stalled{reason="Refused"}', values: 2x70}
      - {series: 'decentsched_jobs_checkpoints_failing', values: 1x70}
      - {series: 'decentsched_attempts_ended_total{subsystem="hawk",ending="NodeFailure"}', values: 0+1x70}
      - {series: 'decentsched_attempts_ended_total{subsystem="owl",ending="Succeeded"}', values: 0+1x70}
      - {series: 'decentsched_store_free_bytes', values: 5x70}
      - {series: 'decentsched_store_size_bytes', values: 100x70}
      - {series: 'decentsched_status_writes_failed_total', values: 0+1x70}
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples: []
      - expr: count by (alertname, subsystem) (ALERTS{alertstate="firing"})
        eval_time: 60m
        exp_samples:
          - {labels: '{alertname="DecentSchedNoLeader"}', value: 1}
          - {labels: '{alertname="DecentSchedSubsystemNotReady", subsystem="hawk"}', value: 1}
          - {labels: '{alertname="DecentSchedJobsStalled"}', value: 1}
          - {labels: '{alertname="DecentSchedCheckpointsFailing"}', value: 1}
          - {labels: '{alertname="DecentSchedNodesFailing", subsystem="hawk"}', value: 1}
          - {labels: '{alertname="DecentSchedStoreNearlyFull"}', value: 1}
          - {labels: '{alertname="DecentSchedWritesFailing"}', value: 1}
