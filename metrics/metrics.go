// Package metrics exports the counters of a [shard.Set] to Prometheus.
//
// It reads them at each scrape, so it adds nothing to starting, stopping or
// firing a timer. It depends on nothing of the timerd daemon.
package metrics

import (
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/timerd/timerd/shard"
)

func byShard(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, append([]string{"shard"}, labels...), nil)
}

var (
	zombies   = byShard("timerd_shard_zombies", "Heap entries that stand for no timer and await reclamation.")
	entries   = byShard("timerd_shard_heap_entries", "Heap entries: live timers plus zombies.")
	fired     = byShard("timerd_shard_fired_total", "Timers that came due in the heap.")
	sweeps    = byShard("timerd_shard_sweeps_total", "Sweeps for zombies that were begun.")
	sweepTime = byShard("timerd_shard_sweep_seconds_total", "Time spent sweeping in the background.")
	marked    = byShard("timerd_zombies_marked_total", "Zombies made by stopping a timer or moving it earlier.")
	reclaimed = byShard("timerd_zombies_reclaimed_total", "Zombies gone: from the heap's tail or head, by a sweep, or revived in place.", "path")
)

// NewShardCollector returns a collector of set's counters, labelled by shard.
// To register several Sets, tell them apart with [prometheus.WrapRegistererWith].
func NewShardCollector(set *shard.Set) prometheus.Collector { return shardCollector{set} }

type shardCollector struct{ set *shard.Set }

func (c shardCollector) Describe(ch chan<- *prometheus.Desc) { prometheus.DescribeByCollect(c, ch) }

func (c shardCollector) Collect(ch chan<- prometheus.Metric) {
	for i, s := range c.set.Stats() {
		send := func(desc *prometheus.Desc, kind prometheus.ValueType, value float64, labels ...string) {
			ch <- prometheus.MustNewConstMetric(desc, kind, value, append([]string{strconv.Itoa(i)}, labels...)...)
		}
		send(zombies, prometheus.GaugeValue, float64(s.Zombies))
		send(entries, prometheus.GaugeValue, float64(s.Entries))
		send(fired, prometheus.CounterValue, float64(s.Fired))
		send(sweeps, prometheus.CounterValue, float64(s.Sweeps))
		send(sweepTime, prometheus.CounterValue, s.SweepTime.Seconds())
		send(marked, prometheus.CounterValue, float64(s.Marked))
		send(reclaimed, prometheus.CounterValue, float64(s.ReclaimedTail), "tail")
		send(reclaimed, prometheus.CounterValue, float64(s.ReclaimedHead), "head")
		send(reclaimed, prometheus.CounterValue, float64(s.ReclaimedSweep), "sweep")
		send(reclaimed, prometheus.CounterValue, float64(s.Revived), "revived")
	}
}
