{{- if and .Values.authority.issuerRef (not .Values.authority.existingSecret) }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: decentsched-authority, namespace: {{ .Release.Namespace }}}
spec:
  secretName: decentsched-authority
  # The operator watches Secrets with this label.
  secretTemplate: {labels: {decentsched.io/credential: authority}}
  isCA: true
  commonName: {{ printf "DecentSched site %s" .Values.site | trunc 64 | quote }}
  duration: 87600h
  # Peers and agents know the site by this key, so a renewal keeps it.
  privateKey: {algorithm: ECDSA, size: 256, encoding: PKCS8, rotationPolicy: Never}
  issuerRef: {{ toJson .Values.authority.issuerRef }}
{{- end }}
