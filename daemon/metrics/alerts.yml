# Prometheus alert rules for nvmeofd. The first assumes that the scrape job is called nvmeofd.
groups:
  - name: nvmeofd
    rules:
      - alert: NvmeofdDown
        expr: up{job="nvmeofd"} == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "nvmeofd on {{ $labels.instance }} does not answer"
          description: "Run `systemctl status nvmeofd`."
      - alert: NvmeofdNamespaceOffline
        expr: nvmeofd_namespace_state{state=~"waiting|wrong_disk|failed"} == 1
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "Namespace {{ $labels.nsid }} of {{ $labels.subsystem }} is {{ $labels.state }}"
          description: "Hosts are queueing their I/O. `nvmeofctl status` says why."
      - alert: NvmeofdFlushFailed
        expr: nvmeofd_namespace_flush_failed == 1
        labels:
          severity: critical
        annotations:
          summary: "A flush has failed on namespace {{ $labels.nsid }} of {{ $labels.subsystem }}"
          description: "Writes may have been lost. Check the disk and the data, then run `nvmeofctl enable`."
      - alert: NvmeofdDiskHung
        expr: nvmeofd_namespace_oldest_command_age_seconds > 15
        for: 30s
        labels:
          severity: critical
        annotations:
          summary: "Commands are stuck on namespace {{ $labels.nsid }} of {{ $labels.subsystem }}"
          description: "The oldest has been in flight for {{ $value | humanizeDuration }}. Look at the disk behind it."
      - alert: NvmeofdDiskErrors
        expr: increase(nvmeofd_namespace_media_errors_total[5m]) > 0
        labels:
          severity: critical
        annotations:
          summary: "The disk of namespace {{ $labels.nsid }} of {{ $labels.subsystem }} is failing commands"
          description: "Look at the kernel's log, and at the free space of its filesystem or pool."
      - alert: NvmeofdSsdFailing
        expr: nvmeofd_ssd_critical_warning != 0
        labels:
          severity: critical
        annotations:
          summary: "The SSD of namespace {{ $labels.nsid }} of {{ $labels.subsystem }} reports a critical warning"
          description: "`nvmeofctl health` names it."
      - alert: NvmeofdSsdWorn
        expr: nvmeofd_ssd_wear_ratio >= 0.9
        labels:
          severity: warning
        annotations:
          summary: "The SSD of namespace {{ $labels.nsid }} of {{ $labels.subsystem }} is near the end of its rated endurance"
          description: "Plan its replacement."
      - alert: NvmeofdListenerDown
        expr: nvmeofd_listener_up == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "Listener {{ $labels.listener }} is not listening"
          description: "`nvmeofctl status` says why."
      - alert: NvmeofdPollerWedged
        expr: nvmeofd_poller_responsive == 0
        labels:
          severity: critical
        annotations:
          summary: "Poller {{ $labels.poller }} does not answer"
          description: "Under systemd, the watchdog will restart the daemon."
      - alert: NvmeofdStateNotWritable
        expr: nvmeofd_state_writable == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "The state directory cannot be written"
          description: "New disks are not served, and reservations cannot change."
      - alert: NvmeofdReloadRefused
        expr: nvmeofd_last_reload_successful == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The last reload was refused"
          description: "The daemon may not start with this configuration. `nvmeofctl reload --dry-run` says why."
      - alert: NvmeofdConfigBroken
        expr: nvmeofd_config_valid == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The configuration on {{ $labels.instance }} is broken"
          description: "The next start will serve no disk. `nvmeofctl health` says what is wrong."
      - alert: NvmeofdLastListenerDrained
        expr: nvmeofd_subsystem_drained == 1
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "Every listener of {{ $labels.subsystem }} is drained"
          description: "Hosts have no path to it here. Run `nvmeofctl undrain`."
      - alert: NvmeofdDiskDisabled
        expr: nvmeofd_namespace_info and ignoring (type, path, state) nvmeofd_namespace_state{state="disabled"} == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Namespace {{ $labels.nsid }} of {{ $labels.subsystem }} is disabled"
          description: "Hosts are queueing their I/O to {{ $labels.path }}. Run `nvmeofctl enable`."
      # The daemon cannot know how many paths a host should have, so this compares with the last day.
      - alert: NvmeofdHostPathLost
        expr: nvmeofd_host_paths < max_over_time(nvmeofd_host_paths[1d])
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.host }} has lost a path to {{ $labels.subsystem }}"
          description: "It has {{ $value }} left. `nvmeofctl connections` says why the last connections ended."
      - alert: NvmeofdRestartNeeded
        expr: nvmeofd_restart_needed == 1
        for: 1h
        labels:
          severity: info
        annotations:
          summary: "A setting waits for a restart"
          description: "`nvmeofctl status` names it."
      # Linux stops trying after one failure. The second line is for a failure before the first scrape after a
      # restart, which leaves no increase where the counter was as high before.
      - alert: NvmeofdAuthenticationFailed
        expr: >-
          increase(nvmeofd_hosts_refused_total{reason="authentication_failed"}[10m]) > 0
          or (nvmeofd_hosts_refused_total{reason="authentication_failed"} > 0 and ignoring (reason) nvmeofd_uptime_seconds < 600)
        labels:
          severity: warning
        annotations:
          summary: "A host has failed to authenticate"
          description: "If it was reconnecting, it has lost its disks. `nvmeofctl connections` names it."
      - alert: NvmeofdKeyOutdated
        expr: nvmeofd_controllers_key_outdated > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "A host of {{ $labels.subsystem }} still uses a key that has been replaced"
          description: "It loses its disks when it next reconnects. `nvmeofctl health` names it."
      - alert: NvmeofdHostsRefused
        expr: increase(nvmeofd_hosts_refused_total[10m]) > 3
        labels:
          severity: warning
        annotations:
          summary: "Hosts are being refused ({{ $labels.reason }})"
          description: "The daemon's log names them."
      - alert: NvmeofdConnectionsLost
        expr: increase(nvmeofd_disconnects_total{reason=~"keep_alive_expired|transport_error|protocol_error"}[10m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "Connections are being lost ({{ $labels.reason }})"
          description: "`nvmeofctl connections` shows the latest. Look at the fabric and the hosts."
      - alert: NvmeofdPoolFilling
        expr: nvmeofd_pool_used_bytes / nvmeofd_pool_size_bytes > 0.8
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Pool {{ $labels.pool }} is over 80% full"
          description: "Grow it, or delete volumes or snapshots."
      - alert: NvmeofdPoolAlmostFull
        expr: nvmeofd_pool_used_bytes / nvmeofd_pool_size_bytes > 0.95
        labels:
          severity: critical
        annotations:
          summary: "Pool {{ $labels.pool }} is over 95% full"
          description: "Once it is full, writes to all of its volumes fail or hang."
      - alert: NvmeofdPoolMetadataFilling
        expr: nvmeofd_pool_metadata_used_ratio > 0.8
        labels:
          severity: critical
        annotations:
          summary: "The metadata of pool {{ $labels.pool }} is over 80% full"
          description: "Run `lvextend --poolmetadatasize`. A thin pool whose metadata fills needs a repair."
      - alert: NvmeofdPoolNotReady
        expr: nvmeofd_pool_ready == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Pool {{ $labels.pool }} cannot make volumes"
          description: "`nvmeofctl health` says why."
      - alert: NvmeofdPollerSaturated
        expr: rate(nvmeofd_poller_busy_seconds_total[5m]) > 0.95
        for: 30m
        labels:
          severity: info
        annotations:
          summary: "Poller {{ $labels.poller }} hardly sleeps"
          description: "If latency has risen too, add a CPU to `pollers.cpus`."
      - alert: NvmeofdShortOfBuffers
        expr: rate(nvmeofd_namespace_buffer_waits_total[5m]) > 100
        for: 15m
        labels:
          severity: info
        annotations:
          summary: "Commands wait for buffers on namespace {{ $labels.nsid }} of {{ $labels.subsystem }}"
          description: "Raise `pollers.buffer_memory`, unless the disk is the limit."
