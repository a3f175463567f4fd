# No value is a secret: credentials are always named Secrets. See docs/helm.md.
# scripts/chart-schema makes values.schema.json from these comments. A line with @ adds to a value's schema.

# Replaces the prefix of every object's name. By default it is the release's name, with "-postroom" if it lacks that.
# @ {"pattern": "^([a-z]([-a-z0-9]{0,38}[a-z0-9])?)?$"}
fullnameOverride: ""

# The image built from this repository's Dockerfile.
image:
  # Where you pushed it.
  # @ {"minLength": 1}
  repository: postroom
  # By default, the chart's appVersion.
  tag: ""
  # Pins the image, in place of the tag.
  # @ {"pattern": "^(sha256:[0-9a-f]{64})?$"}
  digest: ""
  # When a node pulls an image.
  # @ {"enum": ["Always", "IfNotPresent", "Never"]}
  pullPolicy: IfNotPresent

# The Secrets for pulling images, each as {name: ...}.
# @ {"items": {"type": "object", "required": ["name"]}}
imagePullSecrets: []

# The fleet's own admin key, callout seed and NATS passwords.
credentials:
  # A Secret made from `postroom setup credentials`. If empty, a job creates <fullname>-credentials once.
  existingSecret: ""
  # Change it after changing a Secret: every pod restarts, and reads its credentials again.
  # @ {"type": ["string", "integer"]}
  revision: ""

# The fleet file, which a job applies after each install, upgrade and rollback.
fleet:
  # As `tenants` in a fleet file. With none, nothing is applied.
  # @ {"propertyNames": {"pattern": "^[a-z0-9][a-z0-9_-]{0,62}$"}, "additionalProperties": {"type": "object"}}
  tenants: {}
  # Remove the tenants that are not named here. It needs allowRemove.
  prune: false
  # Let a change remove mailboxes, agents or tenants. Without it, such a change fails the upgrade.
  allowRemove: false

# Your own Vault, prepared with `postroom vault init`. The leases service logs in to it by Kubernetes auth.
vault:
  # Its URL.
  # @ {"pattern": "^https?://[^/@\\s]+/?$"}
  address: http://vault.vault.svc:8200
  # Its namespace, on Vault Enterprise.
  namespace: ""
  # The KV v2 mount that holds the mailboxes' secrets.
  # @ {"minLength": 1}
  mount: postroom
  # A Secret whose ca.crt is the private CA of Vault's certificate.
  caSecret: ""
  # Where the Kubernetes auth method is mounted.
  # @ {"minLength": 1}
  authMount: kubernetes
  # The role, which must be bound to the ServiceAccount <fullname>-leases.
  # @ {"minLength": 1}
  role: postroom-leases
  # The audience of the token that Vault is shown. By default, the API server's own.
  audience: ""

# The mail servers.
mail:
  # A Secret whose ca.crt is a private CA for them, trusted beside the public ones.
  caSecret: ""

# Where browsers reach the gateway, for connect links. By default, at ingress.host, or else at the gateway's Service.
# @ {"pattern": "^(https?://[^/@?#\\s]+/?)?$"}
publicUrl: ""

# An OpenID Connect provider, for single sign-on and for OAuth at /mcp. See docs/sign-in.md.
oidc:
  # The provider, exactly as its tokens' `iss` gives it. Without it, only API keys work.
  # @ {"pattern": "^(https://[^\\s]+)?$"}
  issuer: ""
  # The console's client at the provider. It turns on single sign-on.
  clientId: ""
  # A Secret with that client's secret, as client-secret. A public client has none.
  existingSecret: ""
  # Who signs in as an operator: group:NAME, sub:ID, email:ADDRESS or email:*@DOMAIN.
  # @ {"items": {"type": "string", "pattern": "^(group|sub|email):[^,]+$"}}
  operators: []
  # The claim that lists a person's groups. A nested one is written as realm_access.roles.
  groupsClaim: groups
  # The `aud` of tokens for NATS and HTTP. By default, the public URL.
  # @ {"items": {"type": "string", "pattern": "^[^,]+$"}}
  audiences: []
  # The `aud` of tokens for MCP. By default, the public URL with /mcp or /mcp/core.
  # @ {"items": {"type": "string", "pattern": "^[^,]+$"}}
  mcpAudiences: []
  # What the console asks the provider for.
  # @ {"items": {"type": "string"}}
  scopes: [openid, profile, email]
  # What MCP clients are told to ask for.
  # @ {"items": {"type": "string"}}
  mcpScopes: [openid, profile, email]
  # A Secret whose ca.crt is a private CA for the provider.
  caSecret: ""

