{{- if .Values.mailroom.enabled }}
{{- $own := .Values.mailroom }}
{{- $part := merge (dict "name" "mailroom" "secret" $own.existingSecret "credentials" (dict "POSTROOM_API_KEY_FILE" "api-key")) . }}
{{- $name := include "postroom.name" $part }}
{{- $_ := set $part "checksums" (dict "postroom/rules-checksum" (sha256sum $own.rules)) }}
{{- $_ := set $part "accepts" (list (dict "from" .Values.networkPolicy.metricsFrom "ports" (list 8080))) }}
{{- $_ := set $part "reaches" (list .Values.networkPolicy.model) -}}
{{ include "postroom.serviceAccount" $part }}
---
{{ include "postroom.networkPolicy" $part }}
{{- if $own.rules }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "postroom.metadata" $part | nindent 2 }}
data:
  rules.yaml: {{ toJson $own.rules }}
{{- end }}
---
{{ include "postroom.keptClaim" (merge (dict "persistence" $own.persistence) $part) }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "postroom.metadata" $part | nindent 2 }}
spec:
  {{- /* One process writes the archive and its journal. */}}
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "postroom.selector" $part | nindent 6 }}
  template:
    metadata:
      {{- include "postroom.podMetadata" $part | nindent 6 }}
    spec:
      serviceAccountName: {{ $name }}
      terminationGracePeriodSeconds: {{ add .Values.drainSeconds 15 }}
      {{- include "postroom.pod" $part | nindent 6 }}
      containers:
        - name: mailroom
          {{- include "postroom.container" $part | nindent 10 }}
          args:
            - mailroom
            - run
            {{- if $own.rules }}
            - /etc/postroom/rules.yaml
            {{- end }}
            - --archive=/archive
            - --listen=0.0.0.0:8080
          env:
            {{- include "postroom.env" $part | nindent 12 }}
            - name: POSTROOM_MODEL_KEY
              valueFrom:
                secretKeyRef: {name: {{ quote $own.existingSecret }}, key: model-key, optional: true}
            {{- with $own.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: 8080}
          {{- /* No readiness probe: it takes no traffic, and `--wait` would hold back the job that creates its agent. */}}
          {{- include "postroom.liveness" $part | nindent 10 }}
          volumeMounts:
            {{- include "postroom.mounts" $part | nindent 12 }}
            - {name: archive, mountPath: /archive}
            {{- if $own.rules }}
            - {name: rules, mountPath: /etc/postroom, readOnly: true}
            {{- end }}
      volumes:
        {{- include "postroom.volumes" $part | nindent 8 }}
        - name: archive
          persistentVolumeClaim: {claimName: {{ $own.persistence.existingClaim | default $name | quote }}}
        {{- if $own.rules }}
        - name: rules
          configMap: {name: {{ $name }}}
        {{- end }}
{{- end }}
