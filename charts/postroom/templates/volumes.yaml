{{- /* Kubernetes lets no upgrade change a StatefulSet's claim template, so a job grows the claims and makes way for a new one. */}}
{{- if and .Values.nats.enabled (dig "resize" true .Values.nats.persistence) }}
{{- $set := include "postroom.name" (merge (dict "name" "nats") .) }}
{{- $claims := list }}
{{- range until (int .Values.nats.replicas) }}
{{- $claims = append $claims (printf "data-%s-%d" $set .) }}
{{- end }}
{{- $rules := list
  (dict "apiGroups" (list "") "resources" (list "persistentvolumeclaims") "resourceNames" $claims "verbs" (list "get" "patch"))
  (dict "apiGroups" (list "apps") "resources" (list "statefulsets") "resourceNames" (list $set) "verbs" (list "get" "delete"))
}}
{{- $args := list "setup" "grow" $set (print "--size=" .Values.nats.persistence.size) (print "--nodes=" (len $claims)) -}}
{{ include "postroom.apiJob" (merge (dict "name" "volumes" "hook" "pre-upgrade,pre-rollback" "retries" 1 "rules" $rules "args" $args) .) }}
{{- end }}