# The hosts that tenants may name, for mail and webhooks. Without these, only public ones, and only over TLS.
tenantHosts:
  # Further networks, addresses or names, each with an optional :port.
  # @ {"items": {"type": "string", "pattern": "^[^\\s,]+$"}}
  allow: []
  # What is refused though it is public or allowed, such as this cluster's own public addresses.
  # @ {"items": {"type": "string", "pattern": "^[^\\s,]+$"}}
  deny: []
  # Let the hosts in `allow` be used without TLS.
  insecure: false

# The bus, which also stores all of the fleet's state.
nats:
  # Run a NATS cluster as part of the release. If false, set `url` and credentials.existingSecret.
  enabled: true
  # The servers of an existing NATS, separated by commas. `postroom nats-config` prints what it needs.
  # @ {"pattern": "^((nats|tls)://[^,@\\s]+(,\\s*(nats|tls)://[^,@\\s]+)*)?$"}
  url: ""
  # TLS from clients to NATS, and between its nodes.
  tls:
    # Require it.
    enabled: false
    # For the release's own NATS: a Secret with tls.crt and tls.key. docs/helm.md lists the names that it must hold.
    certificateSecret: ""
    # A Secret whose ca.crt signed the certificate, unless a public CA did. It may be the same Secret.
    caSecret: ""
  # Encrypt JetStream's files with the credential nats-encryption-key. It cannot be turned off again.
  encryption: false
  # The NATS image, version 2.10 or later.
  # @ {"minLength": 1}
  image: nats:2.14.5-alpine
  # How many nodes. Three survive the loss of one. Choose between one and several before installing.
  # @ {"enum": [1, 3, 5]}
  replicas: 3
  # Each node's volume.
  persistence:
    # It must be larger than streams.storageMB. An upgrade can raise it, if the storage class allows expansion.
    # @ {"pattern": "^[1-9][0-9]*(Gi|Ti)$"}
    size: 10Gi
    # Run the job that grows the volumes before each upgrade. Its Role names them and the StatefulSet, and nothing else.
    resize: true
    # By default, the cluster's. Every write is synced, so choose a fast disk.
    storageClass: ""
  # The Service by which agents reach NATS.
  service:
    # Anything but ClusterIP needs `tls`: API keys cross this connection.
    # @ {"enum": ["ClusterIP", "NodePort", "LoadBalancer"]}
    type: ClusterIP
    # Expose it without `tls` all the same, on a network that is encrypted in another way.
    allowPlaintext: false
    # Its annotations.
    # @ {"additionalProperties": {"type": "string"}}
    annotations: {}

# What the fleet stores in JetStream.
streams:
  # The bound on all streams together, on each node.
  # @ {"minimum": 256}
  storageMB: 8192
  # How many nodes hold each stream. With the release's own NATS, at most nats.replicas do.
  # @ {"minimum": 1, "maximum": 5}
  replicas: 3

# Backups of JetStream and an export of the audit trail, on a volume of their own. See docs/backup.md.
backup:
  # Create the CronJobs <fullname>-backup and <fullname>-restore. The second runs only when you start it.
  enabled: false
  # When, in cron's syntax and the cluster's time zone.
  # @ {"minLength": 1}
  schedule: "17 2 * * *"
  # How many backups stay. The export is never trimmed.
  # @ {"minimum": 1}
  keep: 7
  # Stop the services and apply no fleet file, so that a restore can run.
  restoring: false
  # The backup that a restore takes. By default, the newest.
  # @ {"pattern": "^(postroom-[0-9]{8}T[0-9]{6}Z)?$"}
  restoreFrom: ""
  # The volume. It holds mail unencrypted, and stays when the release is removed.
  persistence:
    # A PersistentVolumeClaim of your own, in place of a new one. Best is one on storage outside the cluster.
    existingClaim: ""
    # The size of a new one. While a backup is written, it holds one more than `keep`.
    # @ {"pattern": "^[1-9][0-9]*(Mi|Gi|Ti)$"}
    size: 50Gi
    # By default, the cluster's.
    storageClass: ""
  # Further variables, as in a container's `env`.
  # @ {"items": {"type": "object", "required": ["name"]}}
  extraEnv: []

