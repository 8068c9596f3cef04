apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: decentsched-view
  labels: {rbac.authorization.k8s.io/aggregate-to-view: "true"}
rules:
  - {apiGroups: [decentsched.io], resources: [jobs, checkpoints, subsystems], verbs: [get, list, watch]}
---
# Nobody but the operator may write a status, and only a cluster's administrator a Subsystem.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: decentsched-edit
  labels: {rbac.authorization.k8s.io/aggregate-to-edit: "true", rbac.authorization.k8s.io/aggregate-to-admin: "true"}
rules:
  - {apiGroups: [decentsched.io], resources: [jobs, checkpoints], verbs: [get, list, watch, create, update, patch, delete, deletecollection]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [decentsched-results], verbs: [get]}
---
# Bind this in a namespace to let someone use `decent logs` and `decent get` there.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: decentsched-results}
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [decentsched-results], verbs: [get]}
---
# Anyone may knock. What they may read is decided by the role above.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: results-proxy, namespace: {{ .Release.Namespace }}}
rules:
  - {apiGroups: [""], resources: [services/proxy], resourceNames: ["https:decentsched:results"], verbs: [get, create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: results-proxy, namespace: {{ .Release.Namespace }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: results-proxy}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}]
{{- with .Values.rbac.clusterReaders }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: decentsched-clusters}
rules:
  - {apiGroups: [decentsched.io], resources: [subsystems], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: decentsched-clusters}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: decentsched-clusters}
subjects:
  {{- range . }}
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: {{ quote . }}}
  {{- end }}
{{- end }}
