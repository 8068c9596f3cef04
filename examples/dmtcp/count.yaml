# A script that knows nothing of checkpoints. Suspend it, migrate it or kill its node: it counts on.
# It waits for a cluster that has DMTCP.
apiVersion: decentsched.io/v1alpha1
kind: Job
metadata:
  name: count
spec:
  script: |
    #!/bin/bash
    for step in {1..300}; do
      echo "$step" >>steps
      sleep 1
    done
  shapes:
    - {nodes: 1, walltime: 10m}
  checkpoint: {engine: DMTCP, interval: 30s}