# The least severe log line to write.
# @ {"enum": ["debug", "info", "warning", "error"]}
logLevel: info

# How long a stopping service may finish its work. A pod's grace period is 15 seconds longer.
# @ {"minimum": 1, "maximum": 3600}
drainSeconds: 20

# Watches the mailboxes. The other four services have the same keys, with the same meaning.
worker:
  # How many pods, unless autoscaling is on.
  # @ {"minimum": 0}
  replicas: 2
  # How many pods a drain of nodes may take away at once: a number or a percentage.
  # @ {"type": ["integer", "string"], "minimum": 0, "pattern": "^[0-9]+%$"}
  maxUnavailable: 1
  # Scaling by CPU use.
  autoscaling:
    # Create a HorizontalPodAutoscaler.
    enabled: false
    # The fewest pods.
    # @ {"minimum": 1}
    minReplicas: 2
    # The most pods.
    # @ {"minimum": 1}
    maxReplicas: 10
    # The CPU use to aim for, in percent of the request.
    # @ {"minimum": 1}
    targetCPUUtilization: 80
  # Further variables, as in a container's `env`. Take secret ones from a Secret, with valueFrom.
  # @ {"items": {"type": "object", "required": ["name"]}}
  extraEnv: []
  # This key and those below it can be given to every component: the services, `nats`, `mailroom`, `backup` and `jobs`.
  # If set, it replaces the top-level nodeSelector.
  # @ {"additionalProperties": {"type": "string"}}
  nodeSelector: {}
  # If set, they replace the top-level tolerations.
  # @ {"items": {"type": "object"}}
  tolerations: []
  # If set, it replaces the top-level affinity.
  # @ {"additionalProperties": {"type": "object"}}
  affinity: {}
  # If set, it replaces the top-level priorityClassName.
  priorityClassName: ""
  # If set, they replace the constraints made from spreadOver. Only the services and `nats` have several pods to spread.
  # @ {"items": {"type": "object"}}
  topologySpreadConstraints: []
  # Added to the top-level podLabels.
  # @ {"additionalProperties": {"type": "string"}}
  podLabels: {}
  # Added to the top-level podAnnotations.
  # @ {"additionalProperties": {"type": "string"}}
  podAnnotations: {}
  # Further volumes, as in a pod's `volumes`.
  # @ {"items": {"type": "object", "required": ["name"]}}
  extraVolumes: []
  # Where they are mounted, as in a container's `volumeMounts`.
  # @ {"items": {"type": "object", "required": ["name", "mountPath"]}}
  extraVolumeMounts: []
  # Its ServiceAccount.
  serviceAccount:
    # Its annotations, such as a cloud's workload identity.
    # @ {"additionalProperties": {"type": "string"}}
    annotations: {}

# Logs agents in, and judges every request.
policy:
  replicas: 2
  maxUnavailable: 1
  autoscaling: {enabled: false, minReplicas: 2, maxReplicas: 6, targetCPUUtilization: 80}
  extraEnv: []

# Submits accepted mail.
sender:
  replicas: 2
  maxUnavailable: 1
  autoscaling: {enabled: false, minReplicas: 2, maxReplicas: 4, targetCPUUtilization: 80}
  extraEnv: []

# Holds the fleet's only Vault identity.
leases:
  replicas: 2
  maxUnavailable: 1
  autoscaling: {enabled: false, minReplicas: 2, maxReplicas: 4, targetCPUUtilization: 80}
  extraEnv: []

# Posts the feeds of agents that have a webhook.
webhooks:
  # Run it. With "auto" it runs unless you bring your own NATS or Secret, which first need nats-password-webhooks.
  # @ {"type": ["boolean", "string"], "enum": [true, false, "auto"]}
  enabled: auto
  # A Secret with ca.crt: a private CA for webhooks, trusted beside the system's.
  caSecret: ""
  replicas: 2
  maxUnavailable: 1
  autoscaling: {enabled: false, minReplicas: 2, maxReplicas: 6, targetCPUUtilization: 80}
  extraEnv: []

# Serves HTTP, MCP and the console.
gateway:
  replicas: 2
  maxUnavailable: 1
  autoscaling: {enabled: false, minReplicas: 2, maxReplicas: 6, targetCPUUtilization: 80}
  extraEnv: []
  # The Service <fullname>-gateway, on port 80. It does not serve /metrics.
  service:
    # Its type. The gateway itself speaks no TLS.
    # @ {"enum": ["ClusterIP", "NodePort", "LoadBalancer"]}
    type: ClusterIP
    # Its annotations.
    # @ {"additionalProperties": {"type": "string"}}
    annotations: {}

