{{- /* The services. What sets each apart is in these tables. */}}
{{- $network := .Values.networkPolicy }}
{{- $vault := include "postroom.vaultRule" . | fromYaml }}
{{- /* `helm upgrade --reuse-values` leaves out the values that the installed release did not have. */}}
{{- $_ := merge .Values (dict "tenantHosts" (dict "allow" list "deny" list "insecure" false)) }}
{{- $reaches := dict
  "worker" (list $vault $network.imap)
  "sender" (list $vault $network.smtp)
  "leases" (list $vault $network.oauth)
}}
{{- $credentials := dict
  "worker" (dict "POSTROOM_NATS_PASSWORD_FILE" "nats-password-worker")
  "sender" (dict "POSTROOM_NATS_PASSWORD_FILE" "nats-password-sender")
  "leases" (dict "POSTROOM_NATS_PASSWORD_FILE" "nats-password-leases")
  "webhooks" (dict "POSTROOM_NATS_PASSWORD_FILE" "nats-password-webhooks")
  "policy" (dict "POSTROOM_NATS_PASSWORD_FILE" "nats-password-policy" "POSTROOM_ADMIN_KEY_FILE" "admin-key" "POSTROOM_CALLOUT_SEED_FILE" "callout-seed")
  "gateway" (dict "POSTROOM_CONSOLE_SECRET_FILE" "console-secret")
}}
{{- range $name := splitList " " (include "postroom.services" .) }}
{{- $own := get $.Values $name }}
{{- $usesVault := hasKey $reaches $name }}
{{- $part := merge (dict "name" $name "credentials" (get $credentials $name) "maxUnavailable" $own.maxUnavailable) $ }}
{{- $_ := set $part "reaches" (get $reaches $name) }}
{{- $_ := set $part "accepts" (list (dict "from" $network.metricsFrom "ports" (list 8080))) }}
{{- if $usesVault }}
{{- $_ := set $part "authorities" (dict "POSTROOM_CA_FILE" $.Values.mail.caSecret "POSTROOM_VAULT_CA_FILE" $.Values.vault.caSecret) }}
{{- end }}
{{- $usesOidc := and ($.Values.oidc).issuer (has $name (list "policy" "gateway")) }}
{{- if $usesOidc }}
{{- $_ := set $part "authorities" (dict "POSTROOM_OIDC_CA_FILE" $.Values.oidc.caSecret) }}
{{- $_ := set $part "reaches" (list $network.oidc) }}
{{- end }}
{{- if eq $name "gateway" }}
{{- $test := include "postroom.peer" (merge (dict "name" "test") $) | fromYaml }}
{{- $from := ternary (list) (append $network.gatewayFrom $test) (empty $network.gatewayFrom) }}
{{- $_ := set $part "accepts" (append $part.accepts (dict "from" $from "ports" (list 8000))) }}
{{- $leases := include "postroom.peer" (merge (dict "name" "leases") $) | fromYaml }}
{{- $_ := set $part "reaches" (append ($part.reaches | default list) (dict "to" (list $leases) "ports" (list 8080))) }}
{{- else if eq $name "webhooks" }}
{{- $_ := set $part "reaches" (list $network.webhooks) }}
{{- $_ := set $part "secret" (include "postroom.webhooksCredentials" $) }}
{{- $_ := set $part "authorities" (dict "POSTROOM_CA_FILE" $own.caSecret) }}
{{- else if eq $name "leases" }}
{{- $gateway := include "postroom.peer" (merge (dict "name" "gateway") $) | fromYaml }}
{{- $_ := set $part "accepts" (append $part.accepts (dict "from" (list $gateway) "ports" (list 8080))) }}
{{- end }}
---
{{ include "postroom.serviceAccount" $part }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "postroom.metadata" $part | nindent 2 }}
spec:
  {{- if ($.Values.backup).restoring }}
  replicas: 0
  {{- else if not $own.autoscaling.enabled }}
  replicas: {{ int $own.replicas }}
  {{- end }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "postroom.selector" $part | nindent 6 }}
  template:
    metadata:
      {{- include "postroom.podMetadata" $part | nindent 6 }}
    spec:
      serviceAccountName: {{ include "postroom.name" $part }}
      terminationGracePeriodSeconds: {{ add $.Values.drainSeconds 15 }}
      {{- include "postroom.pod" $part | nindent 6 }}
      {{- include "postroom.spread" $part | nindent 6 }}
      containers:
        - name: {{ $name }}
          {{- include "postroom.container" $part | nindent 10 }}
          args: [serve, {{ $name }}]
          env:
            {{- include "postroom.env" $part | nindent 12 }}
            - {name: POSTROOM_LISTEN, value: "0.0.0.0:8080"}
            - {name: POSTROOM_LOG_LEVEL, value: {{ $.Values.logLevel }}}
            - {name: POSTROOM_DRAIN_SECONDS, value: "{{ int $.Values.drainSeconds }}"}
            {{- if ne $name "gateway" }}
            - {name: POSTROOM_TENANT_HOSTS_ALLOW, value: {{ join " " $.Values.tenantHosts.allow | quote }}}
            - {name: POSTROOM_TENANT_HOSTS_DENY, value: {{ join " " $.Values.tenantHosts.deny | quote }}}
            - {name: POSTROOM_TENANT_HOSTS_INSECURE, value: "{{ $.Values.tenantHosts.insecure }}"}
            {{- end }}
            {{- if $usesVault }}
            - {name: POSTROOM_VAULT_ADDR, value: {{ trimSuffix "/" $.Values.vault.address | quote }}}
            - {name: POSTROOM_VAULT_MOUNT, value: {{ quote $.Values.vault.mount }}}
            {{- with $.Values.vault.namespace }}
            - {name: POSTROOM_VAULT_NAMESPACE, value: {{ quote . }}}
            {{- end }}
            {{- end }}
            {{- if eq $name "leases" }}
            - {name: POSTROOM_PUBLIC_URL, value: {{ include "postroom.publicUrl" $ | quote }}}
            - {name: POSTROOM_VAULT_KUBERNETES_ROLE, value: {{ quote $.Values.vault.role }}}
            - {name: POSTROOM_VAULT_KUBERNETES_MOUNT, value: {{ quote $.Values.vault.authMount }}}
            - {name: POSTROOM_VAULT_KUBERNETES_JWT_FILE, value: /run/postroom/vault-jwt}
            {{- else if eq $name "policy" }}
            - {name: POSTROOM_PUBLIC_URL, value: {{ include "postroom.publicUrl" $ | quote }}}
            - {name: POSTROOM_STORAGE_MB, value: "{{ int64 $.Values.streams.storageMB }}"}
            - {name: POSTROOM_REPLICAS, value: "{{ min $.Values.streams.replicas (ternary $.Values.nats.replicas 5 $.Values.nats.enabled) }}"}
            {{- else if eq $name "gateway" }}
            - {name: POSTROOM_PUBLIC_LISTEN, value: "0.0.0.0:8000"}
            - {name: POSTROOM_LEASES_URL, value: "http://{{ include "postroom.fullname" $ }}-leases.{{ $.Release.Namespace }}.svc:8080"}
            {{- end }}
            {{- if $usesOidc }}
            {{- include "postroom.oidcEnv" $part | trim | nindent 12 }}
            {{- end }}
            {{- with $own.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: 8080}
            {{- if eq $name "gateway" }}
            - {name: http, containerPort: 8000}
          lifecycle:
            preStop: {{- /* Requests still arrive until every proxy has heard that the pod is going. */}}
              exec: {command: [sleep, "5"]}
            {{- end }}
          {{- include "postroom.liveness" $part | nindent 10 }}
          {{- /* A pod that waits for the previous release to stop counts as ready, or the rollout would never stop it. */}}
          readinessProbe:
            httpGet: {path: "/readyz?upgrading=ok", port: metrics}
            periodSeconds: 5
            timeoutSeconds: 3
          volumeMounts:
            {{- include "postroom.mounts" $part | nindent 12 }}
      volumes:
        {{- include "postroom.volumes" $part | nindent 8 }}
---
{{ include "postroom.disruptionBudget" $part }}
---
{{ include "postroom.networkPolicy" $part }}
{{- if and $own.autoscaling.enabled (not ($.Values.backup).restoring) }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "postroom.metadata" $part | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ include "postroom.name" $part }}}
  minReplicas: {{ int $own.autoscaling.minReplicas }}
  maxReplicas: {{ int $own.autoscaling.maxReplicas }}
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: {{ int $own.autoscaling.targetCPUUtilization }}}
  behavior:
    scaleDown: {{- /* Each worker that leaves makes its mailboxes log in again elsewhere. */}}
      stabilizationWindowSeconds: 600
      policies: [{type: Pods, value: 1, periodSeconds: 120}]
{{- end }}
{{- end }}
