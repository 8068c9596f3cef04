{{- $operator := dict "kind" "ServiceAccount" "name" "operator" "namespace" .Release.Namespace | list | toJson }}
apiVersion: v1
kind: ServiceAccount
metadata: {name: operator, namespace: {{ .Release.Namespace }}}
---
# Other sites' jobs are shown here. Deleting one evicts it, so the namespace outlives the release.
apiVersion: v1
kind: Namespace
metadata:
  name: decentsched-guests
  annotations: {helm.sh/resource-policy: keep, argocd.argoproj.io/sync-options: "Prune=false,Delete=false"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: decentsched-operator}
rules:
  - {apiGroups: [decentsched.io], resources: [jobs, subsystems], verbs: [get, list, watch]}
  - {apiGroups: [decentsched.io], resources: [checkpoints], verbs: [get, list, watch, create, delete]}
  - {apiGroups: [decentsched.io], resources: [jobs/status, subsystems/status, checkpoints/status], verbs: [update, patch]}
  - {apiGroups: [""], resources: [configmaps], verbs: [get]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [decentsched-results], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: decentsched-operator}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: decentsched-operator}
subjects: {{ $operator }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: operator, namespace: {{ .Release.Namespace }}}
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch, create, update]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: operator, namespace: {{ .Release.Namespace }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: operator}
subjects: {{ $operator }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: operator, namespace: decentsched-guests}
rules:
  - {apiGroups: [decentsched.io], resources: [jobs], verbs: [create, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: operator, namespace: decentsched-guests}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: operator}
subjects: {{ $operator }}
---
# Bind this to the operator in a namespace whose jobs may use its Secrets.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: decentsched-secrets}
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [get]}
{{- range .Values.rbac.secretNamespaces }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: decentsched-secrets, namespace: {{ quote . }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: decentsched-secrets}
subjects: {{ $operator }}
{{- end }}
