{{- /* A pod that runs the part's `commands` in turn, so all but the last are init containers. */}}
{{- define "postroom.backupPod" -}}
metadata:
  {{- include "postroom.podMetadata" . | nindent 2 }}
spec:
  serviceAccountName: {{ include "postroom.name" . }}
  restartPolicy: Never
  {{- include "postroom.pod" . | nindent 2 }}
  {{- range $kind, $commands := dict "initContainers" (initial .commands) "containers" (list (last .commands)) }}
  {{- if $commands }}
  {{ $kind }}:
    {{- range $commands }}
    - name: {{ first . | trimPrefix "--" }}
      {{- include "postroom.container" $ | nindent 6 }}
      args: {{ toJson . }}
      env:
        {{- include "postroom.env" $ | nindent 8 }}
        {{- with $.Values.backup.extraEnv }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      volumeMounts:
        {{- include "postroom.mounts" $ | nindent 8 }}
        - {name: backups, mountPath: {{ $.folder }}}
    {{- end }}
  {{- end }}
  {{- end }}
  volumes:
    {{- include "postroom.volumes" . | nindent 4 }}
    - name: backups
      persistentVolumeClaim: {claimName: {{ .Values.backup.persistence.existingClaim | default (include "postroom.name" .) | quote }}}
{{- end }}

{{- if (.Values.backup).enabled }}
{{- $own := .Values.backup }}
{{- $folder := "/var/lib/postroom/backups" }}
{{- $credentials := dict "POSTROOM_NATS_PASSWORD_FILE" "nats-password-policy" "POSTROOM_ADMIN_KEY_FILE" "admin-key" }}
{{- $part := merge (dict "name" "backup" "folder" $folder "credentials" $credentials) . }}
{{- $commands := dict
  "backup" (list (list "backup" $folder (print "--keep=" (int $own.keep))) (list "audit" (printf "--export=%s/audit" $folder)))
  "restore" (list (list "restore" (printf "%s/%s" $folder $own.restoreFrom | trimSuffix "/") (printf "--audit=%s/audit" $folder) "--replace"))
}}
{{ include "postroom.serviceAccount" $part }}
---
{{ include "postroom.networkPolicy" $part }}
{{- /* The restore is a CronJob that never runs by itself, so that `kubectl create job --from` can start one. */}}
{{- range $job := list "backup" "restore" }}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  {{- include "postroom.metadata" (merge (dict "name" $job) $) | nindent 2 }}
spec:
  schedule: {{ ternary $own.schedule "0 0 30 2 *" (eq $job "backup") | quote }}
  suspend: {{ eq $job "restore" }}
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: {{ ternary 2 0 (eq $job "backup") }}
      activeDeadlineSeconds: 7200
      template:
        {{- include "postroom.backupPod" (merge (dict "commands" (get $commands $job)) $part) | nindent 8 }}
{{- end }}
{{- if not $own.persistence.existingClaim }}
---
{{ include "postroom.keptClaim" (merge (dict "persistence" $own.persistence) $part) }}
---
{{- /* Most storage classes bind a claim only for a pod, and `helm --wait` waits until it is bound. A Job cannot be changed, so its name follows its pod. */}}
{{- $pod := include "postroom.backupPod" (merge (dict "commands" (list (list "--version"))) $part) }}
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "postroom.metadata" (merge (dict "name" (print "bind-" (sha256sum $pod | trunc 6))) .) | nindent 2 }}
spec:
  template:
    {{- $pod | nindent 4 }}
{{- end }}
{{- end }}
