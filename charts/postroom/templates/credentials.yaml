{{- /*
A job makes the credentials, so they are in no value, no rendered manifest and no release record. It may only create
a Secret, which it cannot do twice. The Secret outlives the release, as the volumes that need it do.
*/}}
{{- if not .Values.credentials.existingSecret }}
{{- $hook := dict "helm.sh/hook" "pre-install,pre-upgrade" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $part := merge (dict "name" "credentials" "annotations" (merge (dict "helm.sh/hook-weight" "-1") $hook)) . }}
{{- $name := include "postroom.name" $part }}
{{- $_ := set $part "alone" true }}
{{- $_ := set $part "reaches" (list .Values.networkPolicy.kubernetes) -}}
{{ include "postroom.serviceAccount" $part }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "postroom.metadata" $part | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "postroom.metadata" $part | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
---
{{ include "postroom.networkPolicy" $part }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "postroom.metadata" (merge (dict "name" "credentials" "annotations" $hook) .) | nindent 2 }}
spec:
  backoffLimit: 4
  activeDeadlineSeconds: 600
  template:
    metadata:
      {{- include "postroom.podMetadata" $part | nindent 6 }}
    spec:
      serviceAccountName: {{ $name }}
      restartPolicy: Never
      {{- include "postroom.pod" $part | nindent 6 }}
      containers:
        - name: credentials
          {{- include "postroom.container" $part | nindent 10 }}
          args: [setup, secret, {{ include "postroom.credentials" . }}, --webhooks={{ include "postroom.webhooksCredentials" . }}, --account=/run/postroom]
          volumeMounts:
            - {name: account, mountPath: /run/postroom, readOnly: true}
            {{- include "postroom.extraMounts" $part | nindent 12 }}
      volumes:
        {{- include "postroom.extraVolumes" $part | nindent 8 }}
        - name: account
          projected:
            defaultMode: 0440
            sources:
              - serviceAccountToken: {path: token, expirationSeconds: 600}
              - configMap: {name: kube-root-ca.crt, items: [{key: ca.crt, path: ca.crt}]}
              - downwardAPI: {items: [{path: namespace, fieldRef: {fieldPath: metadata.namespace}}]}
{{- end }}
