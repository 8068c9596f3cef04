resources: [../../federation, ../../jobs]
patches:
  # Here hawk is not a peer's cluster, but the site's own.
  - patch: |
      apiVersion: decentsched.io/v1alpha1
      kind: Subsystem
      metadata: {name: hawk}
      spec:
        peer: null
        profile: {partition: main}
        tenants:
          - {site: a, namespaces: [default]}
          - {site: b, namespaces: [default]}
          - {site: c, namespaces: [default]}
        agents:
          - {name: default, key: "5a22ca226e4b0ac135390f3358835bd96886d226e0844533898e87263e062494"}