# An Ingress for the gateway.
ingress:
  # Create it.
  enabled: false
  # Its class. By default, the cluster's.
  className: ""
  # The name that it answers to.
  host: ""
  # The Secret with that name's certificate.
  tlsSecret: ""
  # Create it without tlsSecret, because TLS ends in front of it. A controller's own certificate annotation says the same.
  allowPlaintext: false
  # Its annotations. A long poll lasts up to 300 seconds, so raise the controller's read timeout here.
  # @ {"additionalProperties": {"type": "string"}}
  annotations: {}

# The sorting agent. It has an API key like any other agent, and none of the fleet's credentials.
mailroom:
  # Run it.
  enabled: false
  # A Secret with api-key, the key of an agent with `read` and `organize`, and optionally model-key.
  existingSecret: ""
  # The text of a rules file. By default, the shipped rules.
  rules: ""
  # The volume for its archive. It stays when the release is removed.
  persistence:
    # A PersistentVolumeClaim of your own, in place of a new one.
    existingClaim: ""
    # The size of a new one.
    # @ {"pattern": "^[1-9][0-9]*(Mi|Gi|Ti)$"}
    size: 5Gi
    # By default, the cluster's.
    storageClass: ""
  extraEnv: []

# The chart's hooks and its test. It takes the keys that `worker` has from nodeSelector on.
jobs: {}

# Every container's requests and limits. There is no CPU limit, since throttling delays mail. The requests suit 2,000
# mailboxes with 20 mails and 10 sends a second; docs/performance.md has the figures for other sizes.
resources:
  # For each worker.
  # @ {"$ref": "#/definitions/resources"}
  worker: {requests: {cpu: 250m, memory: 320Mi}, limits: {memory: 1Gi}}
  # For each replica of policy.
  # @ {"$ref": "#/definitions/resources"}
  policy: {requests: {cpu: 200m, memory: 128Mi}, limits: {memory: 1Gi}}
  # For each sender.
  # @ {"$ref": "#/definitions/resources"}
  sender: {requests: {cpu: 50m, memory: 128Mi}, limits: {memory: 768Mi}}
  # For each replica of webhooks.
  # @ {"$ref": "#/definitions/resources"}
  webhooks: {requests: {cpu: 50m, memory: 96Mi}, limits: {memory: 1Gi}}
  # For each replica of leases.
  # @ {"$ref": "#/definitions/resources"}
  leases: {requests: {cpu: 50m, memory: 96Mi}, limits: {memory: 512Mi}}
  # For each gateway.
  # @ {"$ref": "#/definitions/resources"}
  gateway: {requests: {cpu: 100m, memory: 128Mi}, limits: {memory: 768Mi}}
  # For each NATS node.
  # @ {"$ref": "#/definitions/resources"}
  nats: {requests: {cpu: 150m, memory: 256Mi}, limits: {memory: 2Gi}}
  # For the mailroom.
  # @ {"$ref": "#/definitions/resources"}
  mailroom: {requests: {cpu: 50m, memory: 128Mi}, limits: {memory: 512Mi}}
  # For the jobs, the init containers and the test.
  # @ {"$ref": "#/definitions/resources"}
  jobs: {requests: {cpu: 50m, memory: 96Mi}, limits: {memory: 512Mi}}

