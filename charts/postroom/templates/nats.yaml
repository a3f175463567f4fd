{{- if .Values.nats.enabled }}
{{- $nats := .Values.nats }}
{{- $part := merge (dict "name" "nats" "maxUnavailable" 1) . }}
{{- $name := include "postroom.name" $part }}
{{- $domain := printf "%s-nodes.%s.svc" $name .Release.Namespace }}
{{- $nodes := list (include "postroom.peer" $part | fromYaml) }}
{{- $release := dict "podSelector" (dict "matchLabels" (include "postroom.releaseSelector" . | fromYaml)) }}
{{- $clients := ternary (list) (append .Values.networkPolicy.natsFrom $release) (empty .Values.networkPolicy.natsFrom) }}
{{- $_ := set $part "alone" true }}
{{- $_ := set $part "accepts" (list (dict "from" $clients "ports" (list 4222)) (dict "from" $nodes "ports" (list 6222))) }}
{{- $_ := set $part "reaches" (list (dict "to" $nodes "ports" (list 6222))) -}}
{{ include "postroom.serviceAccount" $part }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "postroom.metadata" (merge (dict "annotations" $nats.service.annotations) $part) | nindent 2 }}
spec:
  type: {{ $nats.service.type }}
  selector:
    {{- include "postroom.selector" $part | nindent 4 }}
  ports:
    - {name: nats, port: 4222, targetPort: nats, appProtocol: tcp}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "postroom.metadata" (merge (dict "name" "nats-nodes") .) | nindent 2 }}
spec:
  clusterIP: None
  {{- /* A node is not ready before it has found the others. */}}
  publishNotReadyAddresses: true
  selector:
    {{- include "postroom.selector" $part | nindent 4 }}
  ports:
    - {name: cluster, port: 6222, targetPort: cluster, appProtocol: tcp}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "postroom.metadata" $part | nindent 2 }}
spec:
  serviceName: {{ $name }}-nodes
  replicas: {{ int $nats.replicas }}
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "postroom.selector" $part | nindent 6 }}
  template:
    metadata:
      {{- include "postroom.podMetadata" $part | nindent 6 }}
    spec:
      serviceAccountName: {{ $name }}
      terminationGracePeriodSeconds: 60
      {{- include "postroom.pod" $part | nindent 6 }}
      {{- include "postroom.spread" $part | nindent 6 }}
      initContainers:
        {{- /* Postroom's own image writes the configuration, so the permissions are always those of its version. */}}
        - name: config
          {{- include "postroom.container" (merge (dict "name" "config") .) | nindent 10 }}
          args:
            - nats-config
            - --credentials=/run/postroom
            - --output=/etc/nats/nats.conf
            - --store-dir=/data
            - --name=$(POD_NAME)
            {{- if gt (int $nats.replicas) 1 }}
            - --advertise=$(POD_NAME).{{ $domain }}:6222
            {{- range until (int $nats.replicas) }}
            - --peer={{ $name }}-{{ . }}.{{ $domain }}:6222
            {{- end }}
            {{- end }}
            {{- if $nats.tls.enabled }}
            - --tls-cert=/run/tls/tls.crt
            - --tls-key=/run/tls/tls.key
            {{- if $nats.tls.caSecret }}
            - --tls-ca=/run/tls/ca.crt
            {{- end }}
            {{- end }}
            {{- if $nats.encryption }}
            - --encrypt
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
          volumeMounts:
            - {name: credentials, mountPath: /run/postroom, readOnly: true}
            - {name: config, mountPath: /etc/nats}
      containers:
        - name: nats
          {{- include "postroom.container" (merge (dict "image" $nats.image) $part) | nindent 10 }}
          command: [nats-server, --config, /etc/nats/nats.conf]
          ports:
            - {name: nats, containerPort: 4222}
            - {name: cluster, containerPort: 6222}
            - {name: monitor, containerPort: 8222}
          {{- /* Plain /healthz holds once this node's streams have caught up, so a rollout never costs the quorum. */}}
          startupProbe:
            httpGet: {path: /healthz, port: monitor}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 180
          readinessProbe:
            httpGet: {path: "/healthz?js-server-only=true", port: monitor}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: "/healthz?js-enabled-only=true", port: monitor}
            periodSeconds: 20
            timeoutSeconds: 5
          volumeMounts:
            - {name: config, mountPath: /etc/nats, readOnly: true}
            - {name: data, mountPath: /data}
            {{- if $nats.tls.enabled }}
            - {name: tls, mountPath: /run/tls, readOnly: true}
            {{- end }}
            {{- include "postroom.extraMounts" $part | nindent 12 }}
      volumes:
        {{- include "postroom.extraVolumes" $part | nindent 8 }}
        - name: config
          emptyDir: {medium: Memory, sizeLimit: 1Mi}
        - name: credentials
          projected:
            defaultMode: 0440
            sources:
              - secret:
                  name: {{ include "postroom.credentials" . | quote }}
                  {{- /* The previous encryption key is there only during a single node's rotation. `nats-config` names any other that is missing. */}}
                  optional: true
                  items:
                    {{- range list "worker" "policy" "sender" "leases" "route" }}
                    - {key: nats-password-{{ . }}, path: nats-password-{{ . }}}
                    {{- end }}
                    {{- range list "callout-seed" "nats-encryption-key" "nats-encryption-key-previous" }}
                    - {key: {{ . }}, path: {{ . }}}
                    {{- end }}
              - secret:
                  name: {{ include "postroom.webhooksCredentials" . | quote }}
                  optional: true
                  items: [{key: nats-password-webhooks, path: nats-password-webhooks}]
        {{- if $nats.tls.enabled }}
        - name: tls
          projected:
            defaultMode: 0440
            sources:
              - secret:
                  name: {{ quote $nats.tls.certificateSecret }}
                  items: [{key: tls.crt, path: tls.crt}, {key: tls.key, path: tls.key}]
              {{- with $nats.tls.caSecret }}
              - secret:
                  name: {{ quote . }}
                  items: [{key: ca.crt, path: ca.crt}]
              {{- end }}
        {{- end }}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $nats.persistence.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ $nats.persistence.size }}}
---
{{ include "postroom.disruptionBudget" $part }}
---
{{ include "postroom.networkPolicy" $part }}
{{- end }}
