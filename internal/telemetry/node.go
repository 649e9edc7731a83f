package telemetry

import (
	"math"

	"github.com/timerd/timerd/internal/core/queue"
	"github.com/timerd/timerd/metrics"
	"github.com/timerd/timerd/shard"
)

var (
	scheduled      = describe("timerd_scheduled_total", "Timers created, replaced, updated or restored.")
	rescheduled    = describe("timerd_rescheduled_total", "Deadlines moved by Reschedule.")
	stopped        = describe("timerd_stopped_total", "Timers removed by Stop or Purge.")
	fired          = describe("timerd_fired_total", "Firings sent for the first time.")
	redelivered    = describe("timerd_redelivered_total", "Firings sent again.")
	acked          = describe("timerd_acked_total", "Firings acked.")
	failedAttempts = describe("timerd_failed_attempts_total", "Nacks and ack timeouts.")
	deadLetters    = describe("timerd_dead_letters_total", "Timers that ran out of attempts.")
	staleReceipts  = describe("timerd_stale_receipts_total", "Receipts that changed nothing, as their firing had ended or been superseded.")
	throttling     = describe("timerd_throttle_wait_seconds", "Time from a deadline to the first send, of firings that waited for their queue's limit. It is not lateness.")
	lateness       = describe("timerd_fire_lateness_seconds", "Time from a deadline to the first send of its firing.")

	froze          = describe("timerd_frozen_total", "Timers moved from memory to the store.")
	thawed         = describe("timerd_thawed_total", "Frozen timers brought back into memory.")
	blobsRewritten = describe("timerd_blobs_rewritten_total", "Blobs that were mostly zombies, and whose timers were moved out.")
	damagedReads   = describe("timerd_damaged_reads_total", "Reads of frozen timers that found them missing or altered.")
	frozenIndex    = describe("timerd_frozen_index_bytes", "The part of timerd_memory_used_bytes that finds frozen timers.")

	memoryUsed     = describe("timerd_memory_used_bytes", "Memory that timers take.")
	memoryLimit    = describe("timerd_memory_limit_bytes", "Memory that timers may take.")
	memoryHeadroom = describe("timerd_memory_headroom_bytes", "Memory that is left for timers.")

	journalBytes        = describe("timerd_journal_bytes", "Records in the journal, which a restart would replay.")
	journalLive         = describe("timerd_journal_live_bytes", "What a fresh copy of every timer would take in the journal.")
	journalReclamations = describe("timerd_journal_reclamations_total", "Times that the start of a journal was dropped.")
)

// AddNode adds a node's timers, and the shards that they run on.
func (m *Metrics) AddNode(node *queue.Node, set *shard.Set) {
	m.registry.MustRegister(metrics.NewShardCollector(set))
	m.add(func(out output) { collectCounts(out, node) })
	m.add(func(out output) { collectUsage(out, node.Usage()) })
	m.node = node
}

func collectCounts(out output, node *queue.Node) {
	c, late := node.Counts()
	out.counter(scheduled, c.Scheduled)
	out.counter(rescheduled, c.Rescheduled)
	out.counter(stopped, c.Stopped)
	out.counter(fired, c.Fired)
	out.counter(redelivered, c.Redelivered)
	out.counter(acked, c.Acked)
	out.counter(failedAttempts, c.FailedAttempts)
	out.counter(deadLetters, c.DeadLetters)
	out.counter(staleReceipts, c.StaleReceipts)
	out.counter(journalReclamations, c.Reclamations)
	out.counter(froze, c.Frozen)
	out.counter(thawed, c.Thawed)
	out.counter(blobsRewritten, c.BlobsRewritten)
	out.counter(damagedReads, c.DamagedReads)
	out.histogram(lateness, &late)
	waited := node.Throttling()
	out.histogram(throttling, &waited)
}

func collectUsage(out output, u queue.Usage) {
	out.gauge(memoryUsed, float64(u.Memory))
	out.gauge(frozenIndex, float64(u.FrozenIndex))
	if u.MemoryLimit != math.MaxInt64 {
		out.gauge(memoryLimit, float64(u.MemoryLimit))
		out.gauge(memoryHeadroom, float64(max(u.MemoryLimit-u.Memory, 0)))
	}
	out.gauge(journalBytes, float64(u.Journal))
	out.gauge(journalLive, float64(u.JournalLive))
}
