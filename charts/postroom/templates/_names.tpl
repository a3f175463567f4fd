{{/*
Most templates here take a "part": the root context with `name`, the component's, added to it.
*/}}

{{- define "postroom.services" -}}
worker policy sender leases gateway
{{- $auto := and .Values.nats.enabled (not .Values.credentials.existingSecret) }}
{{- $enabled := (.Values.webhooks).enabled }}
{{- if ternary $auto $enabled (eq (toString $enabled) "auto") }} webhooks{{ end }}
{{- end }}

{{/* Short enough for the longest suffix, and for the hash that a StatefulSet adds to its pods' labels. */}}
{{- define "postroom.fullname" -}}
{{- $name := ternary .Release.Name (printf "%s-postroom" .Release.Name) (contains "postroom" .Release.Name) }}
{{- if gt (len $name) 40 }}
{{- $name = printf "%s-%s" (trunc 33 $name | trimSuffix "-") (sha256sum $name | trunc 6) }}
{{- end }}
{{- .Values.fullnameOverride | default $name }}
{{- end }}

{{- define "postroom.name" -}}{{ include "postroom.fullname" . }}-{{ .name }}{{- end }}

{{- define "postroom.releaseSelector" -}}
app.kubernetes.io/name: postroom
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "postroom.selector" -}}
{{ include "postroom.releaseSelector" . }}
app.kubernetes.io/component: {{ .name }}
{{- end }}

{{- define "postroom.metadata" -}}
name: {{ include "postroom.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- $chart := printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
  {{- $origin := dict "app.kubernetes.io/version" .Chart.AppVersion "app.kubernetes.io/managed-by" .Release.Service "helm.sh/chart" $chart }}
  {{- toYaml (merge (include "postroom.selector" . | fromYaml) $origin (.labels | default dict) (.Values.commonLabels | default dict)) | nindent 2 }}
{{- with .annotations }}
annotations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{- define "postroom.credentials" -}}
{{ .Values.credentials.existingSecret | default (printf "%s-credentials" (include "postroom.fullname" .)) }}
{{- end }}

{{/* The job can add nothing to a Secret that an earlier release made, so this password has one of its own. */}}
{{- define "postroom.webhooksCredentials" -}}
{{ .Values.credentials.existingSecret | default (printf "%s-webhooks" (include "postroom.fullname" .)) }}
{{- end }}

{{- define "postroom.natsUrl" -}}
{{- if .Values.nats.enabled -}}
{{ ternary "tls" "nats" .Values.nats.tls.enabled }}://{{ include "postroom.fullname" . }}-nats.{{ .Release.Namespace }}.svc:4222
{{- else -}}
{{ .Values.nats.url }}
{{- end }}
{{- end }}

{{- define "postroom.publicUrl" -}}
{{- if .Values.publicUrl -}}
{{ trimSuffix "/" .Values.publicUrl }}
{{- else if .Values.ingress.enabled -}}
https://{{ .Values.ingress.host }}
{{- else -}}
http://{{ include "postroom.fullname" . }}-gateway.{{ .Release.Namespace }}.svc
{{- end }}
{{- end }}
