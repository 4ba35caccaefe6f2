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
