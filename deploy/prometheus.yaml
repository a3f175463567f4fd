# The Prometheus of compose.yaml.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - /etc/prometheus/alerts.yaml

scrape_configs:
  - job_name: postroom
    # Docker's DNS gives an address for each replica, so `--scale` needs no change here.
    dns_sd_configs:
      - names: [worker, policy, sender, leases, gateway, webhooks]
        type: A
        port: 8080
        refresh_interval: 15s
    relabel_configs:
      - source_labels: [__meta_dns_name]
        target_label: service
