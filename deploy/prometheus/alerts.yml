# docs/operations.md says what to do about each of these.
groups:
  - name: timerd
    rules:
      - alert: TimerdDown
        expr: up{job="timerd"} == 0 or absent(up{job="timerd"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: 'Prometheus cannot reach {{ or $labels.instance "any timerd" }}.'

      - alert: TimerdNoConsumer
        expr: timerd_queue_oldest_ready_seconds > 60 and timerd_queue_watchers == 0 and timerd_queue_paused == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Queue {{ $labels.queue }} has due timers and no consumer.

      # This ignores watchers, so that a consumer that comes and goes cannot keep both alerts quiet.
      - alert: TimerdBacklog
        expr: timerd_queue_oldest_ready_seconds > 300 and timerd_queue_paused == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Queue {{ $labels.queue }} is {{ humanizeDuration $value }} behind.

      - alert: TimerdLate
        expr: histogram_quantile(0.99, rate(timerd_fire_lateness_seconds_bucket[5m])) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: More than 1% of firings on {{ $labels.instance }} are over a second late.

      - alert: TimerdDeadLetters
        expr: sum without (instance, state) (timerd_timers{state="dead"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Queue {{ $labels.queue }} has {{ $value }} timers that ran out of attempts.

      # A sweep starts at a quarter, so only one that cannot keep up leaves half.
      - alert: TimerdZombies
        expr: timerd_shard_zombies / timerd_shard_heap_entries > 0.5 and timerd_shard_zombies > 10000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Shard {{ $labels.shard }} of {{ $labels.instance }} is {{ humanizePercentage $value }} zombies.

      # One queue alone is refused from 80%.
      - alert: TimerdMemoryHigh
        expr: timerd_memory_used_bytes / timerd_memory_limit_bytes > 0.7
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Timers on {{ $labels.instance }} take {{ humanizePercentage $value }} of their memory limit.

      - alert: TimerdAtLimit
        expr: increase(timerd_refusals_total{reason=~"MEMORY_FULL|QUEUE_FULL|TOO_MANY_QUEUES|TOO_MANY_STREAMS"}[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }} is refusing calls with {{ $labels.reason }}.'

      - alert: TimerdSlowCommits
        expr: histogram_quantile(0.99, rate(timerd_commit_duration_seconds_bucket[5m])) > 0.125
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: More than 1% of commits on {{ $labels.instance }} take over 125 ms.

  - name: timerd-cluster
    rules:
      - alert: TimerdPartitionsUnserved
        expr: max without (instance) (timerd_cluster_partitions) - sum without (instance) (timerd_partitions_owned) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No node serves {{ $value }} partitions, so their timers do not fire.

      - alert: TimerdPartitionsLost
        expr: increase(timerd_partition_handovers_total{event="lost"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} lost partitions without handing them over.'

      - alert: TimerdDatabaseUnreachable
        expr: timerd_database_reachable == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }} cannot reach PostgreSQL.'

      # A node stops serving at half a second.
      - alert: TimerdClockOffset
        expr: abs(timerd_clock_offset_seconds) > 0.25
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The clock of {{ $labels.instance }} is {{ humanizeDuration $value }} from PostgreSQL's.

      - alert: TimerdNoSynchronousStandby
        expr: max without (instance) (timerd_database_synchronous) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: PostgreSQL has no synchronous standby, so its failover can lose timers.
