# A whole fleet on one machine: `docker compose up`. See docs/compose.md.
name: postroom

x-confined: &confined
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  init: true
  logging:
    driver: json-file
    options: {max-size: 20m, max-file: "5"}

x-postroom: &postroom
  <<: *confined
  image: postroom:local # Built by `setup`.
  pull_policy: never

x-service: &service
  <<: *postroom
  restart: unless-stopped
  stop_grace_period: 30s # Longer than POSTROOM_DRAIN_SECONDS, which is 20.
  ulimits:
    nofile: 65536
  depends_on:
    nats: {condition: service_healthy}
  healthcheck: &ready
    test: [CMD, python, -m, postroom.deploy.probe, "127.0.0.1:8080"]
    interval: 10s
    timeout: 10s
    start_period: 2m

x-settings: &settings
  POSTROOM_URL: nats://nats:4222
  POSTROOM_LISTEN: 0.0.0.0:8080
  POSTROOM_LOG_LEVEL: ${POSTROOM_LOG_LEVEL:-info}
  POSTROOM_PUBLIC_URL: ${POSTROOM_PUBLIC_URL:-http://127.0.0.1:${POSTROOM_HTTP_PORT:-8000}}
  POSTROOM_TENANT_HOSTS_ALLOW: ${POSTROOM_TENANT_HOSTS_ALLOW:-mail.postroom.test} # The demo's mail server.
  POSTROOM_TENANT_HOSTS_DENY: ${POSTROOM_TENANT_HOSTS_DENY:-}
  POSTROOM_TENANT_HOSTS_INSECURE: ${POSTROOM_TENANT_HOSTS_INSECURE:-false}

x-oidc: &oidc # See docs/sign-in.md.
  POSTROOM_OIDC_ISSUER: ${POSTROOM_OIDC_ISSUER:-}
  POSTROOM_OIDC_CLIENT_ID: ${POSTROOM_OIDC_CLIENT_ID:-}
  POSTROOM_OIDC_AUDIENCES: ${POSTROOM_OIDC_AUDIENCES:-}
  POSTROOM_OIDC_MCP_AUDIENCES: ${POSTROOM_OIDC_MCP_AUDIENCES:-}

x-operator: &operator
  POSTROOM_URL: nats://nats:4222
  POSTROOM_ADMIN_KEY_FILE: /var/lib/postroom/operator/admin-key
  POSTROOM_CA_FILE: /var/lib/postroom/operator/demo-ca.pem
  VAULT_ADDR: http://vault:8200
  HOME: /var/lib/postroom/operator # For .vault-token.

services:
  # Generates every credential once, and gives each container a volume with only its own.
  setup:
    <<: *postroom
    build: .
    entrypoint: [postroom, setup, volumes, /var/lib/postroom]
    network_mode: none
    volumes:
      - credentials:/var/lib/postroom/credentials
      - policy:/var/lib/postroom/policy
      - worker:/var/lib/postroom/worker
      - sender:/var/lib/postroom/sender
      - leases:/var/lib/postroom/leases
      - webhooks:/var/lib/postroom/webhooks
      - gateway:/var/lib/postroom/gateway
      - operator:/var/lib/postroom/operator
      - mail:/var/lib/postroom/mail

  nats-config:
    <<: *postroom
    command:
      - nats-config
      - --credentials=/var/lib/postroom/credentials
      - --store-dir=/var/lib/postroom/nats
      - --output=/var/lib/postroom/nats/nats.conf
    network_mode: none
    volumes:
      - credentials:/var/lib/postroom/credentials:ro
      - nats:/var/lib/postroom/nats
    depends_on:
      setup: {condition: service_completed_successfully}

  nats:
    <<: *confined
    image: nats:2.14.5-alpine
    user: "10001:10001"
    entrypoint: [nats-server, --config, /var/lib/postroom/nats/nats.conf]
    restart: unless-stopped
    stop_grace_period: 30s
    ports: ["127.0.0.1:${POSTROOM_NATS_PORT:-4222}:4222"]
    networks: [default, agents]
    volumes: ["nats:/var/lib/postroom/nats"]
    depends_on:
      nats-config: {condition: service_completed_successfully}
    healthcheck:
      test: [CMD, wget, -q, -Y, "off", -O, /dev/null, "http://127.0.0.1:8222/healthz"]
      interval: 3s
      start_period: 5m

  vault:
    <<: *confined
    image: hashicorp/vault:2.0.2
    user: vault
    entrypoint: [vault, server, -config, /vault/config/vault.hcl]
    restart: unless-stopped
    environment:
      VAULT_ADDR: http://127.0.0.1:8200
    ports: ["127.0.0.1:${POSTROOM_VAULT_PORT:-8200}:8200"]
    volumes:
      - ./deploy/vault.hcl:/vault/config/vault.hcl:ro,z
      - vault:/vault/file
    healthcheck:
      test: [CMD, vault, status]
      interval: 10s
      start_period: 1m

  # It keeps running, because after a reboot Docker restarts containers and runs no job again.
  unseal:
    <<: *postroom
    command: [setup, unseal, "--vault=http://vault:8200", --keys=/var/lib/postroom/vault-keys]
    restart: unless-stopped
    volumes: ["vault-keys:/var/lib/postroom/vault-keys"]
    depends_on:
      setup: {condition: service_completed_successfully}
      vault: {condition: service_started}

  vault-setup:
    <<: *postroom
    entrypoint:
      - postroom
      - setup
      - vault
      - --vault=http://vault:8200
      - --keys=/var/lib/postroom/vault-keys
      - --leases=/var/lib/postroom/leases
      - --operator=/var/lib/postroom/operator
    volumes:
      - vault-keys:/var/lib/postroom/vault-keys:ro
      - leases:/var/lib/postroom/leases
      - operator:/var/lib/postroom/operator
    depends_on:
      unseal: {condition: service_started}

  policy:
    <<: *service
    command: [serve, policy]
    environment:
      <<: [*settings, *oidc]
      POSTROOM_OIDC_OPERATORS: ${POSTROOM_OIDC_OPERATORS:-}
      POSTROOM_OIDC_GROUPS_CLAIM: ${POSTROOM_OIDC_GROUPS_CLAIM:-}
      POSTROOM_NATS_PASSWORD_FILE: /var/lib/postroom/policy/nats-password-policy
      POSTROOM_ADMIN_KEY_FILE: /var/lib/postroom/policy/admin-key
      POSTROOM_CALLOUT_SEED_FILE: /var/lib/postroom/policy/callout-seed
      POSTROOM_STORAGE_MB: ${POSTROOM_STORAGE_MB:-8192}
    volumes: ["policy:/var/lib/postroom/policy:ro"]

  leases:
    <<: *service
    command: [serve, leases]
    environment:
      <<: *settings
      POSTROOM_NATS_PASSWORD_FILE: /var/lib/postroom/leases/nats-password-leases
      POSTROOM_CA_FILE: /var/lib/postroom/leases/demo-ca.pem
      POSTROOM_VAULT_ADDR: http://vault:8200
      POSTROOM_VAULT_ROLE_ID_FILE: /var/lib/postroom/leases/vault-role-id
      POSTROOM_VAULT_SECRET_ID_FILE: /var/lib/postroom/leases/vault-secret-id
    volumes: ["leases:/var/lib/postroom/leases:ro"]
    depends_on:
      nats: {condition: service_healthy}
      vault-setup: {condition: service_completed_successfully}

  worker:
    <<: *service
    command: [serve, worker]
    environment:
      <<: *settings
      POSTROOM_NATS_PASSWORD_FILE: /var/lib/postroom/worker/nats-password-worker
      POSTROOM_CA_FILE: /var/lib/postroom/worker/demo-ca.pem
      POSTROOM_VAULT_ADDR: http://vault:8200
    volumes: ["worker:/var/lib/postroom/worker:ro"]

  sender:
    <<: *service
    command: [serve, sender]
    environment:
      <<: *settings
      POSTROOM_NATS_PASSWORD_FILE: /var/lib/postroom/sender/nats-password-sender
      POSTROOM_CA_FILE: /var/lib/postroom/sender/demo-ca.pem
      POSTROOM_VAULT_ADDR: http://vault:8200
    volumes: ["sender:/var/lib/postroom/sender:ro"]

  webhooks:
    <<: *service
    command: [serve, webhooks]
    environment:
      <<: *settings
      POSTROOM_NATS_PASSWORD_FILE: /var/lib/postroom/webhooks/nats-password-webhooks
    networks: [default, agents]
    volumes: ["webhooks:/var/lib/postroom/webhooks:ro"]

  gateway:
    <<: *service
    command: [serve, gateway]
    environment:
      <<: [*settings, *oidc]
      POSTROOM_OIDC_CLIENT_SECRET: ${POSTROOM_OIDC_CLIENT_SECRET:-}
      POSTROOM_OIDC_SCOPES: ${POSTROOM_OIDC_SCOPES:-}
      POSTROOM_OIDC_MCP_SCOPES: ${POSTROOM_OIDC_MCP_SCOPES:-}
      POSTROOM_PUBLIC_LISTEN: 0.0.0.0:8000
      POSTROOM_LEASES_URL: http://leases:8080
      POSTROOM_CONSOLE_SECRET_FILE: /var/lib/postroom/gateway/console-secret
    ports: ["127.0.0.1:${POSTROOM_HTTP_PORT:-8000}:8000"]
    networks: [default, agents]
    volumes: ["gateway:/var/lib/postroom/gateway:ro"]

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.0
    entrypoint:
      - prometheus
      - --config.file=/etc/prometheus/prometheus.yaml
      - --storage.tsdb.path=/prometheus
      - --web.listen-address=0.0.0.0:9090
    restart: unless-stopped
    ports: ["127.0.0.1:${POSTROOM_PROMETHEUS_PORT:-9090}:9090"]
    volumes:
      - ./deploy/prometheus.yaml:/etc/prometheus/prometheus.yaml:ro,z
      - ./charts/postroom/files/alerts.yaml:/etc/prometheus/alerts.yaml:ro,z
      - prometheus:/prometheus
    healthcheck:
      test: [CMD, wget, -q, -Y, "off", -O, /dev/null, "http://127.0.0.1:9090/-/ready"]
      interval: 10s
      start_period: 1m

  # The `postroom` command as the operator: `docker compose run --rm cli status`.
  cli:
    <<: *postroom
    profiles: [tools]
    environment: *operator
    volumes: ["operator:/var/lib/postroom/operator:ro"]

  # `docker compose run --rm backup` while the fleet runs. docs/backup.md has the restore.
  backup:
    <<: *postroom
    profiles: [tools]
    command: [backup, /var/lib/postroom/backups, --keep=7]
    environment:
      POSTROOM_URL: nats://nats:4222
      POSTROOM_NATS_PASSWORD_FILE: /var/lib/postroom/policy/nats-password-policy
      POSTROOM_ADMIN_KEY_FILE: /var/lib/postroom/policy/admin-key
    volumes:
      - policy:/var/lib/postroom/policy:ro
      - backups:/var/lib/postroom/backups

  mailroom:
    <<: *postroom
    profiles: [mailroom]
    command: [mailroom, run, --archive=/var/lib/postroom/archive, --listen=0.0.0.0:8080]
    restart: unless-stopped
    stop_grace_period: 30s
    environment:
      POSTROOM_URL: nats://nats:4222
      POSTROOM_API_KEY: ${POSTROOM_MAILROOM_KEY:-}
      POSTROOM_MODEL_KEY: ${POSTROOM_MODEL_KEY:-}
    networks: [agents]
    volumes: ["archive:/var/lib/postroom/archive"]
    depends_on:
      policy: {condition: service_healthy}
    healthcheck: *ready

  # Any address has a mailbox here, and no mail is passed on.
  mail:
    <<: *postroom
    profiles: [demo]
    image: postroom-demo-mail:local
    build: {context: ., target: demo-mail}
    command: [dev-mail, --dir=/var/lib/postroom/mail, --listen=0.0.0.0, --host=mail.postroom.test]
    restart: unless-stopped
    networks:
      default: {aliases: [mail.postroom.test]}
    volumes: ["mail:/var/lib/postroom/mail"]
    depends_on:
      setup: {condition: service_completed_successfully}
    healthcheck:
      test: [CMD, test, -f, /var/lib/postroom/mail/mail.json]
      interval: 3s
      start_period: 1m

  demo-setup:
    <<: *postroom
    profiles: [demo]
    command:
      - setup
      - demo
      - --operator=/var/lib/postroom/operator
      - --mail=/var/lib/postroom/mail/mail.json
      - --keys=/var/lib/postroom/demo
    environment: *operator
    volumes:
      - operator:/var/lib/postroom/operator:ro
      - mail:/var/lib/postroom/mail:ro
      - demo:/var/lib/postroom/demo
    depends_on:
      mail: {condition: service_healthy}
      policy: {condition: service_healthy}
      vault-setup: {condition: service_completed_successfully}

  agent:
    <<: *postroom
    profiles: [demo]
    entrypoint:
      - sh
      - -c
      - POSTROOM_API_KEY=$$(cat /var/lib/postroom/demo/acme.helper) exec python /examples/reply_agent.py
    restart: unless-stopped
    environment:
      POSTROOM_URL: nats://nats:4222
    networks: [agents]
    volumes:
      - ./examples/reply_agent.py:/examples/reply_agent.py:ro,z
      - demo:/var/lib/postroom/demo:ro
    depends_on:
      demo-setup: {condition: service_completed_successfully}

  # The `postroom` command as the demo's customer: `docker compose run --rm ada list`.
  ada:
    <<: *postroom
    profiles: [tools]
    environment:
      POSTROOM_URL: nats://nats:4222
      POSTROOM_API_KEY_FILE: /var/lib/postroom/demo/partner.ada
    networks: [agents]
    volumes: ["demo:/var/lib/postroom/demo:ro"]

networks:
  default:
  agents: # Reaches NATS and the gateway, and not Vault.

volumes:
  credentials:
  nats:
  vault:
  vault-keys:
  policy:
  worker:
  sender:
  leases:
  webhooks:
  gateway:
  operator:
  prometheus:
  archive:
  backups:
  mail:
  demo:
