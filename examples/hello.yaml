# The least that a Job needs: something to run, and one size to run it at.
apiVersion: decentsched.io/v1alpha1
kind: Job
metadata:
  name: hello
spec:
  script: |
    echo "Hello from $(hostname), on the cluster $DECENT_SUBSYSTEM" | tee greeting.txt
  shapes:
    - {nodes: 1, walltime: 5m}