# Who may talk to whom. Peers are written as in a NetworkPolicy, where an empty list means anywhere.
networkPolicy:
  # Create a NetworkPolicy for each component. All that is not named here is then denied.
  enabled: true
  # Who may reach the gateway.
  # @ {"items": {"type": "object"}}
  gatewayFrom: []
  # Who, besides the release's own pods, may reach its NATS: your agents. By default, any pod of the cluster.
  # @ {"items": {"type": "object"}}
  natsFrom:
    - namespaceSelector: {}
  # Who may scrape /metrics. By default, any pod of the cluster.
  # @ {"items": {"type": "object"}}
  metricsFrom:
    - namespaceSelector: {}
  # Where Vault is, for worker, sender and leases.
  vault:
    # Its peers.
    # @ {"items": {"type": "object"}}
    to: []
    # The ports of its pods. By default, the port in vault.address.
    # @ {"$ref": "#/definitions/ports"}
    ports: []
  # Where an existing NATS is.
  nats:
    # Its peers.
    # @ {"items": {"type": "object"}}
    to: []
    # The ports of its pods.
    # @ {"$ref": "#/definitions/ports"}
    ports: [4222]
  # Where the IMAP servers are, for worker.
  imap:
    # Their peers.
    # @ {"items": {"type": "object"}}
    to: []
    # Their ports.
    # @ {"$ref": "#/definitions/ports"}
    ports: [993, 143]
  # Where the SMTP servers and Microsoft Graph are, for sender.
  smtp:
    # Their peers.
    # @ {"items": {"type": "object"}}
    to: []
    # Their ports. Only Graph needs 443.
    # @ {"$ref": "#/definitions/ports"}
    ports: [465, 587, 443]
  # Where the OAuth2 token endpoints are, for leases.
  oauth:
    # Their peers.
    # @ {"items": {"type": "object"}}
    to: []
    # Their ports. With none, there is no such rule.
    # @ {"$ref": "#/definitions/ports"}
    ports: [443]
  # Where the OpenID Connect provider is, for policy and gateway. There is no such rule without a provider.
  oidc:
    # Its peers.
    # @ {"items": {"type": "object"}}
    to: []
    # Its ports.
    # @ {"$ref": "#/definitions/ports"}
    ports: [443]
  # Where the tenants' webhooks are, for webhooks. tenantHosts applies as well.
  webhooks:
    # Their peers.
    # @ {"items": {"type": "object"}}
    to: []
    # Their ports.
    # @ {"$ref": "#/definitions/ports"}
    ports: [443]
  # Where the mailroom's model is.
  model:
    # Its peers.
    # @ {"items": {"type": "object"}}
    to: []
    # Its ports. With none, the mailroom reaches only NATS.
    # @ {"$ref": "#/definitions/ports"}
    ports: []
  # Where the Kubernetes API is, for the jobs that create the credentials and grow the volumes.
  kubernetes:
    # Its peers.
    # @ {"items": {"type": "object"}}
    to: []
    # Its ports.
    # @ {"$ref": "#/definitions/ports"}
    ports: [443, 6443, 8443]

# Objects for the Prometheus Operator and Grafana. docs/monitoring.md has the runbook.
monitoring:
  # Scrapes the five services.
  podMonitor:
    # Create it. It needs the Prometheus Operator.
    enabled: false
    # How often.
    # @ {"pattern": "^[1-9][0-9]*[sm]$"}
    interval: 30s
    # The labels by which your Prometheus selects it.
    # @ {"additionalProperties": {"type": "string"}}
    labels: {}
  # The alerts.
  prometheusRule:
    # Create it. It needs the Prometheus Operator.
    enabled: false
    # The labels by which your Prometheus selects it.
    # @ {"additionalProperties": {"type": "string"}}
    labels: {}
  # A ConfigMap with the Grafana dashboard.
  dashboard:
    # Create it.
    enabled: false
    # The labels by which Grafana's sidecar finds it.
    # @ {"additionalProperties": {"type": "string"}}
    labels: {grafana_dashboard: "1"}

# What `helm test` does beyond its round trip through the services.
test:
  # Send a real mail as this <tenant>.<agent>, which has one mailbox, and `send` on it.
  mailFrom: ""
  # The <tenant>.<agent> that must find that mail. It has one mailbox, and `read` and `organize` on it.
  mailTo: ""

# Further labels for every object and pod. No selector uses them, so they can be changed.
# @ {"additionalProperties": {"type": "string"}}
commonLabels: {}

# Further labels for every pod.
# @ {"additionalProperties": {"type": "string"}}
podLabels: {}

# Further annotations for every pod.
# @ {"additionalProperties": {"type": "string"}}
podAnnotations: {}

# Every pod's securityContext. On OpenShift, set runAsUser, runAsGroup and fsGroup to null.
# @ {"additionalProperties": true}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}

# Every pod's priority class.
priorityClassName: ""

# Every pod's nodeSelector.
# @ {"additionalProperties": {"type": "string"}}
nodeSelector: {}

# Every pod's tolerations.
# @ {"items": {"type": "object"}}
tolerations: []

# Every pod's affinity.
# @ {"additionalProperties": {"type": "object"}}
affinity: {}

# The node labels over which each component's pods are spread, where the cluster has room.
# @ {"items": {"type": "string"}}
spreadOver: [kubernetes.io/hostname, topology.kubernetes.io/zone]
