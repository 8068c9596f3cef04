# The name by which peers know this site. It cannot be changed later.
site: ""

image:
  # Where you have pushed the image that the Dockerfile builds.
  repository: decentsched/operator
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# A second replica stands by. It needs store.accessMode ReadWriteMany, or a claim that both can mount.
replicas: 1

store:
  # A volume always holds the logs and records. It is kept when the release is uninstalled.
  size: 100Gi
  storageClass: ""
  accessMode: ReadWriteOnce
  existingClaim: ""
  # With a url such as s3://BUCKET/PREFIX, checkpoints, inputs and outputs go there.
  # The Secret holds the AWS_* variables.
  s3: {url: "", secret: ""}
  # Such as 20Ti, for all jobs and for each.
  quota: ""
  jobQuota: ""

# How peers and agents reach port 7443. TLS must not be ended in front of it.
expose:
  # LoadBalancer, NodePort or ClusterIP. Use ClusterIP with either kind of passthrough, or to only dial out.
  type: LoadBalancer
  port: 7443
  annotations: {}
  # For a Gateway with a TLS listener in Passthrough mode: its parentRefs.
  tlsRoute: []
  # For ingress-nginx with SSL passthrough: its class.
  ingressClass: ""

authority:
  # With a cert-manager issuerRef, that issues the site's CA. Otherwise the operator makes its own.
  issuerRef: {}
  # Or a TLS Secret of your own, with an ECDSA P-256 CA.
  existingSecret: ""

# This site's clusters: each name, with its Subsystem's spec.
subsystems: {}

# Other sites: each name, with its address, its ca, and the names of the clusters that it shares.
peers: {}

rbac:
  # The namespaces whose jobs may use Secrets.
  secretNamespaces: []
  # The groups that may list Subsystems, as `decent clusters` does.
  clusterReaders: []

networkPolicy:
  enabled: true
  # Who may reach each port, as a NetworkPolicy's `from`. Empty means anyone.
  peers: []
  apiserver: []
  metrics: []

monitoring:
  # Both of these need the Prometheus operator's CRDs.
  podMonitor: false
  rules: false
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard: false
  labels: {}

# json or text.
logFormat: json
# Hosts that jobs' URLs may name though their addresses are not public.
privateHosts: []
# More options for `decent-operator run`, such as --lease=10m.
extraArgs: []
extraEnv: []

resources:
  requests: {cpu: 100m, memory: 128Mi}
  limits: {memory: 2Gi}
# Set these to null where the platform assigns them, as OpenShift does.
podSecurityContext: {runAsUser: 65532, runAsGroup: 65532, fsGroup: 65532}
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
