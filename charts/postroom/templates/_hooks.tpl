{{/*
A job that runs before Helm changes anything, and calls the Kubernetes API. The part has its `hook`, its `args`, and the
`rules` of its Role. All of it is removed when it has succeeded.
*/}}
{{- define "postroom.apiJob" -}}
{{- $hook := dict "helm.sh/hook" .hook "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $part := merge (dict "annotations" (merge (dict "helm.sh/hook-weight" "-1") $hook) "alone" true "reaches" (list .Values.networkPolicy.kubernetes)) . }}
{{- $name := include "postroom.name" $part -}}
{{ include "postroom.serviceAccount" $part }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "postroom.metadata" $part | nindent 2 }}
rules:
  {{- toYaml .rules | nindent 2 }}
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
  {{- include "postroom.metadata" (merge (dict "annotations" $hook) .) | nindent 2 }}
spec:
  backoffLimit: {{ .retries }}
  activeDeadlineSeconds: 600
  template:
    metadata:
      {{- include "postroom.podMetadata" $part | nindent 6 }}
    spec:
      serviceAccountName: {{ $name }}
      restartPolicy: Never
      {{- include "postroom.pod" $part | nindent 6 }}
      containers:
        - name: {{ .name }}
          {{- include "postroom.container" $part | nindent 10 }}
          args: {{ append .args "--account=/run/postroom" | toJson }}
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
