groups:
  - name: decentsched
    rules:
      - alert: DecentSchedNoLeader
        expr: absent(decentsched_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No operator leads this site"
          description: "Jobs run on, but none is placed. Run `decent doctor`."
      - alert: DecentSchedSubsystemNotReady
        expr: decentsched_subsystem_ready == 0 and decentsched_subsystem_cordoned == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The cluster {{ $labels.subsystem }} takes no jobs"
          description: "Run `decent doctor`."
      - alert: DecentSchedJobsStalled
        expr: decentsched_jobs_stalled > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Jobs are stalled as {{ $labels.reason }}"
          description: "`decent queue -A` gives each cause."
      - alert: DecentSchedCheckpointsFailing
        expr: decentsched_jobs_checkpoints_failing > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Jobs' checkpoints are failing"
          description: "A failure would cost them all their work since the last. `decent queue -A` gives each cause."
      - alert: DecentSchedNodesFailing
        expr: sum by (subsystem) (increase(decentsched_attempts_ended_total{ending="NodeFailure"}[1h])) >= 5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Nodes of {{ $labels.subsystem }} keep failing"
          description: "Consider `decent cordon`."
      - alert: DecentSchedStoreNearlyFull
        expr: decentsched_store_free_bytes / decentsched_store_size_bytes < 0.1
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "The store's volume is nearly full"
          description: "Checkpoints and outputs will be refused. Enlarge it, or delete finished Jobs."
      - alert: DecentSchedWritesFailing
        expr: rate(decentsched_status_writes_failed_total[5m]) > 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "Jobs' statuses cannot be written"
          description: "See the operator's log."
