# The way from the apiserver's service proxy to an operator that runs in no pod.
apiVersion: v1
kind: Service
metadata: {name: decentsched, namespace: decentsched}
spec:
  ports: [{name: results, port: 8443}]
---
apiVersion: v1
kind: Pod
metadata: {name: operator, namespace: decentsched}
spec:
  serviceAccountName: operator
  containers: [{name: operator, image: never-pulled}]
---
apiVersion: v1
kind: Endpoints
metadata: {name: decentsched, namespace: decentsched}
subsets:
  - addresses: [{ip: SITE_ADDRESS, targetRef: {kind: Pod, name: operator, namespace: decentsched}}]
    ports: [{name: results, port: 8443}]
