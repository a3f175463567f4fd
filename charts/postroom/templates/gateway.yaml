{{- $part := merge (dict "name" "gateway") . -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "postroom.metadata" (merge (dict "annotations" .Values.gateway.service.annotations) $part) | nindent 2 }}
spec:
  type: {{ .Values.gateway.service.type }}
  selector:
    {{- include "postroom.selector" $part | nindent 4 }}
  ports:
    - {name: http, port: 80, targetPort: http}
---
{{- /* The gateway passes what is given at a connect link straight to leases, past policy and NATS. */}}
{{- $leases := merge (dict "name" "leases") . }}
apiVersion: v1
kind: Service
metadata:
  {{- include "postroom.metadata" $leases | nindent 2 }}
spec:
  selector:
    {{- include "postroom.selector" $leases | nindent 4 }}
  ports:
    - {name: http, port: 8080, targetPort: metrics}
{{- if .Values.ingress.enabled }}
{{- $ingress := .Values.ingress }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "postroom.metadata" (merge (dict "annotations" $ingress.annotations) $part) | nindent 2 }}
spec:
  {{- with $ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with $ingress.tlsSecret }}
  tls: [{hosts: [{{ quote $ingress.host }}], secretName: {{ quote . }}}]
  {{- end }}
  rules:
    - host: {{ quote $ingress.host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: {{ include "postroom.name" $part }}, port: {name: http}}
{{- end }}
