# promtool test rules deploy/prometheus/alerts_test.yml
#
# Each case has series that must fire and others that must not, and lists all that fires.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a backlog that is large and grows, once for each group or else for the broker
    interval: 1m
    input_series:
      - {series: 'gantry_group_lag_messages{instance="a", group="slow"}', values: 0+500x40}
      - {series: 'gantry_group_lag_messages{instance="a", group="draining"}', values: 90000-500x40}
      - {series: 'gantry_group_lag_messages{instance="a", group="small"}', values: 0+5x40}
      - {series: 'gantry_lag_messages{instance="a"}', values: 90000+5x40}
      - {series: 'gantry_lag_messages{instance="b"}', values: 0+500x40}
    alert_rule_test:
      - {eval_time: 10m, alertname: GantryBacklogGrowing}
      - eval_time: 30m
        alertname: GantryBacklogGrowing
        exp_alerts:
          - exp_labels: {instance: a, group: slow, severity: warning}
            exp_annotations:
              summary: Group slow on a keeps falling behind
              runbook: docs/runbook.md#a-growing-backlog
          - exp_labels: {instance: b, severity: warning}
            exp_annotations:
              summary: A group on b keeps falling behind
              runbook: docs/runbook.md#a-growing-backlog

  - name: old messages, blocked keys and dead letters
    interval: 1m
    input_series:
      - {series: 'gantry_group_oldest_message_age_seconds{instance="a", group="away"}', values: 0+60x30}
      - {series: 'gantry_group_oldest_message_age_seconds{instance="a", group="well"}', values: 5x30}
      - {series: 'gantry_oldest_message_age_seconds{instance="b"}', values: 0+60x30}
      - {series: 'gantry_group_blocked_keys{instance="a", group="stuck"}', values: 1x30}
      - {series: 'gantry_group_blocked_keys{instance="a", group="well"}', values: 0x27 1 1 1}
      - {series: 'gantry_blocked_keys{instance="b"}', values: 1x30}
      - {series: 'gantry_group_dead_lettered_messages_total{instance="a", group="new"}', values: 0x25 1x4}
      - {series: 'gantry_group_dead_lettered_messages_total{instance="a", group="old"}', values: 0 7x29}
      - {series: 'gantry_dead_lettered_messages_total{instance="b"}', values: 0x25 1x4}
      - {series: 'gantry_dead_lettered_messages_total{instance="restarted"}', values: 7x25 0x4}
    promql_expr_test:
      - expr: &firing count without (severity, alertstate) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="GantryOldMessages", instance="a", group="away"}', value: 1}
          - {labels: '{alertname="GantryOldMessages", instance="b"}', value: 1}
          - {labels: '{alertname="GantryKeyBlocked", instance="a", group="stuck"}', value: 1}
          - {labels: '{alertname="GantryKeyBlocked", instance="b"}', value: 1}
          - {labels: '{alertname="GantryDeadLetters", instance="a", group="new"}', value: 1}
          - {labels: '{alertname="GantryDeadLetters", instance="b"}', value: 1}

  - name: a log that is held, messages that expire and filters that are dropped
    interval: 1m
    input_series:
      - {series: 'gantry_group_log_holds{instance="a", group="away"}', values: 0x29 1}
      - {series: 'gantry_group_log_holds{instance="a", group="well"}', values: 1x25 0x4}
      - {series: 'gantry_log_holds{instance="a"}', values: 1x30}
      - {series: 'gantry_log_holds{instance="b"}', values: 1x30}
      - {series: 'gantry_group_expired_messages_total{instance="a", group="new"}', values: 0x25 9x4}
      - {series: 'gantry_group_expired_messages_total{instance="a", group="old"}', values: 0 9x29}
      - {series: 'gantry_expired_messages_total{instance="b"}', values: 0x25 9x4}
      - {series: 'gantry_group_dropped_filters_total{instance="a", group="new"}', values: 0x25 1x4}
      - {series: 'gantry_dropped_filters_total{instance="well"}', values: 0 1x29}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="GantryLogHeld", instance="a", group="away"}', value: 1}
          - {labels: '{alertname="GantryLogHeld", instance="b"}', value: 1}
          - {labels: '{alertname="GantryMessagesExpired", instance="a", group="new"}', value: 1}
          - {labels: '{alertname="GantryMessagesExpired", instance="b"}', value: 1}
          - {labels: '{alertname="GantryFilterDropped", instance="a", group="new"}', value: 1}

  - name: timers, transactions, quotas and the ACL
    interval: 1m
    input_series:
      - {series: 'gantry_timer_overdue_seconds{instance="stuck"}', values: 0+60x30}
      - {series: 'gantry_timer_overdue_seconds{instance="well"}', values: 0x30}
      - {series: 'gantry_timer_lateness_seconds_bucket{instance="slow", le="10"}', values: 0+90x30}
      - {series: 'gantry_timer_lateness_seconds_bucket{instance="slow", le="30"}', values: 0+100x30}
      - {series: 'gantry_timer_lateness_seconds_bucket{instance="slow", le="+Inf"}', values: 0+100x30}
      - {series: 'gantry_timer_lateness_seconds_bucket{instance="well", le="10"}', values: 0+100x30}
      - {series: 'gantry_timer_lateness_seconds_bucket{instance="well", le="+Inf"}', values: 0+100x30}
      - {series: 'gantry_clock_step_seconds{instance="behind"}', values: -3600x30}
      - {series: 'gantry_clock_step_seconds{instance="well"}', values: 3600x5 0x24}
      - {series: 'gantry_clock_steps_total{instance="brief"}', values: 0x25 1x4}
      - {series: 'gantry_clock_steps_total{instance="well"}', values: 1x30}
      - {series: 'gantry_exhausted_transactions{instance="a"}', values: 1x30}
      - {series: 'gantry_exhausted_transactions{instance="well"}', values: 1x25 0x4}
      - {series: 'gantry_exhausted_transactions{instance="silent"}', values: 0x30}
      - {series: 'gantry_oldest_transaction_age_seconds{instance="a"}', values: 0+60x30}
      - {series: 'gantry_oldest_transaction_age_seconds{instance="silent"}', values: 0+60x30}
      - {series: 'gantry_oldest_transaction_age_seconds{instance="well"}', values: 60x30}
      - {series: 'gantry_topic_throttled_sends_total{instance="a", topic="flood"}', values: 0+9x30}
      - {series: 'gantry_throttled_sends_total{instance="a"}', values: 0+9x30}
      - {series: 'gantry_throttled_sends_total{instance="b"}', values: 0+9x30}
      - {series: 'gantry_throttled_sends_total{instance="well"}', values: 0x25 50x4}
      - {series: 'gantry_refused_connections_total{instance="a"}', values: 0+1x30}
      - {series: 'gantry_refused_connections_total{instance="well"}', values: 0x25 1x4}
      - {series: 'gantry_denials_total{instance="a"}', values: 0+1x30}
      - {series: 'gantry_denials_total{instance="well"}', values: 0x25 1x4}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="GantryTimersLate", instance="stuck"}', value: 1}
          - {labels: '{alertname="GantryTimersLate", instance="slow"}', value: 1}
          - {labels: '{alertname="GantryClockStepped", instance="behind"}', value: 1}
          - {labels: '{alertname="GantryClockStepped", instance="brief"}', value: 1}
          - {labels: '{alertname="GantryTransactionsExhausted", instance="a"}', value: 1}
          - {labels: '{alertname="GantryTransactionsWaiting", instance="silent"}', value: 1}
          - {labels: '{alertname="GantrySendsThrottled", instance="a", topic="flood"}', value: 1}
          - {labels: '{alertname="GantrySendsThrottled", instance="b"}', value: 1}
          - {labels: '{alertname="GantryConnectionsRefused", instance="a"}', value: 1}
          - {labels: '{alertname="GantryDenials", instance="a"}', value: 1}

  - name: replication, where a failover is no cause for alarm
    interval: 1m
    input_series:
      - {series: 'gantry_replica_master{instance="1", broker="headless"}', values: 0x10}
      - {series: 'gantry_namesrv_masters{instance="n", broker="headless"}', values: 0x10}
      - {series: 'gantry_namesrv_masters{instance="n", broker="unscraped"}', values: 0x10}
      - {series: 'gantry_replica_master{instance="2", broker="well"}', values: 1x8 0 0}
      - {series: 'gantry_replica_master{instance="3", broker="well"}', values: 0x9 1}
      - {series: 'gantry_in_sync_replicas{broker="alone"}', values: 1x10}
      - {series: 'gantry_min_in_sync_replicas{broker="alone"}', values: 2x10}
      - {series: 'gantry_in_sync_replicas{broker="well"}', values: 2x10}
      - {series: 'gantry_min_in_sync_replicas{broker="well"}', values: 2x10}
      - {series: 'gantry_slave_in_sync{slave="gone"}', values: 0x10}
      - {series: 'gantry_slave_in_sync{slave="restarting"}', values: 1x8 0 0}
      - {series: 'gantry_replica_diverged{instance="4"}', values: 1x10}
      - {series: 'gantry_replica_diverged{instance="2"}', values: 0x10}
      - {series: 'gantry_replica_damaged{instance="4"}', values: 1x10}
      - {series: 'gantry_replica_damaged{instance="2"}', values: 0x9 1}
      - {series: 'up{job="gantry", instance="5"}', values: 0x10}
      - {series: 'up{job="other", instance="6"}', values: 0x10}
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="GantryNoMaster", broker="headless"}', value: 1}
          - {labels: '{alertname="GantryNoMaster", broker="unscraped"}', value: 1}
          - {labels: '{alertname="GantryTooFewReplicas", broker="alone"}', value: 1}
          - {labels: '{alertname="GantrySlaveBehind", slave="gone"}', value: 1}
          - {labels: '{alertname="GantryReplicaDiverged", instance="4"}', value: 1}
          - {labels: '{alertname="GantryLogDamaged", instance="4"}', value: 1}
          - {labels: '{alertname="GantryServerDown", job="gantry", instance="5"}', value: 1}

  - name: memory for delivery
    interval: 1m
    input_series:
      - {series: 'gantry_delivery_memory_bytes{use="windows"}', values: 99x15}
      - {series: 'gantry_delivery_memory_limit_bytes{use="windows"}', values: 100x15}
      - {series: 'gantry_delivery_memory_bytes{use="filters"}', values: 80x15}
      - {series: 'gantry_delivery_memory_limit_bytes{use="filters"}', values: 100x15}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="GantryDeliveryMemoryFull", use="windows"}', value: 1}

  - name: disks and certificates
    interval: 1m
    input_series:
      - {series: 'gantry_disk_free_bytes{instance="a"}', values: 5x15}
      - {series: 'gantry_disk_size_bytes{instance="a"}', values: 100x15}
      - {series: 'gantry_disk_full{instance="a"}', values: 1x15}
      - {series: 'gantry_disk_shortage{instance="a"}', values: 3x15}
      - {series: 'gantry_certificate_expiry_time_seconds{instance="a"}', values: 86400x15}
      - {series: 'gantry_view_rebuilds_total{instance="a"}', values: 1x15}
      - {series: 'gantry_view_rebuilds_total{instance="well"}', values: 0x15}
      - {series: 'gantry_disk_free_bytes{instance="well"}', values: 20x15}
      - {series: 'gantry_disk_size_bytes{instance="well"}', values: 100x15}
      - {series: 'gantry_disk_full{instance="well"}', values: 0x15}
      - {series: 'gantry_disk_shortage{instance="well"}', values: 0x15}
      - {series: 'gantry_certificate_expiry_time_seconds{instance="well"}', values: 8640000x15}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="GantryDiskFilling", instance="a"}', value: 1}
          - {labels: '{alertname="GantryDiskFull", instance="a"}', value: 1}
          - {labels: '{alertname="GantryDiskExhausted", instance="a"}', value: 1}
          - {labels: '{alertname="GantryViewsRebuilt", instance="a"}', value: 1}
          - {labels: '{alertname="GantryCertificateExpiring", instance="a"}', value: 1}
