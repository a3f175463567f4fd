{{/* What every pod and every container has. Each takes a part. */}}

{{/* The part's own values: those under its name, or for a job those under `jobs`. */}}
{{- define "postroom.own" -}}
{{ toYaml (get .Values (ternary "jobs" .name (has .name (list "credentials" "volumes" "fleet" "test")))) }}
{{- end }}

{{- define "postroom.podMetadata" -}}
{{- $own := include "postroom.own" . | fromYaml -}}
labels:
  {{- toYaml (merge (include "postroom.selector" . | fromYaml) ($own.podLabels | default dict) .Values.podLabels (.Values.commonLabels | default dict)) | nindent 2 }}
annotations:
  {{- $revision := dict "postroom/credentials-revision" (toString .Values.credentials.revision) }}
  {{- toYaml (merge $revision (.checksums | default dict) ($own.podAnnotations | default dict) .Values.podAnnotations) | nindent 2 }}
{{- end }}

{{- define "postroom.pod" -}}
automountServiceAccountToken: false
{{- /* A Service named postroom-… would otherwise set POSTROOM_… variables in every container. */}}
enableServiceLinks: false
{{- $own := include "postroom.own" . | fromYaml }}
{{- range $key := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
{{- with get $own $key | default (get $.Values $key) }}
{{ toYaml (dict $key .) }}
{{- end }}
{{- end }}
securityContext:
  {{- toYaml .Values.podSecurityContext | nindent 2 }}
{{- end }}

{{- define "postroom.spread" -}}
topologySpreadConstraints:
  {{- with (include "postroom.own" . | fromYaml).topologySpreadConstraints }}
  {{- toYaml . | nindent 2 }}
  {{- else }}
  {{- range .Values.spreadOver }}
  - topologyKey: {{ . | quote }}
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels:
        {{- include "postroom.selector" $ | nindent 8 }}
  {{- else }} []
  {{- end }}
  {{- end }}
{{- end }}

{{/* The resources are those of the part's name, or else those of the jobs. */}}
{{- define "postroom.container" -}}
{{- $image := .Values.image }}
{{- $version := ternary (printf "@%s" $image.digest) (printf ":%s" ($image.tag | default .Chart.AppVersion)) (ne $image.digest "") -}}
image: {{ .image | default (print $image.repository $version) | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
resources:
  {{- toYaml (ternary (get .Values.resources .name) .Values.resources.jobs (hasKey .Values.resources .name)) | nindent 2 }}
{{- end }}

{{/* /healthz says only that the process runs, so no outage of NATS, Vault or a provider restarts a pod. */}}
{{- define "postroom.liveness" -}}
startupProbe:
  httpGet: {path: /healthz, port: metrics}
  periodSeconds: 2
  timeoutSeconds: 2
  failureThreshold: 60
livenessProbe:
  httpGet: {path: /healthz, port: metrics}
  periodSeconds: 10
  timeoutSeconds: 5
  failureThreshold: 6
{{- end }}

{{/*
A pod's files, and the variables that name them, all from the part's `credentials` (a variable for each key of the
Secret) and `authorities` (a variable for each Secret with a ca.crt). A pod gets no key that it does not name.
*/}}
{{- define "postroom.authorities" -}}
{{- $nats := dict "POSTROOM_NATS_CA_FILE" (ternary .Values.nats.tls.caSecret "" .Values.nats.tls.enabled) }}
{{- $named := dict }}
{{- range $variable, $secret := merge $nats (.authorities | default dict) }}
{{- if $secret }}{{ $_ := set $named $variable $secret }}{{ end }}
{{- end }}
{{- toYaml $named }}
{{- end }}

{{- define "postroom.authorityFile" -}}
{{ . | trimPrefix "POSTROOM_" | trimSuffix "_FILE" | lower | replace "_" "-" }}.crt
{{- end }}

{{- define "postroom.env" -}}
- {name: POSTROOM_URL, value: {{ include "postroom.natsUrl" . | quote }}}
{{- range $variable, $key := .credentials }}
- {name: {{ $variable }}, value: /run/postroom/{{ $key }}}
{{- end }}
{{- range $variable, $_ := include "postroom.authorities" . | fromYaml }}
- {name: {{ $variable }}, value: /run/postroom/{{ include "postroom.authorityFile" $variable }}}
{{- end }}
{{- end }}

{{- define "postroom.extraMounts" -}}
{{- with (include "postroom.own" . | fromYaml).extraVolumeMounts }}{{ toYaml . }}{{ end }}
{{- end }}

{{- define "postroom.extraVolumes" -}}
{{- with (include "postroom.own" . | fromYaml).extraVolumes }}{{ toYaml . }}{{ end }}
{{- end }}

{{- define "postroom.mounts" -}}
- {name: secrets, mountPath: /run/postroom, readOnly: true}
- {name: tmp, mountPath: /tmp}
{{ include "postroom.extraMounts" . }}
{{- end }}

{{- define "postroom.volumes" -}}
{{ include "postroom.extraVolumes" . }}
- name: tmp
  emptyDir: {medium: Memory, sizeLimit: 64Mi}
- name: secrets
  projected:
    defaultMode: 0440
    sources:
      - secret:
          name: {{ .secret | default (include "postroom.credentials" .) | quote }}
          items:
            {{- range $_, $key := .credentials }}
            - {key: {{ $key }}, path: {{ $key }}}
            {{- end }}
      {{- range $variable, $secret := include "postroom.authorities" . | fromYaml }}
      - secret:
          name: {{ $secret | quote }}
          items: [{key: ca.crt, path: {{ include "postroom.authorityFile" $variable }}}]
      {{- end }}
      {{- if eq .name "leases" }}
      - serviceAccountToken:
          path: vault-jwt
          expirationSeconds: 600
          {{- with .Values.vault.audience }}
          audience: {{ . | quote }}
          {{- end }}
      {{- end }}
{{- end }}

{{- define "postroom.serviceAccount" -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- $annotations := merge (dict) (.annotations | default dict) (dig "serviceAccount" "annotations" dict (include "postroom.own" . | fromYaml)) }}
  {{- include "postroom.metadata" (merge (dict "annotations" $annotations) (omit . "annotations")) | nindent 2 }}
automountServiceAccountToken: false
{{- end }}

{{- define "postroom.disruptionBudget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "postroom.metadata" . | nindent 2 }}
spec:
  maxUnavailable: {{ .maxUnavailable }}
  {{- /* An outage of Vault or NATS makes pods unready, which must not block the draining of a node. */}}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "postroom.selector" . | nindent 6 }}
{{- end }}

{{/* The claim for the part's `persistence`, unless that names an existing one. It outlives the release. */}}
{{- define "postroom.keptClaim" -}}
{{- if not .persistence.existingClaim }}
{{- $keep := dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Prune=false,Delete=false" -}}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "postroom.metadata" (merge (dict "annotations" $keep) .) | nindent 2 }}
spec:
  accessModes: [ReadWriteOnce]
  {{- with .persistence.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ .persistence.size }}}
{{- end }}
{{- end }}
