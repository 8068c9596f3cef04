resources: [../../federation]
patches:
  # Here owl is not a peer's cluster, but the site's own.
  - patch: |
      apiVersion: decentsched.io/v1alpha1
      kind: Subsystem
      metadata: {name: owl}
      spec:
        peer: null
        profile: {partition: main}
        tenants:
          - {site: a, namespaces: [default]}
          - {site: b, namespaces: [default]}
          - {site: c, namespaces: [default]}
        agents:
          - {name: default, key: "dbe727c92c7c634e74d2f112daf921c840f0acf73f91c442509f03c7d349ed59"}
