# Checked by `promtool check rules alerts.yml` and `promtool test rules alerts.test.yml`.
groups:
  - name: klamm
    rules:
      - alert: KlammDown
        expr: up{job="klamm"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer, or is still recovering. Ask its /health, and read its log."

      - alert: KlammDirectoryOffline
        expr: kafka_log_logmanager_logdirectoryoffline > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.logDirectory }} has failed. Check the disk, and restart."

      - alert: KlammPartitionsOffline
        expr: kafka_controller_kafkacontroller_offlinepartitionscount > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value }} partitions are offline. The broker's log gives the cause."

      - alert: KlammReplicasOffline
        expr: kafka_server_replicamanager_offlinereplicacount > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value }} logs are offline, or take no writes since their end is unknown. Run klamm doctor."

      - alert: KlammDeletionHeld
        expr: klamm_deletion_held > 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: Nothing expires and nothing is compacted, as after a restore. Check the settings with klamm release.

      - alert: KlammErasureUnfinished
        expr: klamm_erasure_pending_logs > 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} logs still have records that were ordered erased. klamm erase --receipt gives the cause."

      - alert: KlammUnderMinIsr
        expr: kafka_server_replicamanager_underminisrpartitioncount > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value }} partitions have too few replicas in sync, and refuse writes with acks=all. klamm doctor names the brokers."

      - alert: KlammUnderReplicated
        expr: kafka_server_replicamanager_underreplicatedpartitions > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} partitions have a replica out of sync. klamm doctor names the brokers."

      - alert: KlammEtcdUnreachable
        expr: klamm_etcd_unreachable > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: This broker cannot reach etcd. If no broker can, leaders go on serving but nothing fails over.

      - alert: KlammDiskFull
        expr: klamm_log_directory_full > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.logDirectory }} is full, and refuses records. klamm explain shows what holds the room."

      - alert: KlammBudgetExhausted
        expr: klamm_log_directory_budget_exhausted > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.logDirectory }} is at its budget, and rejects records. The broker's log says what holds the room."

      - alert: KlammDiskFilling
        expr: |
          predict_linear(klamm_log_directory_free_bytes[6h], 24 * 3600) < 0
          and klamm_log_directory_free_bytes / klamm_log_directory_size_bytes < 0.3
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.logDirectory }} fills within a day at this rate. Run klamm doctor."

      - alert: KlammUncleanablePartitions
        expr: kafka_log_logcleanermanager_uncleanable_partitions_count > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} partitions in {{ $labels.logDirectory }} cannot be compacted. klamm doctor gives the cause."

      - alert: KlammCleanerBehind
        expr: kafka_log_logcleanermanager_max_dirty_percent > 80
        for: 2h
        labels: { severity: warning }
        annotations:
          summary: A compacted log has been over 80% dirty for two hours. Raise log.cleaner.threads or log.cleaner.io.max.bytes.per.second.

      - alert: KlammGroupNearLoss
        # A group that keeps up with a topic of short retention is always this near, and in no danger.
        expr: |
          klamm_consumergroup_seconds_until_loss < 6 * 3600
          and kafka_consumergroup_lag > 0
          and (
            delta(kafka_consumergroup_current_offset[15m]) == 0
            or delta(klamm_consumergroup_seconds_until_loss[1h]) < -900
          )
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.consumergroup }} is losing ground in {{ $labels.topic }}, and retention is under six hours away. Start or speed up its consumers, or raise retention."

      - alert: KlammGroupLostRecords
        expr: klamm_consumergroup_lost_records > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value }} records of {{ $labels.topic }} were deleted before {{ $labels.consumergroup }} read them. Reset the group's offsets, or delete the group if it is abandoned."

      - alert: KlammRetentionWaitsForGroups
        expr: sum by (topic) (klamm_log_group_held_bytes) > 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} bytes of {{ $labels.topic }} are past retention, and wait for a group. klamm explain names it."

      - alert: KlammMaxAgeOverdue
        expr: sum by (topic) (klamm_log_max_age_overdue_bytes) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.topic }} holds records past its maximum age. The broker's log gives the cause."

      - alert: KlammHangingTransaction
        expr: kafka_server_replicamanager_partitionswithlatetransactionscount > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A transaction that should have timed out holds back {{ $value }} partitions. klamm doctor names it.

      - alert: KlammProduceFailing
        expr: rate(kafka_server_brokertopicmetrics_failedproducerequests_total{topic!=""}[5m]) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Writes to {{ $labels.topic }} keep failing. The broker's log gives the cause.

      - alert: KlammProduceSlow
        expr: kafka_network_requestmetrics_totaltimems{request="Produce",quantile="0.99"} > 500
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: One write in a hundred takes over half a second. Check the disk, and the broker's idle share.

      - alert: KlammManySegments
        expr: kafka_log_log_numlogsegments > 5000
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.topic }}-{{ $labels.partition }} has over 5,000 segments. Raise segment.bytes or segment.ms."

      - alert: KlammRemoteStorageFailing
        expr: klamm_remote_troubled_partitions > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The remote store fails {{ $labels.topic }}, whose segments pile up on the disk. klamm doctor gives the cause.

      # Backups that a command takes have no interval, and are expected daily.
      - alert: KlammBackupOld
        expr: klamm_backup_age_seconds > (2 * klamm_backup_interval_seconds or 0 * klamm_backup_age_seconds + 2 * 86400)
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The latest backup in {{ $labels.url }} is {{ $value | humanizeDuration }} old. The broker's log, or the command, gives the cause.
