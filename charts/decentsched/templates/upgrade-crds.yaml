{{- /* Helm installs crds/ once and never deletes it, but does not upgrade it either. These rights last only for the upgrade. */}}
{{- define "hook" -}}
annotations:
  helm.sh/hook: pre-upgrade
  helm.sh/hook-weight: {{ quote . }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: decentsched-crds
  namespace: {{ .Release.Namespace }}
  {{- include "hook" 0 | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: decentsched-crds
  {{- include "hook" 0 | nindent 2 }}
rules:
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [jobs.decentsched.io, subsystems.decentsched.io, checkpoints.decentsched.io]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: decentsched-crds
  {{- include "hook" 0 | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: decentsched-crds}
subjects: [{kind: ServiceAccount, name: decentsched-crds, namespace: {{ .Release.Namespace }}}]
---
apiVersion: batch/v1
kind: Job
metadata:
  name: decentsched-crds
  namespace: {{ .Release.Namespace }}
  {{- include "hook" 1 | nindent 2 }}
spec:
  backoffLimit: 3
  template:
    spec:
      serviceAccountName: decentsched-crds
      restartPolicy: Never
      {{- include "pod" . | nindent 6 }}
      containers:
        - name: crds
          {{- include "image" . | nindent 10 }}
          args: [apply-crds]
          resources: {{ toJson .Values.resources }}
