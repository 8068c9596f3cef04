apiVersion: decentsched.io/v1alpha1
kind: Job
metadata: {name: prepare}
spec:
  script: seq 1000 >numbers.txt
  shapes: [{nodes: 1, walltime: 5m}]
---
apiVersion: decentsched.io/v1alpha1
kind: Job
metadata: {name: solve}
spec:
  script: awk -v part="$DECENT_ARRAY_INDEX" 'NR % 4 == part { n += $1 } END { print n }' numbers.txt >sum.txt
  shapes: [{nodes: 1, walltime: 5m}]
  array: {indices: 0-3}
  inputs: [{path: numbers.txt, job: {name: prepare, path: numbers.txt}}]
---
apiVersion: decentsched.io/v1alpha1
kind: Job
metadata: {name: report}
spec:
  script: awk '{ n += $1 } END { print "The total is", n }' parts/*/sum.txt
  shapes: [{nodes: 1, walltime: 5m}]
  inputs: [{path: parts, job: {name: solve}}]
