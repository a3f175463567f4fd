{{- if and .Values.fleet.tenants (not (.Values.backup).restoring) }}
{{- $part := merge (dict "name" "fleet" "credentials" (dict "POSTROOM_ADMIN_KEY_FILE" "admin-key")) . }}
{{- $hook := dict "helm.sh/hook" "post-install,post-upgrade,post-rollback" "helm.sh/hook-delete-policy" "before-hook-creation" -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "postroom.metadata" $part | nindent 2 }}
data:
  fleet.yaml: |
    {{- toYaml (dict "tenants" .Values.fleet.tenants) | nindent 4 }}
---
{{ include "postroom.networkPolicy" $part }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "postroom.metadata" (merge (dict "annotations" $hook) $part) | nindent 2 }}
spec:
  {{- /* A second try finishes an apply that was cut short. A refused file stays refused. */}}
  backoffLimit: 2
  activeDeadlineSeconds: 1200
  {{- /* Its log says what changed, so it stays for a day. */}}
  ttlSecondsAfterFinished: 86400
  template:
    metadata:
      {{- include "postroom.podMetadata" $part | nindent 6 }}
    spec:
      restartPolicy: Never
      {{- include "postroom.pod" $part | nindent 6 }}
      initContainers:
        - name: wait
          {{- include "postroom.container" $part | nindent 10 }}
          args: [setup, wait]
          env:
            {{- include "postroom.env" $part | nindent 12 }}
          volumeMounts:
            {{- include "postroom.mounts" $part | nindent 12 }}
      containers:
        - name: apply
          {{- include "postroom.container" $part | nindent 10 }}
          args:
            - apply
            - /etc/postroom/fleet.yaml
            {{- if .Values.fleet.prune }}
            - --prune
            {{- end }}
            {{- if .Values.fleet.allowRemove }}
            - --allow-remove
            {{- end }}
          env:
            {{- include "postroom.env" $part | nindent 12 }}
          volumeMounts:
            {{- include "postroom.mounts" $part | nindent 12 }}
            - {name: fleet, mountPath: /etc/postroom, readOnly: true}
      volumes:
        {{- include "postroom.volumes" $part | nindent 8 }}
        - name: fleet
          configMap: {name: {{ include "postroom.name" $part }}}
{{- end }}
