{{- $part := merge (dict "name" "test" "credentials" (dict "POSTROOM_ADMIN_KEY_FILE" "admin-key")) . }}
{{- $gateway := merge (dict "name" "gateway") . }}
{{- $_ := set $part "reaches" (list (dict "to" (list (include "postroom.peer" $gateway | fromYaml)) "ports" (list 8000))) }}
{{- $hook := dict "helm.sh/hook" "test" "helm.sh/hook-delete-policy" "before-hook-creation" }}
{{- $pod := include "postroom.podMetadata" $part | fromYaml -}}
{{ include "postroom.networkPolicy" $part }}
---
apiVersion: v1
kind: Pod
metadata:
  {{- include "postroom.metadata" (merge (dict "labels" $pod.labels "annotations" (merge $hook $pod.annotations)) $part) | nindent 2 }}
spec:
  restartPolicy: Never
  {{- include "postroom.pod" $part | nindent 2 }}
  containers:
    - name: selftest
      {{- include "postroom.container" $part | nindent 6 }}
      args:
        - selftest
        {{- if or .Values.gateway.autoscaling.enabled (int .Values.gateway.replicas) }}
        - --gateway=http://{{ include "postroom.name" $gateway }}.{{ .Release.Namespace }}.svc:80
        {{- end }}
        {{- if .Values.test.mailFrom }}
        - {{ printf "--from=%s" .Values.test.mailFrom | quote }}
        - {{ printf "--to=%s" .Values.test.mailTo | quote }}
        {{- end }}
      env:
        {{- include "postroom.env" $part | nindent 8 }}
      volumeMounts:
        {{- include "postroom.mounts" $part | nindent 8 }}
  volumes:
    {{- include "postroom.volumes" $part | nindent 4 }}
