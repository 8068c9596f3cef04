resources: [../../federation]
patches:
  # Here wren is not a peer's cluster, but the site's own.
  - patch: |
      apiVersion: decentsched.io/v1alpha1
      kind: Subsystem
      metadata: {name: wren}
      spec:
        peer: null
        profile: {partition: main}
        tenants:
          - {site: a, namespaces: [default]}
          - {site: b, namespaces: [default]}
          - {site: c, namespaces: [default]}
        agents:
          - {name: default, key: "3f8406d4c20528005f38e9bf45a7add86b645c911e980fc46660388bfbd775c4"}
