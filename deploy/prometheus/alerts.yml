# Alerts for GantryMQ. docs/monitoring.md explains them, and alerts_test.yml tests them.
#
# Series of topics and groups are missing when the scraper has no admin account, so those rules
# fall back on the broker's total, with `or on (job, instance)`.
groups:
  - name: gantry-consumers
    rules:
      - alert: GantryBacklogGrowing
        expr: |
          (gantry_group_lag_messages > 1000 and deriv(gantry_group_lag_messages[10m]) > 0)
          or on (job, instance)
          (gantry_lag_messages > 1000 and deriv(gantry_lag_messages[10m]) > 0)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ with $labels.group }}Group {{ . }}{{ else }}A group{{ end }}
            on {{ $labels.instance }} keeps falling behind
          runbook: docs/runbook.md#a-growing-backlog

      - alert: GantryOldMessages
        expr: |
          gantry_group_oldest_message_age_seconds > 900
          or on (job, instance)
          gantry_oldest_message_age_seconds > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ with $labels.group }}Group {{ . }}{{ else }}A group{{ end }}
            on {{ $labels.instance }} has an unfinished message that is over 15 minutes old
          runbook: docs/runbook.md#a-growing-backlog

      - alert: GantryKeyBlocked
        expr: |
          gantry_group_blocked_keys > 0
          or on (job, instance)
          gantry_blocked_keys > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ with $labels.group }}Group {{ . }}{{ else }}A group{{ end }}
            on {{ $labels.instance }} has a key that waits behind a failing message
          runbook: docs/runbook.md#a-blocked-key

      - alert: GantryDeadLetters
        expr: |
          increase(gantry_group_dead_lettered_messages_total[15m]) > 0
          or on (job, instance)
          increase(gantry_dead_lettered_messages_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ with $labels.group }}Group {{ . }}{{ else }}A group{{ end }}
            on {{ $labels.instance }} has new dead letters
          runbook: docs/runbook.md#dead-letters

      - alert: GantryLogHeld
        expr: |
          gantry_group_log_holds > 0
          or on (job, instance)
          gantry_log_holds > 0
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ with $labels.group }}Group {{ . }}{{ else }}A group{{ end }}
            on {{ $labels.instance }} keeps the log past its age, so the disk fills
          runbook: docs/runbook.md#a-group-that-holds-the-log

      - alert: GantryMessagesExpired
        expr: |
          increase(gantry_group_expired_messages_total[15m]) > 0
          or on (job, instance)
          increase(gantry_expired_messages_total[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ with $labels.group }}Group {{ . }}{{ else }}A group{{ end }}
            on {{ $labels.instance }} has lost unfinished messages to retention
          runbook: docs/runbook.md#a-group-that-holds-the-log

      - alert: GantryFilterDropped
        expr: |
          increase(gantry_group_dropped_filters_total[15m]) > 0
          or on (job, instance)
          increase(gantry_dropped_filters_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ with $labels.group }}Group {{ . }}{{ else }}A group{{ end }}
            on {{ $labels.instance }} has dropped a filter that no member had for ten minutes
          runbook: docs/runbook.md#a-dropped-filter

  - name: gantry-producers
    rules:
      - alert: GantryTimersLate
        expr: |
          gantry_timer_overdue_seconds > 10
          or
          histogram_quantile(0.99, rate(gantry_timer_lateness_seconds_bucket[5m])) > 10
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'Delayed messages on {{ $labels.instance }} are over 10 seconds late'
          description: >-
            Timers pause while the disk is full, or far behind with its syncs.
          runbook: docs/runbook.md#a-full-disk

      - alert: GantryClockStepped
        expr: gantry_clock_step_seconds != 0 or increase(gantry_clock_steps_total[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: 'The clock of {{ $labels.instance }} is, or was, over ten minutes off'
          description: >-
            A master believes a new time after ten minutes. Timers then fire by it.
          runbook: docs/runbook.md#a-wrong-clock

      - alert: GantryTransactionsExhausted
        expr: gantry_exhausted_transactions > 0
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }} has undecided transactions whose checks ran out'
          description: >-
            List them with `gantry txn list`, and commit or roll back each.
          runbook: docs/runbook.md#abandoned-transactions

      - alert: GantryTransactionsWaiting
        expr: gantry_oldest_transaction_age_seconds > 900 and gantry_exhausted_transactions == 0
        labels: {severity: warning}
        annotations:
          summary: 'A transaction on {{ $labels.instance }} is undecided after 15 minutes'
          description: >-
            No producer of its group answers checks. `gantry txn list` names the group.
          runbook: docs/runbook.md#abandoned-transactions

      - alert: GantrySendsThrottled
        expr: |
          rate(gantry_topic_throttled_sends_total[5m]) > 0
          or on (job, instance)
          rate(gantry_throttled_sends_total[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            A quota keeps refusing sends{{ with $labels.topic }} to {{ . }}{{ end }}
            on {{ $labels.instance }}
          description: >-
            Raise the quota of the topic or of the account, or slow the producer down.
          runbook: docs/runbook.md

      - alert: GantryConnectionsRefused
        expr: rate(gantry_refused_connections_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} keeps turning connections away'
          description: >-
            The server's log names the caller and the cause, such as maxConnections or ulimit -n.
          runbook: docs/runbook.md

      - alert: GantryDenials
        expr: rate(gantry_denials_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: 'The ACL of {{ $labels.instance }} keeps denying requests'
          description: >-
            The server's log names the caller, the call and the cause.
          runbook: docs/runbook.md

  - name: gantry-servers
    rules:
      - alert: GantryNoMaster
        expr: |
          max by (job, broker) (gantry_replica_master) == 0
          or
          max by (job, broker) (gantry_namesrv_masters) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: 'Broker group {{ $labels.broker }} has no master'
          runbook: docs/runbook.md#a-lost-replica

      - alert: GantryTooFewReplicas
        expr: gantry_in_sync_replicas < gantry_min_in_sync_replicas
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: 'Broker group {{ $labels.broker }} refuses sends for lack of in-sync slaves'
          runbook: docs/runbook.md#a-lost-replica

      - alert: GantrySlaveBehind
        expr: gantry_slave_in_sync == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'Slave {{ $labels.slave }} of broker group {{ $labels.broker }} is not in sync'
          runbook: docs/runbook.md#a-lost-replica

      - alert: GantryReplicaDiverged
        expr: gantry_replica_diverged == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }} holds committed records that its master lacks'
          runbook: docs/runbook.md#a-lost-replica

      - alert: GantryLogDamaged
        expr: gantry_replica_damaged == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }} has damage in its commit log, and has not healed'
          runbook: docs/runbook.md#a-damaged-log

      - alert: GantryViewsRebuilt
        # The second part covers a rebuild at a start, before the first scrape.
        expr: >-
          increase(gantry_view_rebuilds_total[1h]) > 0
          or (gantry_view_rebuilds_total > 0 unless gantry_view_rebuilds_total offset 1h)
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} has rebuilt damaged views, so its disk may be failing'
          runbook: docs/runbook.md#a-damaged-log

      - alert: GantryServerDown
        expr: up{job=~"gantry.*"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }} cannot be scraped'
          runbook: docs/runbook.md#a-lost-replica

      - alert: GantryDiskFilling
        expr: gantry_disk_free_bytes / gantry_disk_size_bytes < 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: 'The disk of {{ $labels.instance }} is over 90% full'
          runbook: docs/runbook.md#a-full-disk

      - alert: GantryDiskFull
        expr: gantry_disk_full == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: 'The disk of {{ $labels.instance }} is too full for sends'
          runbook: docs/runbook.md#a-full-disk

      - alert: GantryDiskExhausted
        expr: gantry_disk_shortage >= 3
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: 'The disk of {{ $labels.instance }} is too full for timers and retries'
          runbook: docs/runbook.md#a-full-disk

      - alert: GantryDeliveryMemoryFull
        expr: gantry_delivery_memory_bytes / gantry_delivery_memory_limit_bytes > 0.95
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: 'The groups of {{ $labels.instance }} have used up the memory for {{ $labels.use }}'
          runbook: docs/limits.md#memory-for-delivery

      - alert: GantryCertificateExpiring
        expr: gantry_certificate_expiry_time_seconds - time() < 14 * 86400
        labels: {severity: warning}
        annotations:
          summary: 'The certificate of {{ $labels.instance }} expires within 14 days'
          description: >-
            Replace its files as docs/security.md describes. No restart is needed.
          runbook: docs/runbook.md
