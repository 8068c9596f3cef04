{{- $store := .Values.store }}
{{- if and (gt (int .Values.replicas) 1) (not $store.existingClaim) (ne $store.accessMode "ReadWriteMany") }}
{{- fail "two replicas share one store: set store.accessMode to ReadWriteMany, or store.existingClaim" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: decentsched
  namespace: {{ .Release.Namespace }}
  labels: {{- include "selector" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  # Jobs run on while no operator does, and a volume may fit only one pod.
  strategy: {type: {{ gt (int .Values.replicas) 1 | ternary "RollingUpdate" "Recreate" }}}
  selector:
    matchLabels: {{- include "selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "selector" . | nindent 8 }}
      annotations: {{ merge (dict) .Values.podAnnotations (dict "prometheus.io/scrape" "true" "prometheus.io/port" "9090") | toJson }}
    spec:
      serviceAccountName: operator
      {{- include "pod" . | nindent 6 }}
      affinity: {{ toJson .Values.affinity }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "selector" . | nindent 14 }}
      containers:
        - name: operator
          {{- include "image" . | nindent 10 }}
          args:
            - run
            - --store=/var/lib/decentsched/store
            - --health-listen=0.0.0.0:9090
            {{- $options := dict "s3" $store.s3.url "store-quota" $store.quota "job-quota" $store.jobQuota "private-hosts" (join "," .Values.privateHosts) "authority" (include "authority" .) }}
            {{- range $name, $value := $options }}
            {{- if $value }}
            - {{ printf "--%s=%s" $name $value | quote }}
            {{- end }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - {name: DECENT_SITE, value: {{ quote .Values.site }}}
            - {name: DECENT_NAMESPACE, value: {{ quote .Release.Namespace }}}
            - {name: DECENT_LOG, value: {{ .Values.logFormat }}}
            - {name: DECENT_REPLICA, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: DECENT_POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            {{- range .Values.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          {{- with $store.s3.secret }}
          envFrom: [{secretRef: {name: {{ quote . }}}}]
          {{- end }}
          ports:
            - {name: peers, containerPort: 7443}
            - {name: results, containerPort: 8443}
            - {name: health, containerPort: 9090}
          startupProbe: {httpGet: {path: /readyz, port: health}, periodSeconds: 1, failureThreshold: 600}
          readinessProbe: {httpGet: {path: /readyz, port: health}, periodSeconds: 5, timeoutSeconds: 5}
          livenessProbe: {httpGet: {path: /healthz, port: health}, periodSeconds: 20, timeoutSeconds: 10, failureThreshold: 6}
          resources: {{ toJson .Values.resources }}
          volumeMounts: [{name: store, mountPath: /var/lib/decentsched}]
      volumes:
        - name: store
          persistentVolumeClaim: {claimName: {{ $store.existingClaim | default "decentsched-store" | quote }}}
{{- if not $store.existingClaim }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: decentsched-store
  namespace: {{ .Release.Namespace }}
  annotations: {helm.sh/resource-policy: keep, argocd.argoproj.io/sync-options: "Prune=false,Delete=false"}
spec:
  accessModes: [{{ $store.accessMode }}]
  resources: {requests: {storage: {{ quote $store.size }}}}
  {{- with $store.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
{{- end }}
{{- if gt (int .Values.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: decentsched, namespace: {{ .Release.Namespace }}}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "selector" . | nindent 6 }}
{{- end }}
