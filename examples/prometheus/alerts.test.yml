# Each alert is quiet at first, and then fires.
rule_files:
  - alerts.yml
evaluation_interval: 1m

tests:
  - interval: 1m
    input_series:
      - { series: 'up{job="klamm",instance="a"}', values: 1x10 0x30 }
    alert_rule_test:
      - { alertname: KlammDown, eval_time: 12m }
      - alertname: KlammDown
        eval_time: 14m
        exp_alerts:
          - exp_labels: { severity: critical, job: "klamm", instance: "a" }
            exp_annotations:
              summary: a does not answer, or is still recovering. Ask its /health, and read its log.

  - interval: 1m
    input_series:
      - { series: 'kafka_log_logmanager_logdirectoryoffline{logDirectory="/data"}', values: 0x10 1x30 }
    alert_rule_test:
      - { alertname: KlammDirectoryOffline, eval_time: 10m }
      - alertname: KlammDirectoryOffline
        eval_time: 11m
        exp_alerts:
          - exp_labels: { severity: critical, logDirectory: "/data" }
            exp_annotations:
              summary: /data has failed. Check the disk, and restart.

  - interval: 1m
    input_series:
      - { series: "kafka_controller_kafkacontroller_offlinepartitionscount", values: 0x10 2x30 }
    alert_rule_test:
      - { alertname: KlammPartitionsOffline, eval_time: 11m }
      - alertname: KlammPartitionsOffline
        eval_time: 12m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: 2 partitions are offline. The broker's log gives the cause.

  - interval: 1m
    input_series:
      - { series: 'klamm_log_directory_full{logDirectory="/data"}', values: 0x10 1x30 }
    alert_rule_test:
      - { alertname: KlammDiskFull, eval_time: 10m }
      - alertname: KlammDiskFull
        eval_time: 11m
        exp_alerts:
          - exp_labels: { severity: critical, logDirectory: "/data" }
            exp_annotations:
              summary: /data is full, and refuses records. klamm explain shows what holds the room.

  - interval: 1m
    input_series:
      - { series: 'klamm_log_directory_budget_exhausted{logDirectory="/data"}', values: 0x10 1x30 }
    alert_rule_test:
      - { alertname: KlammBudgetExhausted, eval_time: 11m }
      - alertname: KlammBudgetExhausted
        eval_time: 12m
        exp_alerts:
          - exp_labels: { severity: critical, logDirectory: "/data" }
            exp_annotations:
              summary: /data is at its budget, and rejects records. The broker's log says what holds the room.

  - interval: 1m
    input_series:
      - { series: 'klamm_log_directory_free_bytes{logDirectory="/data"}', values: 400-1x200 }
      - { series: 'klamm_log_directory_size_bytes{logDirectory="/data"}', values: 1000x200 }
    alert_rule_test:
      - { alertname: KlammDiskFilling, eval_time: 100m }
      - alertname: KlammDiskFilling
        eval_time: 140m
        exp_alerts:
          - exp_labels: { severity: warning, logDirectory: "/data" }
            exp_annotations:
              summary: /data fills within a day at this rate. Run klamm doctor.

  - interval: 1m
    input_series:
      - { series: 'kafka_log_logcleanermanager_uncleanable_partitions_count{logDirectory="/data"}', values: 0x10 2x30 }
    alert_rule_test:
      - { alertname: KlammUncleanablePartitions, eval_time: 20m }
      - alertname: KlammUncleanablePartitions
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning, logDirectory: "/data" }
            exp_annotations:
              summary: 2 partitions in /data cannot be compacted. klamm doctor gives the cause.

  - interval: 1m
    input_series:
      - { series: "kafka_log_logcleanermanager_max_dirty_percent", values: 50x130 95x200 }
    alert_rule_test:
      - { alertname: KlammCleanerBehind, eval_time: 240m }
      - alertname: KlammCleanerBehind
        eval_time: 260m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: A compacted log has been over 80% dirty for two hours. Raise log.cleaner.threads or log.cleaner.io.max.bytes.per.second.

  - interval: 1m
    input_series:
      - {
          series: 'klamm_consumergroup_seconds_until_loss{consumergroup="billing",topic="orders",partition="0"}',
          values: 25200-60x200,
        }
      - { series: 'kafka_consumergroup_lag{consumergroup="billing",topic="orders",partition="0"}', values: 5x200 }
      - {
          series: 'kafka_consumergroup_current_offset{consumergroup="billing",topic="orders",partition="0"}',
          values: 7x200,
        }
      - { series: 'klamm_consumergroup_seconds_until_loss{consumergroup="keeps-up"}', values: 3600x200 }
      - { series: 'kafka_consumergroup_lag{consumergroup="keeps-up"}', values: 5x200 }
      - { series: 'kafka_consumergroup_current_offset{consumergroup="keeps-up"}', values: 0+100x200 }
    alert_rule_test:
      - { alertname: KlammGroupNearLoss, eval_time: 60m }
      - alertname: KlammGroupNearLoss
        eval_time: 80m
        exp_alerts:
          - exp_labels: { severity: warning, consumergroup: "billing", topic: "orders", partition: "0" }
            exp_annotations:
              summary: billing is losing ground in orders, and retention is under six hours away. Start or speed up its consumers, or raise retention.

  - interval: 1m
    input_series:
      - {
          series: 'klamm_consumergroup_lost_records{consumergroup="billing",topic="orders",partition="0"}',
          values: 0x10 2x30,
        }
    alert_rule_test:
      - { alertname: KlammGroupLostRecords, eval_time: 12m }
      - alertname: KlammGroupLostRecords
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: critical, consumergroup: "billing", topic: "orders", partition: "0" }
            exp_annotations:
              summary: 2 records of orders were deleted before billing read them. Reset the group's offsets, or delete the group if it is abandoned.

  - interval: 1m
    input_series:
      - { series: "kafka_server_replicamanager_partitionswithlatetransactionscount", values: 0x10 2x30 }
    alert_rule_test:
      - { alertname: KlammHangingTransaction, eval_time: 12m }
      - alertname: KlammHangingTransaction
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: A transaction that should have timed out holds back 2 partitions. klamm doctor names it.

  - interval: 1m
    input_series:
      - { series: 'kafka_server_brokertopicmetrics_failedproducerequests_total{topic="orders"}', values: 0x10 1+1x30 }
      - { series: "kafka_server_brokertopicmetrics_failedproducerequests_total", values: 0x10 1+1x30 }
    alert_rule_test:
      - { alertname: KlammProduceFailing, eval_time: 15m }
      - alertname: KlammProduceFailing
        eval_time: 25m
        exp_alerts:
          - exp_labels: { severity: warning, topic: "orders" }
            exp_annotations:
              summary: Writes to orders keep failing. The broker's log gives the cause.

  - interval: 1m
    input_series:
      - { series: 'kafka_network_requestmetrics_totaltimems{request="Produce",quantile="0.99"}', values: 3x10 900x30 }
      - { series: 'kafka_network_requestmetrics_totaltimems{request="Fetch",quantile="0.99"}', values: 900x40 }
    alert_rule_test:
      - { alertname: KlammProduceSlow, eval_time: 15m }
      - alertname: KlammProduceSlow
        eval_time: 25m
        exp_alerts:
          - exp_labels: { severity: warning, request: "Produce", quantile: "0.99" }
            exp_annotations:
              summary: One write in a hundred takes over half a second. Check the disk, and the broker's idle share.

  - interval: 1m
    input_series:
      - { series: 'kafka_log_log_numlogsegments{topic="orders",partition="0"}', values: 4000+100x100 }
    alert_rule_test:
      - { alertname: KlammManySegments, eval_time: 60m }
      - alertname: KlammManySegments
        eval_time: 80m
        exp_alerts:
          - exp_labels: { severity: warning, topic: "orders", partition: "0" }
            exp_annotations:
              summary: orders-0 has over 5,000 segments. Raise segment.bytes or segment.ms.

  - interval: 1m
    input_series:
      - { series: 'klamm_remote_troubled_partitions{topic="orders"}', values: 0x10 2x30 }
    alert_rule_test:
      - { alertname: KlammRemoteStorageFailing, eval_time: 20m }
      - alertname: KlammRemoteStorageFailing
        eval_time: 22m
        exp_alerts:
          - exp_labels: { severity: warning, topic: orders }
            exp_annotations:
              summary: The remote store fails orders, whose segments pile up on the disk. klamm doctor gives the cause.

  - interval: 1m
    input_series:
      - { series: kafka_server_replicamanager_underminisrpartitioncount, values: 0x10 2x30 }
    alert_rule_test:
      - { alertname: KlammUnderMinIsr, eval_time: 11m }
      - alertname: KlammUnderMinIsr
        eval_time: 13m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: 2 partitions have too few replicas in sync, and refuse writes with acks=all. klamm doctor names the brokers.

  - interval: 1m
    input_series:
      - { series: kafka_server_replicamanager_underreplicatedpartitions, values: 0x10 5x30 }
    alert_rule_test:
      - { alertname: KlammUnderReplicated, eval_time: 20m }
      - alertname: KlammUnderReplicated
        eval_time: 22m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: 5 partitions have a replica out of sync. klamm doctor names the brokers.

  - interval: 1m
    input_series:
      - { series: klamm_etcd_unreachable, values: 0x10 1x30 }
    alert_rule_test:
      - { alertname: KlammEtcdUnreachable, eval_time: 11m }
      - alertname: KlammEtcdUnreachable
        eval_time: 13m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: This broker cannot reach etcd. If no broker can, leaders go on serving but nothing fails over.

  - interval: 1m
    input_series:
      - { series: "kafka_server_replicamanager_offlinereplicacount", values: 0x10 2x30 }
    alert_rule_test:
      - { alertname: KlammReplicasOffline, eval_time: 11m }
      - alertname: KlammReplicasOffline
        eval_time: 12m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: 2 logs are offline, or take no writes since their end is unknown. Run klamm doctor.

  - interval: 1m
    input_series:
      - { series: "klamm_deletion_held", values: 0x10 1x90 }
    alert_rule_test:
      - { alertname: KlammDeletionHeld, eval_time: 70m }
      - alertname: KlammDeletionHeld
        eval_time: 71m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: Nothing expires and nothing is compacted, as after a restore. Check the settings with klamm release.

  - interval: 1m
    input_series:
      - { series: "klamm_erasure_pending_logs", values: 0x10 2x90 }
    alert_rule_test:
      - { alertname: KlammErasureUnfinished, eval_time: 70m }
      - alertname: KlammErasureUnfinished
        eval_time: 71m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: 2 logs still have records that were ordered erased. klamm erase --receipt gives the cause.

  - interval: 1m
    input_series:
      - {
          series: 'klamm_log_group_held_bytes{topic="orders",partition="0",consumergroup="billing"}',
          values: 0x10 500x90,
        }
    alert_rule_test:
      - { alertname: KlammRetentionWaitsForGroups, eval_time: 70m }
      - alertname: KlammRetentionWaitsForGroups
        eval_time: 71m
        exp_alerts:
          - exp_labels: { severity: warning, topic: orders }
            exp_annotations:
              summary: 500 bytes of orders are past retention, and wait for a group. klamm explain names it.

  - interval: 1m
    input_series:
      - { series: 'klamm_log_max_age_overdue_bytes{topic="orders",partition="0"}', values: 0x10 500x30 }
    alert_rule_test:
      - { alertname: KlammMaxAgeOverdue, eval_time: 20m }
      - alertname: KlammMaxAgeOverdue
        eval_time: 21m
        exp_alerts:
          - exp_labels: { severity: warning, topic: orders }
            exp_annotations:
              summary: orders holds records past its maximum age. The broker's log gives the cause.

  - interval: 1m
    input_series:
      - { series: 'klamm_backup_age_seconds{url="s3://hourly"}', values: 7000+60x20 }
      - { series: 'klamm_backup_interval_seconds{url="s3://hourly"}', values: 3600x20 }
      - { series: 'klamm_backup_age_seconds{url="s3://daily"}', values: 90000+60x20 }
      - { series: 'klamm_backup_age_seconds{url="s3://left"}', values: 172000+60x30 }
    alert_rule_test:
      - { alertname: KlammBackupOld, eval_time: 13m }
      - alertname: KlammBackupOld
        eval_time: 14m
        exp_alerts:
          - exp_labels: { severity: warning, url: "s3://hourly" }
            exp_annotations:
              summary: The latest backup in s3://hourly is 2h 10m 40s old. The broker's log, or the command, gives the cause.
      - alertname: KlammBackupOld
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning, url: "s3://left" }
            exp_annotations:
              summary: The latest backup in s3://left is 2d 0h 16m 40s old. The broker's log, or the command, gives the cause.
