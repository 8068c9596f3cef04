namespace: default
resources: [count.yaml]
