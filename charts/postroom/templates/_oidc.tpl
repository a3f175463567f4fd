{{/* The identity provider's settings, for policy or the gateway. Takes a part. */}}
{{- define "postroom.oidcEnv" -}}
{{- $oidc := .Values.oidc }}
{{- $settings := dict "ISSUER" $oidc.issuer "CLIENT_ID" $oidc.clientId "AUDIENCES" (join "," $oidc.audiences) "MCP_AUDIENCES" (join "," $oidc.mcpAudiences) }}
{{- if eq .name "policy" }}
{{- $settings = merge $settings (dict "OPERATORS" (join "," $oidc.operators) "GROUPS_CLAIM" $oidc.groupsClaim) }}
{{- else }}
{{- $settings = merge $settings (dict "SCOPES" (join " " $oidc.scopes) "MCP_SCOPES" (join " " $oidc.mcpScopes)) }}
- {name: POSTROOM_PUBLIC_URL, value: {{ include "postroom.publicUrl" . | quote }}}
{{- with $oidc.existingSecret }}
- name: POSTROOM_OIDC_CLIENT_SECRET
  valueFrom:
    secretKeyRef: {name: {{ quote . }}, key: client-secret}
{{- end }}
{{- end }}
{{- range $name, $value := $settings }}
{{- if $value }}
- {name: POSTROOM_OIDC_{{ $name }}, value: {{ quote $value }}}
{{- end }}
{{- end }}
{{- end }}
