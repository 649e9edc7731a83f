# Run with: promtool test rules alerts_test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a node that stops answering is down, and a restart is not
    interval: 1m
    input_series:
      - {series: 'up{job="timerd",instance="a"}', values: 1 0 1 1 0x10}
    alert_rule_test:
      - {alertname: TimerdDown, eval_time: 2m, exp_alerts: []}
      - alertname: TimerdDown
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, job: timerd, instance: a}
            exp_annotations: {summary: "Prometheus cannot reach a."}

  - name: a job whose targets have all gone is down
    interval: 1m
    input_series:
      - {series: 'up{job="other"}', values: 1x10}
    alert_rule_test:
      - alertname: TimerdDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, job: timerd}
            exp_annotations: {summary: "Prometheus cannot reach any timerd."}

  - name: due timers need a consumer, unless the queue is paused
    interval: 1m
    input_series:
      - {series: 'timerd_queue_oldest_ready_seconds{queue="orphan"}', values: 0+60x20}
      - {series: 'timerd_queue_watchers{queue="orphan"}', values: 0x20}
      - {series: 'timerd_queue_paused{queue="orphan"}', values: 0x20}
      - {series: 'timerd_queue_oldest_ready_seconds{queue="paused"}', values: 0+60x20}
      - {series: 'timerd_queue_watchers{queue="paused"}', values: 0x20}
      - {series: 'timerd_queue_paused{queue="paused"}', values: 1x20}
      - {series: 'timerd_queue_oldest_ready_seconds{queue="idle"}', values: 0x20}
      - {series: 'timerd_queue_watchers{queue="idle"}', values: 0x20}
      - {series: 'timerd_queue_paused{queue="idle"}', values: 0x20}
      - {series: 'timerd_queue_oldest_ready_seconds{queue="watched"}', values: 0+60x20}
      - {series: 'timerd_queue_watchers{queue="watched"}', values: 1x20}
      - {series: 'timerd_queue_paused{queue="watched"}', values: 0x20}
    alert_rule_test:
      - {alertname: TimerdNoConsumer, eval_time: 3m, exp_alerts: []}
      - alertname: TimerdNoConsumer
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, queue: orphan}
            exp_annotations: {summary: "Queue orphan has due timers and no consumer."}

  - name: a consumer that comes and goes leaves a backlog
    interval: 1m
    input_series:
      - {series: 'timerd_queue_oldest_ready_seconds{queue="flapping"}', values: 0+60x12}
      - {series: 'timerd_queue_watchers{queue="flapping"}', values: 0 1 0 1 0 1 0 1 0 1 0 1 0}
      - {series: 'timerd_queue_paused{queue="flapping"}', values: 0x12}
      - {series: 'timerd_queue_oldest_ready_seconds{queue="paused"}', values: 0+60x12}
      - {series: 'timerd_queue_watchers{queue="paused"}', values: 1x12}
      - {series: 'timerd_queue_paused{queue="paused"}', values: 1x12}
      - {series: 'timerd_queue_oldest_ready_seconds{queue="busy"}', values: 20x12}
      - {series: 'timerd_queue_watchers{queue="busy"}', values: 1x12}
      - {series: 'timerd_queue_paused{queue="busy"}', values: 0x12}
    alert_rule_test:
      - {alertname: TimerdNoConsumer, eval_time: 12m, exp_alerts: []}
      - {alertname: TimerdBacklog, eval_time: 10m, exp_alerts: []}
      - alertname: TimerdBacklog
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical, queue: flapping}
            exp_annotations: {summary: "Queue flapping is 12m 0s behind."}

  - name: 2% of firings late is too many, and 0.5% is not
    interval: 1m
    input_series:
      - {series: 'timerd_fire_lateness_seconds_bucket{instance="a",le="1"}', values: 0+980x20}
      - {series: 'timerd_fire_lateness_seconds_bucket{instance="a",le="2"}', values: 0+1000x20}
      - {series: 'timerd_fire_lateness_seconds_bucket{instance="a",le="+Inf"}', values: 0+1000x20}
      - {series: 'timerd_fire_lateness_seconds_bucket{instance="b",le="1"}', values: 0+995x20}
      - {series: 'timerd_fire_lateness_seconds_bucket{instance="b",le="2"}', values: 0+1000x20}
      - {series: 'timerd_fire_lateness_seconds_bucket{instance="b",le="+Inf"}', values: 0+1000x20}
    alert_rule_test:
      - {alertname: TimerdLate, eval_time: 9m, exp_alerts: []}
      - alertname: TimerdLate
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "More than 1% of firings on a are over a second late."}

  - name: 2% of commits slow is too many, and 0.5% is not
    interval: 1m
    input_series:
      - {series: 'timerd_commit_duration_seconds_bucket{instance="a",le="0.125"}', values: 0+980x20}
      - {series: 'timerd_commit_duration_seconds_bucket{instance="a",le="0.25"}', values: 0+1000x20}
      - {series: 'timerd_commit_duration_seconds_bucket{instance="a",le="+Inf"}', values: 0+1000x20}
      - {series: 'timerd_commit_duration_seconds_bucket{instance="b",le="0.125"}', values: 0+995x20}
      - {series: 'timerd_commit_duration_seconds_bucket{instance="b",le="0.25"}', values: 0+1000x20}
      - {series: 'timerd_commit_duration_seconds_bucket{instance="b",le="+Inf"}', values: 0+1000x20}
    alert_rule_test:
      - {alertname: TimerdSlowCommits, eval_time: 9m, exp_alerts: []}
      - alertname: TimerdSlowCommits
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "More than 1% of commits on a take over 125 ms."}

  - name: dead letters add up over nodes, until they are dealt with
    interval: 1m
    input_series:
      - {series: 'timerd_timers{instance="a",queue="hooks",state="dead"}', values: 2x9 0x5}
      - {series: 'timerd_timers{instance="b",queue="hooks",state="dead"}', values: 1x9 0x5}
      - {series: 'timerd_timers{instance="a",queue="hooks",state="pending"}', values: 50x15}
    alert_rule_test:
      - alertname: TimerdDeadLetters
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, queue: hooks}
            exp_annotations: {summary: "Queue hooks has 3 timers that ran out of attempts."}
      - {alertname: TimerdDeadLetters, eval_time: 11m, exp_alerts: []}

  - name: zombies matter when they are both many and most
    interval: 1m
    input_series:
      - {series: 'timerd_shard_zombies{instance="a",shard="0"}', values: 60000x15}
      - {series: 'timerd_shard_heap_entries{instance="a",shard="0"}', values: 100000x15}
      - {series: 'timerd_shard_zombies{instance="a",shard="1"}', values: 25000x15}
      - {series: 'timerd_shard_heap_entries{instance="a",shard="1"}', values: 100000x15}
      - {series: 'timerd_shard_zombies{instance="a",shard="2"}', values: 9x15}
      - {series: 'timerd_shard_heap_entries{instance="a",shard="2"}', values: 10x15}
      - {series: 'timerd_shard_zombies{instance="a",shard="3"}', values: 0x15}
      - {series: 'timerd_shard_heap_entries{instance="a",shard="3"}', values: 0x15}
    alert_rule_test:
      - {alertname: TimerdZombies, eval_time: 9m, exp_alerts: []}
      - alertname: TimerdZombies
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, shard: "0"}
            exp_annotations: {summary: "Shard 0 of a is 60% zombies."}

  - name: memory warns before anything is refused
    interval: 1m
    input_series:
      - {series: 'timerd_memory_used_bytes{instance="a"}', values: 60x5 75x10}
      - {series: 'timerd_memory_limit_bytes{instance="a"}', values: 100x16}
    alert_rule_test:
      - {alertname: TimerdMemoryHigh, eval_time: 10m, exp_alerts: []}
      - alertname: TimerdMemoryHigh
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "Timers on a take 75% of their memory limit."}

  - name: a node that freezes warns of its index, its disk and damage, and not of its memory
    interval: 1m
    input_series:
      - {series: 'timerd_memory_used_bytes{instance="a"}', values: 75x20}
      - {series: 'timerd_memory_limit_bytes{instance="a"}', values: 100x20}
      - {series: 'timerd_frozen_index_bytes{instance="a"}', values: 10x8 50x11}
      - {series: 'timerd_damaged_reads_total{instance="a"}', values: 0x15 1x4}
      - {series: 'timerd_frozen_bytes{instance="a",queue="q"}', values: 40e9x8 70e9x11}
      - {series: 'timerd_frozen_bytes{instance="a",queue="r"}', values: 10e9x20}
      - {series: 'timerd_journal_live_bytes{instance="a"}', values: 1e9x20}
      - {series: 'timerd_disk_bytes{instance="a"}', values: 52e9x8 82e9x11}
      - {series: 'timerd_disk_free_bytes{instance="a"}', values: 48e9x8 18e9x11}
    alert_rule_test:
      - {alertname: TimerdMemoryHigh, eval_time: 18m, exp_alerts: []}
      - {alertname: TimerdFrozenIndexHigh, eval_time: 8m, exp_alerts: []}
      - {alertname: TimerdDiskFilling, eval_time: 8m, exp_alerts: []}
      - {alertname: TimerdDamage, eval_time: 15m, exp_alerts: []}
      - alertname: TimerdFrozenIndexHigh
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "The index of frozen timers on a takes 50% of the memory limit."}
      - alertname: TimerdDiskFilling
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "Timers on a need 83.07% of the disk space that they can have."}
      - alertname: TimerdDamage
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: {summary: "a has frozen timers that it cannot read."}

  - name: a limit pages, and a client's mistake does not
    interval: 1m
    input_series:
      - {series: 'timerd_refusals_total{instance="a",reason="QUEUE_FULL"}', values: 0x3 7x20}
      - {series: 'timerd_refusals_total{instance="a",reason="NOT_FOUND"}', values: 0+100x24}
    alert_rule_test:
      - {alertname: TimerdAtLimit, eval_time: 3m, exp_alerts: []}
      - alertname: TimerdAtLimit
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, reason: QUEUE_FULL}
            exp_annotations: {summary: "a is refusing calls with QUEUE_FULL."}
      - {alertname: TimerdAtLimit, eval_time: 12m, exp_alerts: []}

  - name: a handover is quiet
    interval: 1m
    input_series:
      - {series: 'timerd_cluster_partitions{job="timerd",instance="a"}', values: 16x10}
      - {series: 'timerd_cluster_partitions{job="timerd",instance="b"}', values: 16x10}
      - {series: 'timerd_partitions_owned{job="timerd",instance="a"}', values: 8 8 16x8}
      - {series: 'timerd_partitions_owned{job="timerd",instance="b"}', values: 8 0x9}
    alert_rule_test:
      - {alertname: TimerdPartitionsUnserved, eval_time: 2m, exp_alerts: []}

  - name: partitions that no node takes up page
    interval: 1m
    input_series:
      - {series: 'timerd_cluster_partitions{job="timerd",instance="a"}', values: 16x10}
      - {series: 'timerd_partitions_owned{job="timerd",instance="a"}', values: 11x10}
    alert_rule_test:
      - alertname: TimerdPartitionsUnserved
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, job: timerd}
            exp_annotations: {summary: "No node serves 5 partitions, so their timers do not fire."}

  - name: only an unplanned loss of partitions warns
    interval: 1m
    input_series:
      - {series: 'timerd_partition_handovers_total{instance="a",event="lost"}', values: 0x3 5x30}
      - {series: 'timerd_partition_handovers_total{instance="b",event="released"}', values: 0x3 5x30}
    alert_rule_test:
      - alertname: TimerdPartitionsLost
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, event: lost}
            exp_annotations: {summary: "a lost partitions without handing them over."}
      - {alertname: TimerdPartitionsLost, eval_time: 25m, exp_alerts: []}

  - name: the database, its standby and its clock
    interval: 1m
    input_series:
      - {series: 'timerd_database_reachable{instance="a"}', values: 1 0 1 0x20}
      - {series: 'timerd_database_synchronous{job="timerd",instance="a"}', values: 0x20}
      - {series: 'timerd_database_synchronous{job="safe",instance="b"}', values: 1x20}
      - {series: 'timerd_clock_offset_seconds{instance="a"}', values: -0.3x20}
      - {series: 'timerd_clock_offset_seconds{instance="b"}', values: 0.01x20}
    alert_rule_test:
      - {alertname: TimerdDatabaseUnreachable, eval_time: 2m, exp_alerts: []}
      - alertname: TimerdDatabaseUnreachable
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: {summary: "a cannot reach PostgreSQL."}
      - alertname: TimerdClockOffset
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "The clock of a is 300ms from PostgreSQL's."}
      - alertname: TimerdNoSynchronousStandby
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, job: timerd}
            exp_annotations: {summary: "PostgreSQL has no synchronous standby, so its failover can lose timers."}

  - name: nodes with labels of their own are still one cluster, and namespaces are not
    interval: 1m
    input_series:
      - {series: 'timerd_cluster_partitions{job="timerd",namespace="x",instance="a",pod="timerd-0"}', values: 16x20}
      - {series: 'timerd_cluster_partitions{job="timerd",namespace="x",instance="b",pod="timerd-1"}', values: 16x20}
      - {series: 'timerd_cluster_partitions{job="timerd",namespace="y",instance="c",pod="timerd-0"}', values: 16x20}
      - {series: 'timerd_partitions_owned{job="timerd",namespace="x",instance="a",pod="timerd-0"}', values: 8x20}
      - {series: 'timerd_partitions_owned{job="timerd",namespace="x",instance="b",pod="timerd-1"}', values: 8x20}
      - {series: 'timerd_partitions_owned{job="timerd",namespace="y",instance="c",pod="timerd-0"}', values: 13x20}
      - {series: 'timerd_timers{job="timerd",namespace="x",instance="a",pod="timerd-0",queue="(other)",state="dead"}', values: 2x20}
      - {series: 'timerd_timers{job="timerd",namespace="x",instance="b",pod="timerd-1",queue="(other)",state="dead"}', values: 1x20}
      - {series: 'timerd_database_synchronous{job="timerd",namespace="x",instance="a",pod="timerd-0"}', values: 0x20}
      - {series: 'timerd_database_synchronous{job="timerd",namespace="x",instance="b",pod="timerd-1"}', values: 0x20}
    alert_rule_test:
      - alertname: TimerdPartitionsUnserved
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, job: timerd, namespace: "y"}
            exp_annotations: {summary: "No node serves 3 partitions, so their timers do not fire."}
      - alertname: TimerdDeadLetters
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, job: timerd, namespace: x, queue: (other)}
            exp_annotations: {summary: "Queue (other) has 3 timers that ran out of attempts."}
      - alertname: TimerdNoSynchronousStandby
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, job: timerd, namespace: x}
            exp_annotations: {summary: "PostgreSQL has no synchronous standby, so its failover can lose timers."}

  - name: a node that leaves discovery is missed, and one that is replaced is not
    interval: 1m
    input_series:
      - {series: 'up{job="timerd",namespace="left",pod="a"}', values: 1x120}
      - {series: 'up{job="timerd",namespace="left",pod="b"}', values: 1x20 stale}
      - {series: 'up{job="timerd",namespace="rolled",pod="a"}', values: 1x20 stale}
      - {series: 'up{job="timerd",namespace="rolled",pod="b"}', values: _x17 1x100}
    alert_rule_test:
      - {alertname: TimerdNodeMissing, eval_time: 24m, exp_alerts: []}
      - alertname: TimerdNodeMissing
        eval_time: 28m
        exp_alerts:
          - exp_labels: {severity: warning, job: timerd, namespace: left}
            exp_annotations: {summary: "Prometheus finds fewer timerd nodes than it did in the last hour."}
      - {alertname: TimerdNodeMissing, eval_time: 90m, exp_alerts: []}

  - name: a tick that is given up warns for an hour, also if its queue had no label before
    interval: 1m
    input_series:
      - {series: 'timerd_queue_ticks_given_up_total{job="timerd",pod="a",queue="(other)"}', values: 0x10 1x90}
      - {series: 'timerd_queue_ticks_given_up_total{job="timerd",pod="b",queue="(other)"}', values: 0x10 2x90}
      - {series: 'timerd_queue_ticks_given_up_total{job="timerd",pod="a",queue="new"}', values: _x11 1x90}
      - {series: 'timerd_queue_ticks_given_up_total{job="timerd",pod="a",queue="well"}', values: 0x100}
    alert_rule_test:
      - {alertname: TimerdTicksGivenUp, eval_time: 9m, exp_alerts: []}
      - alertname: TimerdTicksGivenUp
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: timerd, queue: (other)}
            exp_annotations: {summary: "A repeating timer in queue (other) ran out of attempts in the last hour, and skipped that tick."}
          - exp_labels: {severity: warning, job: timerd, queue: new}
            exp_annotations: {summary: "A repeating timer in queue new ran out of attempts in the last hour, and skipped that tick."}
      - {alertname: TimerdTicksGivenUp, eval_time: 80m, exp_alerts: []}

  - name: a disk warns before it refuses, whoever fills it
    interval: 1m
    input_series:
      - {series: 'timerd_journal_live_bytes{instance="a"}', values: 1e9x20}
      - {series: 'timerd_disk_bytes{instance="a"}', values: 2e9x20}
      - {series: 'timerd_disk_free_bytes{instance="a"}', values: 8e9x5 1.5e9x15}
      - {series: 'timerd_refusals_total{instance="a",reason="DISK_FULL"}', values: 0x15 3x5}
    alert_rule_test:
      - {alertname: TimerdDiskFilling, eval_time: 10m, exp_alerts: []}
      - alertname: TimerdDiskFilling
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "Timers on a need 87.63% of the disk space that they can have."}
      - alertname: TimerdAtLimit
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, reason: DISK_FULL}
            exp_annotations: {summary: "a is refusing calls with DISK_FULL."}

  - name: a queue that its own limit holds back is not behind
    interval: 1m
    input_series:
      - {series: 'timerd_queue_oldest_ready_seconds{queue="limited"}', values: 0+60x20}
      - {series: 'timerd_queue_watchers{queue="limited"}', values: 0x20}
      - {series: 'timerd_queue_paused{queue="limited"}', values: 0x20}
      - {series: 'timerd_queue_throttled{queue="limited"}', values: 1x20}
    alert_rule_test:
      - {alertname: TimerdNoConsumer, eval_time: 15m, exp_alerts: []}
      - {alertname: TimerdBacklog, eval_time: 15m, exp_alerts: []}

  - name: a failing webhook is not a missing consumer, on any node
    interval: 1m
    input_series:
      - {series: 'timerd_queue_oldest_ready_seconds{instance="a",queue="hooks"}', values: 0+60x20}
      - {series: 'timerd_queue_watchers{instance="a",queue="hooks"}', values: 0x20}
      - {series: 'timerd_queue_paused{instance="a",queue="hooks"}', values: 0x20}
      - {series: 'timerd_webhook_failing{instance="b",queue="hooks"}', values: 1x20}
      - {series: 'timerd_webhook_failing{instance="b",queue="(other)"}', values: 0x20}
    alert_rule_test:
      - {alertname: TimerdNoConsumer, eval_time: 15m, exp_alerts: []}
      - alertname: TimerdWebhookFailing
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, instance: b, queue: hooks}
            exp_annotations: {summary: "The webhook of hooks fails every request."}
