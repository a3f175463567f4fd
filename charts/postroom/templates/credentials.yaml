{{- /*
A job makes the credentials, so they are in no value, no rendered manifest and no release record. It may only create
a Secret, which it cannot do twice. The Secret outlives the release, as the volumes that need it do.
*/}}
{{- if not .Values.credentials.existingSecret }}
{{- $rules := list (dict "apiGroups" (list "") "resources" (list "secrets") "verbs" (list "create")) }}
{{- $args := list "setup" "secret" (include "postroom.credentials" .) (print "--webhooks=" (include "postroom.webhooksCredentials" .)) -}}
{{ include "postroom.apiJob" (merge (dict "name" "credentials" "hook" "pre-install,pre-upgrade" "retries" 4 "rules" $rules "args" $args) .) }}
{{- end }}
