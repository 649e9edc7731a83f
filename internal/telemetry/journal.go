package telemetry

import (
	"context"
	"math"
	"sync"
	"time"

	"github.com/timerd/timerd/internal/histogram"
	"github.com/timerd/timerd/internal/store/journal"
)

var (
	commitTime     = describe("timerd_commit_duration_seconds", "Time taken to make one record of the journal durable, or to fail.")
	committedBytes = describe("timerd_committed_bytes_total", "Records made durable in the journal.")
	diskBytes      = describe("timerd_disk_bytes", "Size of the files in the data directory.")
	diskFreeBytes  = describe("timerd_disk_free_bytes", "Room on the data directory's file system.")
)

type commits struct {
	mu        sync.Mutex
	durations histogram.Histogram
	bytes     uint64
}

func (c *commits) collect(out output) {
	c.mu.Lock()
	durations, bytes := c.durations, c.bytes
	c.mu.Unlock()
	out.histogram(commitTime, &durations)
	out.counter(committedBytes, bytes)
}

// Timed returns log with its commits measured.
func (m *Metrics) Timed(log journal.Log) journal.Log { return timedLog{log, &m.commits} }

// AddDisk adds the size of the data directory, and the room on its file system, which is math.MaxInt64 if unknown.
func (m *Metrics) AddDisk(used, free func() int64) {
	m.add(func(out output) {
		out.gauge(diskBytes, float64(used()))
		if bytes := free(); bytes != math.MaxInt64 {
			out.gauge(diskFreeBytes, float64(bytes))
		}
	})
}

type timedLog struct {
	journal.Log
	commits *commits
}

func (l timedLog) Append(ctx context.Context, seq uint64, record []byte) error {
	return l.AppendLate(ctx, seq, func() []byte { return record })
}

func (l timedLog) AppendLate(ctx context.Context, seq uint64, seal func() []byte) error {
	var record []byte
	start := time.Now()
	err := journal.AppendLate(ctx, l.Log, seq, func() []byte {
		record = seal()
		return record
	})
	took := time.Since(start)
	l.commits.mu.Lock()
	defer l.commits.mu.Unlock()
	l.commits.durations.Observe(took)
	if err == nil {
		l.commits.bytes += uint64(len(record))
	}
	return err
}
