# Prometheus alert rules. Each has an entry in the runbook (docs/monitoring.md) and a case in tests/monitoring.
# Targets need a `service` label, and a job with "postroom" in its name.
# Every policy replica reports the same gauges, so those take `max`. A worker reports only its share, so those take `sum`.
groups:
  - name: postroom.services
    rules:
      - alert: PostroomServiceDown
        expr: |
          max by (namespace, service) (up{job=~".*postroom.*"}) == 0
          or absent(up{job=~".*postroom.*", service="policy"})
          or absent(up{job=~".*postroom.*", service="worker"})
          or absent(up{job=~".*postroom.*", service="sender"})
          or absent(up{job=~".*postroom.*", service="leases"})
          or absent(up{job=~".*postroom.*", service="gateway"})
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "No replica of {{ $labels.service }} answers."
          runbook: docs/monitoring.md#postroomservicedown

      - alert: PostroomStoreFilling
        expr: max by (namespace, store) (postroom_store_used_ratio{store!="AUDIT"}) > 0.8
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The store {{ $labels.store }} is {{ $value | humanizePercentage }} full."
          runbook: docs/monitoring.md#postroomstorefilling

      - alert: PostroomShareNearlyUsed
        expr: max by (namespace, tenant, store) (postroom_share_nearly_used{store!="AUDIT"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.tenant }} has used most of its share of the store {{ $labels.store }}."
          runbook: docs/monitoring.md#postroomsharenearlyused

      - alert: PostroomEventLoopStalled
        expr: |
          histogram_quantile(1, sum by (namespace, service, instance, le) (increase(postroom_event_loop_lag_seconds_bucket[15m]))) > 1
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.service }} at {{ $labels.instance }} stood still for over a second."
          runbook: docs/monitoring.md#postroomeventloopstalled

      - alert: PostroomEventLoopLagging
        expr: |
          histogram_quantile(0.9, sum by (namespace, service, instance, le) (rate(postroom_event_loop_lag_seconds_bucket[5m]))) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.service }} at {{ $labels.instance }} is short of CPU."
          runbook: docs/monitoring.md#postroomeventlooplagging

      - alert: PostroomInternalErrors
        expr: sum by (namespace, service) (increase(postroom_internal_errors_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.service }} service logged an unexpected exception."
          runbook: docs/monitoring.md#postroominternalerrors

      - alert: PostroomAuditDropped
        expr: sum by (namespace, service) (increase(postroom_audit_dropped_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "The audit trail is missing entries from {{ $labels.service }}."
          runbook: docs/monitoring.md#postroomauditdropped

      - alert: PostroomGatewayFailing
        expr: |
          sum by (namespace) (rate(postroom_gateway_requests_total{status="5xx"}[5m]))
          / sum by (namespace) (rate(postroom_gateway_requests_total[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The gateway answers {{ $value | humanizePercentage }} of requests with a 5xx status."
          runbook: docs/monitoring.md#postroomgatewayfailing

      - alert: PostroomIdentityProviderDown
        expr: max by (namespace) (postroom_oidc_provider_failing) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Policy cannot fetch the identity provider's keys."
          runbook: docs/monitoring.md#postroomidentityproviderdown

  - name: postroom.mailboxes
    rules:
      - alert: PostroomMailboxesUnowned
        expr: max by (namespace) (postroom_mailboxes_unowned) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Mailboxes that no worker watches: {{ $value }}."
          runbook: docs/monitoring.md#postroommailboxesunowned

      - alert: PostroomMailHeldBack
        expr: sum by (namespace) (postroom_folders_held_back) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "JetStream is not storing events, so new mail is not announced."
          runbook: docs/monitoring.md#postroommailheldback

      - alert: PostroomManyMailboxesDown
        expr: |
          (sum by (namespace) (postroom_mailboxes{state!~"watching|polling"}) >= 5)
          / sum by (namespace) (postroom_mailboxes) > 0.2
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of all mailboxes are not watched."
          runbook: docs/monitoring.md#postroommanymailboxesdown

      - alert: PostroomMailboxCannotLogIn
        expr: max by (namespace, tenant, mailbox, state) (postroom_mailbox_unhealthy{state=~"auth_failed|no_secret"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.tenant }}.{{ $labels.mailbox }} cannot log in: {{ $labels.state }}."
          runbook: docs/monitoring.md#postroommailboxcannotlogin

      - alert: PostroomMailboxUnreachable
        expr: max by (namespace, tenant, mailbox) (postroom_mailbox_unhealthy{state="unreachable"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The mail server of {{ $labels.tenant }}.{{ $labels.mailbox }} cannot be reached."
          runbook: docs/monitoring.md#postroommailboxunreachable

      - alert: PostroomReconnectingOften
        expr: |
          sum by (namespace, tenant) (increase(postroom_imap_reconnects_total[15m]))
          > on (namespace) group_left () (10 + 2 * sum by (namespace) (postroom_mailboxes))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The mailboxes of {{ $labels.tenant }} keep losing their IMAP connections."
          runbook: docs/monitoring.md#postroomreconnectingoften

      - alert: PostroomMailIsLate
        expr: histogram_quantile(0.9, sum by (namespace, le) (rate(postroom_arrival_to_event_seconds_bucket[10m]))) > 15
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: More than one mail in ten takes over 15 seconds to be announced.
          runbook: docs/monitoring.md#postroommailislate

  - name: postroom.sending
    rules:
      - alert: PostroomOutboxStuck
        expr: max by (namespace, tenant) (postroom_outbox_oldest_seconds) > 1800
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Mail of {{ $labels.tenant }} has been queued for {{ $value | humanizeDuration }}."
          runbook: docs/monitoring.md#postroomoutboxstuck

      - alert: PostroomMailUncertain
        expr: max by (namespace, tenant) (postroom_outbox_mails{state="uncertain"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.tenant }} has mail that may or may not have been sent."
          runbook: docs/monitoring.md#postroommailuncertain

      - alert: PostroomMailFailing
        expr: sum by (namespace, tenant) (increase(postroom_smtp_attempts_total{outcome="failed"}[30m])) >= 5
        labels: {severity: warning}
        annotations:
          summary: "Mail servers are refusing the mail of {{ $labels.tenant }} for good."
          runbook: docs/monitoring.md#postroommailfailing

      - alert: PostroomHeldMailWaiting
        expr: max by (namespace, tenant) (postroom_outbox_mails{state="held"}) > 0
        for: 12h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.tenant }} has had mail waiting for a decision for 12 hours."
          runbook: docs/monitoring.md#postroomheldmailwaiting

      - alert: PostroomBudgetSpent
        expr: sum by (namespace, tenant) (increase(postroom_locks_tripped_total{lock="budget"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "An agent of {{ $labels.tenant }} reached a sending limit. It may be in a loop."
          runbook: docs/monitoring.md#postroombudgetspent

      - alert: PostroomRecipientsRefused
        expr: sum by (namespace, tenant) (increase(postroom_verdicts_total{verdict="refused", rule="allowlist"}[15m])) >= 5
        labels: {severity: warning}
        annotations:
          summary: "An agent of {{ $labels.tenant }} keeps writing to addresses outside its allowlist."
          runbook: docs/monitoring.md#postroomrecipientsrefused

  - name: postroom.feeds
    rules:
      - alert: PostroomFeedBacklog
        expr: max by (namespace, tenant) (postroom_feed_backlog) > 1000
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} events are waiting for the agents of {{ $labels.tenant }}."
          runbook: docs/monitoring.md#postroomfeedbacklog

      - alert: PostroomEventsExpiring
        expr: max by (namespace, tenant) (postroom_feed_retention_used_ratio) > 0.5
        labels: {severity: warning}
        annotations:
          summary: "An agent of {{ $labels.tenant }} has left an event for {{ $value | humanizePercentage }} of the time that it is kept."
          runbook: docs/monitoring.md#postroomeventsexpiring

      - alert: PostroomEventsSetAside
        expr: max by (namespace, tenant) (postroom_feed_set_aside) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "An agent of {{ $labels.tenant }} failed at every try of an event."
          runbook: docs/monitoring.md#postroomeventssetaside

      - alert: PostroomWebhookFailing
        expr: max by (namespace, tenant, state) (postroom_webhooks{state!="ok", state!="untried"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A webhook of {{ $labels.tenant }} is {{ $labels.state }}."
          runbook: docs/monitoring.md#postroomwebhookfailing

  - name: postroom.secrets
    rules:
      - alert: PostroomVaultDown
        expr: max by (namespace) (postroom_vault_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No lease can be issued. Mailboxes close as their leases end.
          runbook: docs/monitoring.md#postroomvaultdown

      - alert: PostroomVaultErrors
        expr: sum by (namespace, service, kind) (increase(postroom_vault_errors_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Calls from {{ $labels.service }} to Vault keep failing: {{ $labels.kind }}."
          runbook: docs/monitoring.md#postroomvaulterrors

      - alert: PostroomLeasesLapsing
        expr: sum by (namespace, service) (increase(postroom_lease_lapses_total[15m])) >= 5
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.service }} service is losing leases, and closing those mailboxes."
          runbook: docs/monitoring.md#postroomleaseslapsing

      - alert: PostroomOAuthRefused
        expr: sum by (namespace, tenant) (increase(postroom_oauth_refreshes_total{outcome="refused"}[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "A provider refused an OAuth2 grant of {{ $labels.tenant }}."
          runbook: docs/monitoring.md#postroomoauthrefused

  # The last two need the kubelet's and kube-state-metrics' series, and a release with "postroom" in its name.
  - name: postroom.storage
    rules:
      - alert: PostroomJetStreamDown
        expr: max by (namespace) (postroom_jetstream_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "JetStream does not answer, so no mail is announced or sent."
          runbook: docs/monitoring.md#postroomjetstreamdown

      - alert: PostroomNatsNodeLost
        expr: max by (namespace) (postroom_nats_copies_missing) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "NATS nodes that are lost or far behind: {{ $value }}."
          runbook: docs/monitoring.md#postroomnatsnodelost

      - alert: PostroomCertificateExpiring
        expr: min by (namespace) (postroom_nats_certificate_expiry_timestamp_seconds > 0) - time() < 14 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The certificate that NATS serves expires in {{ $value | humanizeDuration }}."
          runbook: docs/monitoring.md#postroomcertificateexpiring

      - alert: PostroomDiskFilling
        expr: |
          min by (namespace, persistentvolumeclaim) (
            kubelet_volume_stats_available_bytes{persistentvolumeclaim=~"data-.*postroom.*-nats-[0-9]+|.*postroom.*-backup"}
            / kubelet_volume_stats_capacity_bytes
          ) < 0.15
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The volume {{ $labels.persistentvolumeclaim }} has {{ $value | humanizePercentage }} left."
          runbook: docs/monitoring.md#postroomdiskfilling

      - alert: PostroomBackupFailing
        expr: |
          max by (namespace, cronjob) (kube_cronjob_status_last_schedule_time{cronjob=~".*postroom.*-backup"})
          unless max by (namespace, cronjob) (kube_cronjob_status_last_successful_time)
          >= max by (namespace, cronjob) (kube_cronjob_status_last_schedule_time)
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: "The latest run of {{ $labels.cronjob }} has not succeeded."
          runbook: docs/monitoring.md#postroombackupfailing
