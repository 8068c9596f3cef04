{{/* A Kubernetes cluster is one site, so no name holds the release's. */}}
{{- define "selector" -}}
app.kubernetes.io/name: decentsched
app.kubernetes.io/component: operator
{{- end }}

{{- define "image" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- define "pod" -}}
enableServiceLinks: false
securityContext: {{ merge (dict "runAsNonRoot" true "fsGroupChangePolicy" "OnRootMismatch" "seccompProfile" (dict "type" "RuntimeDefault")) .Values.podSecurityContext | toJson }}
imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations: {{ toJson .Values.tolerations }}
{{- with .Values.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
{{- end }}

{{- define "authority" -}}
{{- .Values.authority.existingSecret | default (empty .Values.authority.issuerRef | ternary "" "decentsched-authority") }}
{{- end }}
