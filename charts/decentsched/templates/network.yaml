{{- $expose := .Values.expose }}
{{- /* Callers ask for this name, whatever address they dial. */}}
{{- $serverName := printf "%s.operator.decentsched" .Values.site }}
apiVersion: v1
kind: Service
metadata: {name: decentsched, namespace: {{ .Release.Namespace }}}
spec:
  selector: {{- include "selector" . | nindent 4 }}
  ports: [{name: results, port: 8443, targetPort: results}]
---
apiVersion: v1
kind: Service
metadata:
  name: decentsched-peers
  namespace: {{ .Release.Namespace }}
  annotations: {{ toJson $expose.annotations }}
spec:
  type: {{ $expose.type }}
  selector: {{- include "selector" . | nindent 4 }}
  ports: [{name: peers, port: {{ $expose.port }}, targetPort: peers}]
{{- with $expose.tlsRoute }}
---
apiVersion: gateway.networking.k8s.io/v1alpha2
kind: TLSRoute
metadata: {name: decentsched, namespace: {{ $.Release.Namespace }}}
spec:
  parentRefs: {{ toJson . }}
  hostnames: [{{ quote $serverName }}]
  rules: [{backendRefs: [{name: decentsched-peers, port: {{ $expose.port }}}]}]
{{- end }}
{{- with $expose.ingressClass }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: decentsched
  namespace: {{ $.Release.Namespace }}
  annotations: {nginx.ingress.kubernetes.io/ssl-passthrough: "true"}
spec:
  ingressClassName: {{ quote . }}
  rules:
    - host: {{ quote $serverName }}
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {service: {name: decentsched-peers, port: {name: peers}}}}
{{- end }}
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: decentsched, namespace: {{ .Release.Namespace }}}
spec:
  podSelector:
    matchLabels: {{- include "selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    {{- range $port, $who := dict "peers" "peers" "results" "apiserver" "health" "metrics" }}
    - ports: [{port: {{ $port }}}]
      {{- with get $.Values.networkPolicy $who }}
      from: {{ toJson . }}
      {{- end }}
    {{- end }}
    # A standby passes connections on to the leader.
    - from:
        - podSelector:
            matchLabels: {{- include "selector" . | nindent 14 }}
{{- end }}
