{{- /* What the schema cannot say in words that name the fix. This file renders nothing. */}}
{{- with .Values }}
{{- if .nats.enabled }}
  {{- if .nats.url }}
    {{- fail "nats.url names an existing NATS, so set nats.enabled=false." }}
  {{- end }}
  {{- if and .nats.tls.enabled (not .nats.tls.certificateSecret) }}
    {{- fail "nats.tls.enabled needs nats.tls.certificateSecret." }}
  {{- end }}
  {{- if and (ne .nats.service.type "ClusterIP") (not .nats.tls.enabled) (not .nats.service.allowPlaintext) }}
    {{- fail "This nats.service.type would carry API keys and mail out of the cluster in plain text. Set nats.tls.enabled, or nats.service.allowPlaintext if the network is encrypted." }}
  {{- end }}
  {{- $size := .nats.persistence.size }}
  {{- $volumeMB := mul (regexFind "^[0-9]+" $size) (ternary 1048576 1024 (hasSuffix "Ti" $size)) }}
  {{- if le $volumeMB (int64 .streams.storageMB) }}
    {{- fail "nats.persistence.size must be larger than streams.storageMB. Raise both, and the upgrade grows the volumes." }}
  {{- end }}
{{- else }}
  {{- if not .nats.url }}
    {{- fail "nats.enabled=false needs nats.url." }}
  {{- end }}
  {{- if not .credentials.existingSecret }}
    {{- fail "An existing NATS must know the fleet's passwords, so set credentials.existingSecret. See docs/helm.md." }}
  {{- end }}
  {{- if .nats.encryption }}
    {{- fail "nats.encryption is for the release's own NATS. Set jetstream.key on the existing one." }}
  {{- end }}
  {{- if and .nats.tls.enabled (contains "nats://" .nats.url) }}
    {{- fail "nats.tls.enabled needs tls:// in nats.url." }}
  {{- end }}
{{- end }}
{{- if and (or .nats.tls.certificateSecret .nats.tls.caSecret) (not .nats.tls.enabled) }}
  {{- fail "nats.tls names a Secret, so set nats.tls.enabled=true." }}
{{- end }}
{{- if and .fleet.prune (not (and .fleet.allowRemove .fleet.tenants)) }}
  {{- fail "fleet.prune needs fleet.allowRemove and at least one tenant." }}
{{- end }}
{{- if and .ingress.enabled (not .ingress.host) }}
  {{- fail "ingress.enabled needs ingress.host." }}
{{- end }}
{{- if and .ingress.enabled (not .ingress.tlsSecret) (not .ingress.allowPlaintext) }}
  {{- /* The annotations by which AWS, Google, Azure, Traefik, OpenShift and nginx serve TLS with no Secret of the Ingress's. */}}
  {{- $terminates := "/(certificate-arn|managed-certificates|pre-shared-cert|appgw-ssl-certificate|router\\.tls(\\.certresolver)?|termination|force-ssl-redirect)$" }}
  {{- $secure := false }}
  {{- range $key, $value := .ingress.annotations }}
    {{- $secure = or $secure (and (regexMatch $terminates $key) (not (has $value (list "" "false")))) }}
  {{- end }}
  {{- if not $secure }}
    {{- fail "The Ingress would carry API keys and mail in plain text. Set ingress.tlsSecret, or ingress.allowPlaintext if TLS ends in front of it." }}
  {{- end }}
{{- end }}
{{- if and (not (.oidc).issuer) (or (.oidc).clientId (.oidc).operators) }}
  {{- fail "oidc.clientId and oidc.operators need oidc.issuer." }}
{{- end }}
{{- if and .mailroom.enabled (not .mailroom.existingSecret) }}
  {{- fail "mailroom.enabled needs mailroom.existingSecret, with an agent's key as api-key." }}
{{- end }}
{{- if ne (empty .test.mailFrom) (empty .test.mailTo) }}
  {{- fail "test.mailFrom and test.mailTo go together." }}
{{- end }}
{{- end }}
{{- range $name := append (splitList " " (include "postroom.services" .)) "mailroom" }}
  {{- $own := get $.Values $name }}
  {{- with $own.autoscaling }}
    {{- if and .enabled (gt (int .minReplicas) (int .maxReplicas)) }}
      {{- fail (printf "%s.autoscaling.minReplicas is above maxReplicas." $name) }}
    {{- end }}
  {{- end }}
  {{- range $own.extraEnv }}
    {{- if and .value (regexMatch "^POSTROOM_.*(PASSWORD|KEY|SEED|SECRET|SECRET_ID|TOKEN)$" .name) }}
      {{- fail (printf "%s.extraEnv: %s is a secret, so give it with valueFrom.secretKeyRef." $name .name) }}
    {{- end }}
  {{- end }}
{{- end }}
