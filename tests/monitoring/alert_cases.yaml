# Cases for `promtool test rules`. Each has series that must raise the alert, beside some that must not.
rule_files: [../../charts/postroom/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: ServiceDown
    interval: 1m
    input_series:
      - {series: 'up{job="postroom", service="policy", instance="a"}', values: 1x10}
      - {series: 'up{job="postroom", service="policy", instance="b"}', values: 0x10}
      - {series: 'up{job="postroom", service="worker", instance="a"}', values: 0x10}
      - {series: 'up{job="postroom", service="leases", instance="a"}', values: 1x10}
      - {series: 'up{job="postroom", service="gateway", instance="a"}', values: 1x10}
    alert_rule_test:
      - {alertname: PostroomServiceDown, eval_time: 2m}
      - alertname: PostroomServiceDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, service: worker}
            exp_annotations:
              summary: "No replica of worker answers."
              runbook: docs/monitoring.md#postroomservicedown
          - exp_labels: {severity: critical, service: sender}
            exp_annotations:
              summary: "No replica of sender answers."
              runbook: docs/monitoring.md#postroomservicedown

  - name: StoreFilling
    interval: 1m
    input_series:
      - {series: 'postroom_store_used_ratio{store="OUTBOX"}', values: 0.9x20}
      - {series: 'postroom_store_used_ratio{store="BLOBS"}', values: 0.5x20}
      - {series: 'postroom_store_used_ratio{store="AUDIT"}', values: 1x20}
    alert_rule_test:
      - {alertname: PostroomStoreFilling, eval_time: 9m}
      - alertname: PostroomStoreFilling
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, store: OUTBOX}
            exp_annotations:
              summary: "The store OUTBOX is 90% full."
              runbook: docs/monitoring.md#postroomstorefilling

  - name: ShareNearlyUsed
    interval: 1m
    input_series:
      - {series: 'postroom_share_nearly_used{tenant="acme", store="EVENTS"}', values: 1x10}
      - {series: 'postroom_share_nearly_used{tenant="globex", store="EVENTS"}', values: 0x10}
      - {series: 'postroom_share_nearly_used{tenant="globex", store="AUDIT"}', values: 1x10}
    alert_rule_test:
      - {alertname: PostroomShareNearlyUsed, eval_time: 4m}
      - alertname: PostroomShareNearlyUsed
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, tenant: acme, store: EVENTS}
            exp_annotations:
              summary: "acme has used most of its share of the store EVENTS."
              runbook: docs/monitoring.md#postroomsharenearlyused

  - name: EventLoopStalled
    interval: 1m
    input_series:
      - {series: 'postroom_event_loop_lag_seconds_bucket{service="policy", instance="a", le="1"}', values: 0+120x5 719+120x5}
      - {series: 'postroom_event_loop_lag_seconds_bucket{service="policy", instance="a", le="5"}', values: 0+120x5 719+120x5}
      - {series: 'postroom_event_loop_lag_seconds_bucket{service="policy", instance="a", le="+Inf"}', values: 0+120x11}
    alert_rule_test:
      - {alertname: PostroomEventLoopStalled, eval_time: 5m}
      - alertname: PostroomEventLoopStalled
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, service: policy, instance: a}
            exp_annotations:
              summary: "The policy at a stood still for over a second."
              runbook: docs/monitoring.md#postroomeventloopstalled

  - name: EventLoopLagging
    interval: 1m
    input_series:
      - {series: 'postroom_event_loop_lag_seconds_bucket{service="worker", instance="a", le="0.25"}', values: 0+60x20}
      - {series: 'postroom_event_loop_lag_seconds_bucket{service="worker", instance="a", le="1"}', values: 0+120x20}
      - {series: 'postroom_event_loop_lag_seconds_bucket{service="worker", instance="a", le="+Inf"}', values: 0+120x20}
      - {series: 'postroom_event_loop_lag_seconds_bucket{service="worker", instance="b", le="0.25"}', values: 0+120x20}
      - {series: 'postroom_event_loop_lag_seconds_bucket{service="worker", instance="b", le="+Inf"}', values: 0+120x20}
    alert_rule_test:
      - {alertname: PostroomEventLoopLagging, eval_time: 9m}
      - alertname: PostroomEventLoopLagging
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, service: worker, instance: a}
            exp_annotations:
              summary: "The worker at a is short of CPU."
              runbook: docs/monitoring.md#postroomeventlooplagging

  - name: InternalErrors
    interval: 1m
    input_series:
      - {series: 'postroom_internal_errors_total{service="policy"}', values: 0x5 1x10}
      - {series: 'postroom_internal_errors_total{service="sender"}', values: 3x15}
    alert_rule_test:
      - {alertname: PostroomInternalErrors, eval_time: 4m}
      - alertname: PostroomInternalErrors
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning, service: policy}
            exp_annotations:
              summary: "The policy service logged an unexpected exception."
              runbook: docs/monitoring.md#postroominternalerrors

  - name: AuditDropped
    interval: 1m
    input_series:
      - {series: 'postroom_audit_dropped_total{service="policy"}', values: 0x5 9x10}
      - {series: 'postroom_audit_dropped_total{service="leases"}', values: 0x15}
    alert_rule_test:
      - {alertname: PostroomAuditDropped, eval_time: 4m}
      - alertname: PostroomAuditDropped
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning, service: policy}
            exp_annotations:
              summary: "The audit trail is missing entries from policy."
              runbook: docs/monitoring.md#postroomauditdropped

  - name: GatewayFailing
    interval: 1m
    input_series:
      - {series: 'postroom_gateway_requests_total{door="http", status="5xx"}', values: 0+10x20}
      - {series: 'postroom_gateway_requests_total{door="http", status="4xx"}', values: 0+20x20}
      - {series: 'postroom_gateway_requests_total{door="http", status="2xx"}', values: 0+10x20}
    alert_rule_test:
      - {alertname: PostroomGatewayFailing, eval_time: 9m}
      - alertname: PostroomGatewayFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "The gateway answers 25% of requests with a 5xx status."
              runbook: docs/monitoring.md#postroomgatewayfailing

  - name: MailboxesUnowned
    interval: 1m
    input_series:
      - {series: 'postroom_mailboxes_unowned{instance="a"}', values: 7x10}
      - {series: 'postroom_mailboxes_unowned{instance="b"}', values: 7x10}
    alert_rule_test:
      - {alertname: PostroomMailboxesUnowned, eval_time: 4m}
      - alertname: PostroomMailboxesUnowned
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "Mailboxes that no worker watches: 7."
              runbook: docs/monitoring.md#postroommailboxesunowned

  - name: MailHeldBack
    interval: 1m
    input_series:
      - {series: 'postroom_folders_held_back{instance="a"}', values: 2x10}
      - {series: 'postroom_folders_held_back{instance="b"}', values: 0x10}
    alert_rule_test:
      - {alertname: PostroomMailHeldBack, eval_time: 4m}
      - alertname: PostroomMailHeldBack
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "JetStream is not storing events, so new mail is not announced."
              runbook: docs/monitoring.md#postroommailheldback

  - name: ManyMailboxesDown
    interval: 1m
    input_series:
      - {series: 'postroom_mailboxes{instance="a", state="watching"}', values: 4x20 10x20}
      - {series: 'postroom_mailboxes{instance="b", state="polling"}', values: 0x20 5x20}
      - {series: 'postroom_mailboxes{instance="a", state="unreachable"}', values: 4x41}
      - {series: 'postroom_mailboxes{instance="b", state="auth_failed"}', values: 0x20 1x20}
    alert_rule_test:
      - {alertname: PostroomManyMailboxesDown, eval_time: 20m}
      - alertname: PostroomManyMailboxesDown
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "25% of all mailboxes are not watched."
              runbook: docs/monitoring.md#postroommanymailboxesdown

  - name: MailboxCannotLogIn
    interval: 1m
    input_series:
      - {series: 'postroom_mailbox_unhealthy{tenant="acme", mailbox="support", state="auth_failed"}', values: 1x20}
      - {series: 'postroom_mailbox_unhealthy{tenant="acme", mailbox="sales", state="unreachable"}', values: 1x20}
    alert_rule_test:
      - {alertname: PostroomMailboxCannotLogIn, eval_time: 4m}
      - alertname: PostroomMailboxCannotLogIn
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, tenant: acme, mailbox: support, state: auth_failed}
            exp_annotations:
              summary: "acme.support cannot log in: auth_failed."
              runbook: docs/monitoring.md#postroommailboxcannotlogin

  - name: MailboxUnreachable
    interval: 1m
    input_series:
      - {series: 'postroom_mailbox_unhealthy{tenant="acme", mailbox="support", state="auth_failed"}', values: 1x20}
      - {series: 'postroom_mailbox_unhealthy{tenant="acme", mailbox="sales", state="unreachable"}', values: 1x20}
    alert_rule_test:
      - {alertname: PostroomMailboxUnreachable, eval_time: 14m}
      - alertname: PostroomMailboxUnreachable
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, tenant: acme, mailbox: sales}
            exp_annotations:
              summary: "The mail server of acme.sales cannot be reached."
              runbook: docs/monitoring.md#postroommailboxunreachable

  - name: ReconnectingOften
    interval: 1m
    input_series:
      - {series: 'postroom_mailboxes{instance="a", state="watching"}', values: 20x40}
      - {series: 'postroom_imap_reconnects_total{tenant="acme"}', values: 0+10x40}
      - {series: 'postroom_imap_reconnects_total{tenant="beta"}', values: 0+1x40}
    alert_rule_test:
      - {alertname: PostroomReconnectingOften, eval_time: 15m}
      - alertname: PostroomReconnectingOften
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, tenant: acme}
            exp_annotations:
              summary: "The mailboxes of acme keep losing their IMAP connections."
              runbook: docs/monitoring.md#postroomreconnectingoften

  - name: MailIsLate
    interval: 1m
    input_series:
      - {series: 'postroom_arrival_to_event_seconds_bucket{le="15"}', values: 0+8x30}
      - {series: 'postroom_arrival_to_event_seconds_bucket{le="60"}', values: 0+10x30}
      - {series: 'postroom_arrival_to_event_seconds_bucket{le="+Inf"}', values: 0+10x30}
    alert_rule_test:
      - {alertname: PostroomMailIsLate, eval_time: 14m}
      - alertname: PostroomMailIsLate
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "More than one mail in ten takes over 15 seconds to be announced."
              runbook: docs/monitoring.md#postroommailislate

  - name: OutboxStuck
    interval: 1m
    input_series:
      - {series: 'postroom_outbox_oldest_seconds{tenant="acme"}', values: 2400x10}
      - {series: 'postroom_outbox_oldest_seconds{tenant="beta"}', values: 60x10}
    alert_rule_test:
      - {alertname: PostroomOutboxStuck, eval_time: 4m}
      - alertname: PostroomOutboxStuck
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, tenant: acme}
            exp_annotations:
              summary: "Mail of acme has been queued for 40m 0s."
              runbook: docs/monitoring.md#postroomoutboxstuck

  - name: MailUncertain
    interval: 1m
    input_series:
      - {series: 'postroom_outbox_mails{tenant="acme", state="uncertain"}', values: 1x10}
      - {series: 'postroom_outbox_mails{tenant="beta", state="queued"}', values: 5x10}
    alert_rule_test:
      - {alertname: PostroomMailUncertain, eval_time: 4m}
      - alertname: PostroomMailUncertain
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, tenant: acme}
            exp_annotations:
              summary: "acme has mail that may or may not have been sent."
              runbook: docs/monitoring.md#postroommailuncertain

  - name: MailFailing
    interval: 1m
    input_series:
      - {series: 'postroom_smtp_attempts_total{tenant="acme", outcome="failed"}', values: 0+1x20}
      - {series: 'postroom_smtp_attempts_total{tenant="beta", outcome="deferred"}', values: 0+9x20}
    alert_rule_test:
      - {alertname: PostroomMailFailing, eval_time: 2m}
      - alertname: PostroomMailFailing
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, tenant: acme}
            exp_annotations:
              summary: "Mail servers are refusing the mail of acme for good."
              runbook: docs/monitoring.md#postroommailfailing

  - name: HeldMailWaiting
    interval: 5m
    input_series:
      - {series: 'postroom_outbox_mails{tenant="acme", state="held"}', values: 2x160}
      - {series: 'postroom_outbox_mails{tenant="beta", state="held"}', values: 2x100 0 2x58}
    alert_rule_test:
      - {alertname: PostroomHeldMailWaiting, eval_time: 11h}
      - alertname: PostroomHeldMailWaiting
        eval_time: 13h
        exp_alerts:
          - exp_labels: {severity: warning, tenant: acme}
            exp_annotations:
              summary: "acme has had mail waiting for a decision for 12 hours."
              runbook: docs/monitoring.md#postroomheldmailwaiting

  - name: BudgetSpent
    interval: 1m
    input_series:
      - {series: 'postroom_locks_tripped_total{tenant="acme", lock="budget"}', values: 0x5 1x10}
      - {series: 'postroom_locks_tripped_total{tenant="beta", lock="machine"}', values: 0+1x15}
    alert_rule_test:
      - {alertname: PostroomBudgetSpent, eval_time: 4m}
      - alertname: PostroomBudgetSpent
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning, tenant: acme}
            exp_annotations:
              summary: "An agent of acme reached a sending limit. It may be in a loop."
              runbook: docs/monitoring.md#postroombudgetspent

  - name: RecipientsRefused
    interval: 1m
    input_series:
      - {series: 'postroom_verdicts_total{tenant="acme", verdict="refused", rule="allowlist"}', values: 0+1x15}
      - {series: 'postroom_verdicts_total{tenant="beta", verdict="allowed", rule="send_to"}', values: 0+9x15}
    alert_rule_test:
      - {alertname: PostroomRecipientsRefused, eval_time: 2m}
      - alertname: PostroomRecipientsRefused
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, tenant: acme}
            exp_annotations:
              summary: "An agent of acme keeps writing to addresses outside its allowlist."
              runbook: docs/monitoring.md#postroomrecipientsrefused

  - name: FeedBacklog
    interval: 1m
    input_series:
      - {series: 'postroom_feed_backlog{tenant="acme"}', values: 1500x40}
      - {series: 'postroom_feed_backlog{tenant="beta"}', values: 1500x20 10x19}
    alert_rule_test:
      - {alertname: PostroomFeedBacklog, eval_time: 29m}
      - alertname: PostroomFeedBacklog
        eval_time: 31m
        exp_alerts:
          - exp_labels: {severity: warning, tenant: acme}
            exp_annotations:
              summary: "1500 events are waiting for the agents of acme."
              runbook: docs/monitoring.md#postroomfeedbacklog

  - name: EventsExpiring
    interval: 1m
    input_series:
      - {series: 'postroom_feed_retention_used_ratio{tenant="acme"}', values: 0.4x4 0.6x4}
      - {series: 'postroom_feed_retention_used_ratio{tenant="beta"}', values: 0.06x9}
    alert_rule_test:
      - {alertname: PostroomEventsExpiring, eval_time: 4m}
      - alertname: PostroomEventsExpiring
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, tenant: acme}
            exp_annotations:
              summary: "An agent of acme has left an event for 60% of the time that it is kept."
              runbook: docs/monitoring.md#postroomeventsexpiring

  - name: EventsSetAside
    interval: 1m
    input_series:
      - {series: 'postroom_feed_set_aside{tenant="acme"}', values: 1x10}
      - {series: 'postroom_feed_set_aside{tenant="beta"}', values: 0x10}
    alert_rule_test:
      - {alertname: PostroomEventsSetAside, eval_time: 4m}
      - alertname: PostroomEventsSetAside
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, tenant: acme}
            exp_annotations:
              summary: "An agent of acme failed at every try of an event."
              runbook: docs/monitoring.md#postroomeventssetaside

  - name: WebhookFailing
    interval: 1m
    input_series:
      - {series: 'postroom_webhooks{tenant="acme", state="failing"}', values: 1x20}
      - {series: 'postroom_webhooks{tenant="beta", state="failing"}', values: 1x8 0x12}
      - {series: 'postroom_webhooks{tenant="beta", state="ok"}', values: 1x20}
    alert_rule_test:
      - {alertname: PostroomWebhookFailing, eval_time: 14m}
      - alertname: PostroomWebhookFailing
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, tenant: acme, state: failing}
            exp_annotations:
              summary: "A webhook of acme is failing."
              runbook: docs/monitoring.md#postroomwebhookfailing

  - name: IdentityProviderDown
    interval: 1m
    input_series:
      - {series: 'postroom_oidc_provider_failing{instance="a"}', values: 1x5 0 1x20}
      - {series: 'postroom_oidc_provider_failing{instance="b"}', values: 0x27}
    alert_rule_test:
      - {alertname: PostroomIdentityProviderDown, eval_time: 20m}
      - alertname: PostroomIdentityProviderDown
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "Policy cannot fetch the identity provider's keys."
              runbook: docs/monitoring.md#postroomidentityproviderdown

  - name: VaultDown
    interval: 1m
    input_series:
      - {series: 'postroom_vault_up{instance="a"}', values: 0x11}
      - {series: 'postroom_vault_up{instance="b"}', values: 1x5 0x5}
    alert_rule_test:
      - {alertname: PostroomVaultDown, eval_time: 5m}
      - alertname: PostroomVaultDown
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "No lease can be issued. Mailboxes close as their leases end."
              runbook: docs/monitoring.md#postroomvaultdown

  - name: VaultErrors
    interval: 1m
    input_series:
      - {series: 'postroom_vault_errors_total{service="worker", kind="unreachable"}', values: 0+2x20}
      - {series: 'postroom_vault_errors_total{service="worker", kind="denied"}', values: 0 1x19}
    alert_rule_test:
      - {alertname: PostroomVaultErrors, eval_time: 14m}
      - alertname: PostroomVaultErrors
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: warning, service: worker, kind: unreachable}
            exp_annotations:
              summary: "Calls from worker to Vault keep failing: unreachable."
              runbook: docs/monitoring.md#postroomvaulterrors

  - name: LeasesLapsing
    interval: 1m
    input_series:
      - {series: 'postroom_lease_lapses_total{service="worker"}', values: 0x5 20x10}
      - {series: 'postroom_lease_lapses_total{service="sender"}', values: 0x5 1x10}
    alert_rule_test:
      - {alertname: PostroomLeasesLapsing, eval_time: 4m}
      - alertname: PostroomLeasesLapsing
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning, service: worker}
            exp_annotations:
              summary: "The worker service is losing leases, and closing those mailboxes."
              runbook: docs/monitoring.md#postroomleaseslapsing

  - name: OAuthRefused
    interval: 1m
    input_series:
      - {series: 'postroom_oauth_refreshes_total{tenant="acme", outcome="refused"}', values: 0x5 1x10}
      - {series: 'postroom_oauth_refreshes_total{tenant="beta", outcome="ok"}', values: 0+1x15}
    alert_rule_test:
      - {alertname: PostroomOAuthRefused, eval_time: 4m}
      - alertname: PostroomOAuthRefused
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning, tenant: acme}
            exp_annotations:
              summary: "A provider refused an OAuth2 grant of acme."
              runbook: docs/monitoring.md#postroomoauthrefused

  - name: JetStreamDown
    interval: 1m
    input_series:
      - {series: 'postroom_jetstream_up{instance="a"}', values: 1x4 0x10}
      - {series: 'postroom_jetstream_up{instance="b"}', values: 0x15}
    alert_rule_test:
      - {alertname: PostroomJetStreamDown, eval_time: 4m}
      - alertname: PostroomJetStreamDown
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "JetStream does not answer, so no mail is announced or sent."
              runbook: docs/monitoring.md#postroomjetstreamdown

  - name: NatsNodeLost
    interval: 1m
    input_series:
      - {series: 'postroom_nats_copies_missing{instance="a"}', values: 1x3 0 1x15}
    alert_rule_test:
      - {alertname: PostroomNatsNodeLost, eval_time: 12m}
      - alertname: PostroomNatsNodeLost
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "NATS nodes that are lost or far behind: 1."
              runbook: docs/monitoring.md#postroomnatsnodelost

  - name: CertificateExpiring
    interval: 1m
    input_series:
      - {series: 'postroom_nats_certificate_expiry_timestamp_seconds{instance="a"}', values: 1210800x60}
      - {series: 'postroom_nats_certificate_expiry_timestamp_seconds{namespace="without-tls"}', values: 0x60}
    alert_rule_test:
      - {alertname: PostroomCertificateExpiring, eval_time: 30m}
      - alertname: PostroomCertificateExpiring
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "The certificate that NATS serves expires in 13d 23h 20m 0s."
              runbook: docs/monitoring.md#postroomcertificateexpiring

  - name: DiskFilling
    interval: 1m
    input_series:
      - {series: 'kubelet_volume_stats_available_bytes{persistentvolumeclaim="data-postroom-nats-0"}', values: 10x20}
      - {series: 'kubelet_volume_stats_capacity_bytes{persistentvolumeclaim="data-postroom-nats-0"}', values: 100x20}
      - {series: 'kubelet_volume_stats_available_bytes{persistentvolumeclaim="data-postroom-nats-1"}', values: 50x20}
      - {series: 'kubelet_volume_stats_capacity_bytes{persistentvolumeclaim="data-postroom-nats-1"}', values: 100x20}
      - {series: 'kubelet_volume_stats_available_bytes{persistentvolumeclaim="data-other-nats-0"}', values: 1x20}
      - {series: 'kubelet_volume_stats_capacity_bytes{persistentvolumeclaim="data-other-nats-0"}', values: 100x20}
    alert_rule_test:
      - {alertname: PostroomDiskFilling, eval_time: 9m}
      - alertname: PostroomDiskFilling
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, persistentvolumeclaim: data-postroom-nats-0}
            exp_annotations:
              summary: "The volume data-postroom-nats-0 has 10% left."
              runbook: docs/monitoring.md#postroomdiskfilling

  - name: BackupFailing
    interval: 1m
    input_series:
      - {series: 'kube_cronjob_status_last_schedule_time{cronjob="postroom-backup"}', values: 100x130}
      - {series: 'kube_cronjob_status_last_successful_time{cronjob="postroom-backup"}', values: 50x130}
      - {series: 'kube_cronjob_status_last_schedule_time{cronjob="b-postroom-backup"}', values: 100x130}
      - {series: 'kube_cronjob_status_last_successful_time{cronjob="b-postroom-backup"}', values: 160x130}
    alert_rule_test:
      - {alertname: PostroomBackupFailing, eval_time: 119m}
      - alertname: PostroomBackupFailing
        eval_time: 121m
        exp_alerts:
          - exp_labels: {severity: warning, cronjob: postroom-backup}
            exp_annotations:
              summary: "The latest run of postroom-backup has not succeeded."
              runbook: docs/monitoring.md#postroombackupfailing
