{{- range $name, $spec := .Values.subsystems }}
---
apiVersion: decentsched.io/v1alpha1
kind: Subsystem
metadata: {name: {{ quote $name }}}
spec: {{ toJson $spec }}
{{- end }}
{{- range $site, $peer := .Values.peers }}
{{- range $peer.subsystems | default (list $site) }}
---
apiVersion: decentsched.io/v1alpha1
kind: Subsystem
metadata: {name: {{ quote . }}}
spec:
  peer: {{ pick $peer "address" "ca" | merge (dict "site" $site) | toJson }}
{{- end }}
{{- end }}
