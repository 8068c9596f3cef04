apiVersion: decentsched.io/v1alpha1
kind: Job
metadata: {name: count}
spec:
  script: seq 1000 | wc -l
  shapes: [{nodes: 1, walltime: 5m}]
