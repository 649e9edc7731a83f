# docs/operations.md says what to do about each of these. A job in a namespace is one server or one cluster;
# any other label, such as pod, may differ between its nodes.
groups:
  - name: timerd
    rules:
      - alert: TimerdDown
        expr: up{job="timerd"} == 0 or absent(up{job="timerd"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: 'Prometheus cannot reach {{ or $labels.instance "any timerd" }}.'

      # A node that leaves discovery has no "up" to be 0. Nodes are counted, as one that is replaced returns under another name.
      # Only a number that held for 10 minutes counts, which the extra node of a rolling update does not.
      - alert: TimerdNodeMissing
        expr: |
          max_over_time(min_over_time(count by (job, namespace) (up{job="timerd"})[10m:1m])[1h:1m])
            > count by (job, namespace) (up{job="timerd"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Prometheus finds fewer timerd nodes than it did in the last hour.

      - alert: TimerdNoConsumer
        expr: |
          timerd_queue_oldest_ready_seconds > 60 and timerd_queue_watchers == 0 and timerd_queue_paused == 0
          unless timerd_queue_throttled == 1 unless on (job, namespace, queue) timerd_webhook_failing > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Queue {{ $labels.queue }} has due timers and no consumer.

      # This ignores watchers, so that a consumer that comes and goes cannot keep both alerts quiet.
      - alert: TimerdBacklog
        expr: |
          timerd_queue_oldest_ready_seconds > 300 and timerd_queue_paused == 0
          unless timerd_queue_throttled == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Queue {{ $labels.queue }} is {{ humanizeDuration $value }} behind.

      # Between probes its queue has no watcher, which is why TimerdNoConsumer leaves it out.
      - alert: TimerdWebhookFailing
        expr: timerd_webhook_failing > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The webhook of {{ $labels.queue }} fails every request.

      - alert: TimerdLate
        expr: histogram_quantile(0.99, rate(timerd_fire_lateness_seconds_bucket[5m])) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: More than 1% of firings on {{ $labels.instance }} are over a second late.

      - alert: TimerdDeadLetters
        expr: sum by (job, namespace, queue) (timerd_timers{state="dead"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Queue {{ $labels.queue }} has {{ $value }} timers that ran out of attempts.

      # A repeating timer never goes dead: it gives up the tick and moves on.
      # A queue can get its label with the count already above 0, which increase would miss.
      - alert: TimerdTicksGivenUp
        expr: |
          sum by (job, namespace, queue) (
            increase(timerd_queue_ticks_given_up_total[1h]) > 0
              or (timerd_queue_ticks_given_up_total > 0 unless timerd_queue_ticks_given_up_total offset 1h)
          )
        labels: {severity: warning}
        annotations:
          summary: A repeating timer in queue {{ $labels.queue }} ran out of attempts in the last hour, and skipped that tick.

      # A sweep starts at a quarter, so only one that cannot keep up leaves half.
      - alert: TimerdZombies
        expr: timerd_shard_zombies / timerd_shard_heap_entries > 0.5 and timerd_shard_zombies > 10000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Shard {{ $labels.shard }} of {{ $labels.instance }} is {{ humanizePercentage $value }} zombies.

      # One queue alone is refused from 80%. A node with a journal freezes timers instead, and stays near that.
      - alert: TimerdMemoryHigh
        expr: timerd_memory_used_bytes / timerd_memory_limit_bytes > 0.7 unless timerd_frozen_index_bytes > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Timers on {{ $labels.instance }} take {{ humanizePercentage $value }} of their memory limit.

      # One queue alone is refused from 58%.
      - alert: TimerdFrozenIndexHigh
        expr: timerd_frozen_index_bytes / timerd_memory_limit_bytes > 0.45
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The index of frozen timers on {{ $labels.instance }} takes {{ humanizePercentage $value }} of the memory limit.

      - alert: TimerdDamage
        expr: increase(timerd_damaged_reads_total[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }} has frozen timers that it cannot read.'

      # Growth is refused once the disk cannot hold the frozen timers, three times the rest, and a margin.
      - alert: TimerdDiskFilling
        expr: |
          ((sum without (queue) (timerd_frozen_bytes) or 0 * timerd_disk_bytes)
            + 3 * timerd_journal_live_bytes + clamp_max((timerd_disk_bytes + timerd_disk_free_bytes) / 8, 64 * 2^20))
            / (timerd_disk_bytes + timerd_disk_free_bytes) > 0.75
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Timers on {{ $labels.instance }} need {{ humanizePercentage $value }} of the disk space that they can have.

      - alert: TimerdAtLimit
        expr: increase(timerd_refusals_total{reason=~"DISK_FULL|MEMORY_FULL|QUEUE_FULL|TOO_MANY_QUEUES|TOO_MANY_STREAMS"}[5m]) > 0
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
        expr: max by (job, namespace) (timerd_cluster_partitions) - sum by (job, namespace) (timerd_partitions_owned) > 0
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
        expr: max by (job, namespace) (timerd_database_synchronous) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: PostgreSQL has no synchronous standby, so its failover can lose timers.
