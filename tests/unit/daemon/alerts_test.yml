# For `promtool test rules`. The lab's service suite runs it, as that has promtool.
rule_files: [../../../daemon/metrics/alerts.yml]
tests:
  - name: one failure to authenticate alerts
    interval: 1m
    input_series:
      - series: nvmeofd_hosts_refused_total{instance="a", reason="authentication_failed"}
        values: 0 0 1x20
      - series: nvmeofd_uptime_seconds{instance="a"}
        values: 3600+60x22
    alert_rule_test:
      - {alertname: NvmeofdAuthenticationFailed, eval_time: 1m, exp_alerts: []}
      - alertname: NvmeofdAuthenticationFailed
        eval_time: 3m
        exp_alerts: &failed
          - exp_labels: {instance: a, reason: authentication_failed, severity: warning}
            exp_annotations:
              summary: A host has failed to authenticate
              description: If it was reconnecting, it has lost its disks. `nvmeofctl connections` names it.
      - {alertname: NvmeofdAuthenticationFailed, eval_time: 20m, exp_alerts: []}

  - name: so does one between a restart and the next scrape
    interval: 1m
    input_series:
      - series: nvmeofd_hosts_refused_total{instance="a", reason="authentication_failed"}
        values: 1x5
      - series: nvmeofd_uptime_seconds{instance="a"}
        values: 3600 3660 30+60x3
    alert_rule_test:
      - {alertname: NvmeofdAuthenticationFailed, eval_time: 1m, exp_alerts: []}
      - {alertname: NvmeofdAuthenticationFailed, eval_time: 3m, exp_alerts: *failed}

  - name: an SSD's critical warning alerts for as long as it lasts
    interval: 1m
    input_series:
      - series: nvmeofd_ssd_critical_warning{instance="a", subsystem="disks", nsid="1"}
        values: 0 0 4 4 0
    alert_rule_test:
      - {alertname: NvmeofdSsdFailing, eval_time: 1m, exp_alerts: []}
      - alertname: NvmeofdSsdFailing
        eval_time: 2m
        exp_alerts:
          - exp_labels: {instance: a, subsystem: disks, nsid: "1", severity: critical}
            exp_annotations:
              summary: The SSD of namespace 1 of disks reports a critical warning
              description: "`nvmeofctl health` names it."
      - {alertname: NvmeofdSsdFailing, eval_time: 4m, exp_alerts: []}

  - name: wear alerts from 90% on, also past the rated endurance
    interval: 1m
    input_series:
      - series: nvmeofd_ssd_wear_ratio{instance="a", subsystem="disks", nsid="1"}
        values: 0 0.89 0.9 1.2
    alert_rule_test:
      - {alertname: NvmeofdSsdWorn, eval_time: 1m, exp_alerts: []}
      - alertname: NvmeofdSsdWorn
        eval_time: 2m
        exp_alerts: &worn
          - exp_labels: {instance: a, subsystem: disks, nsid: "1", severity: warning}
            exp_annotations:
              summary: The SSD of namespace 1 of disks is near the end of its rated endurance
              description: Plan its replacement.
      - {alertname: NvmeofdSsdWorn, eval_time: 3m, exp_alerts: *worn}

  - name: a pool warns at 80%, and is critical at 95% or when its metadata fills
    interval: 5m
    input_series:
      - {series: 'nvmeofd_pool_size_bytes{instance="a", pool="fast"}', values: 100 100 100 100}
      - {series: 'nvmeofd_pool_used_bytes{instance="a", pool="fast"}', values: 80 81 95 96}
      - {series: 'nvmeofd_pool_metadata_used_ratio{instance="a", pool="fast"}', values: 0.8 0.8 0.8 0.81}
      - {series: 'nvmeofd_pool_ready{instance="a", pool="fast"}', values: 1 1 0 0}
    promql_expr_test:
      - {expr: &firing 'count by (alertname) (ALERTS{alertstate="firing", pool="fast"})', eval_time: 5m, exp_samples: []}
      - expr: *firing
        eval_time: 10m
        exp_samples: [{labels: '{alertname="NvmeofdPoolFilling"}', value: 1}]
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="NvmeofdPoolFilling"}', value: 1}
          - {labels: '{alertname="NvmeofdPoolAlmostFull"}', value: 1}
          - {labels: '{alertname="NvmeofdPoolMetadataFilling"}', value: 1}
          - {labels: '{alertname="NvmeofdPoolNotReady"}', value: 1}
