package queue

import (
	"context"
	"math"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/timerd/timerd/internal/core/record"
	"github.com/timerd/timerd/internal/store/journal/journaltest"
	"github.com/timerd/timerd/shard"
)

// A recordList is a journal.Log in a slice.
type recordList struct {
	journaltest.MemoryBlobs
	first   uint64
	records [][]byte
	mu      sync.Mutex // Truncate may run beside Append
}

func (l *recordList) Replay(_ context.Context, visit func(uint64, []byte) error) error {
	for i, record := range l.records {
		if err := visit(l.first+uint64(i), record); err != nil {
			return err
		}
	}
	return nil
}

func (l *recordList) Append(_ context.Context, _ uint64, record []byte) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.records = append(l.records, slices.Clone(record))
	return nil
}

func (l *recordList) Truncate(_ context.Context, before uint64) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.first, l.records = before, l.records[before-l.first:]
	return nil
}

func (*recordList) Free() int64  { return math.MaxInt64 }
func (*recordList) Held() error  { return nil }
func (*recordList) Close() error { return nil }

func appendPut(b []byte, id string, s record.Status, payload string) []byte {
	return append(record.AppendPut(b, id, s, len(payload)), payload...)
}

func sampleRecord() []byte {
	d := record.Details{Hold: 9}
	d.EveryMs, d.GraceMs, d.Cron, d.Zone, d.Failed, d.LastError = 5, 7, "@daily", "UTC", 2, "busy"
	b := record.AppendQueue(nil, "q")
	b = appendPut(b, "plain", record.Status{Generation: 1, Deadline: 2}, "payload")
	b = appendPut(b, "rich", record.Status{Generation: 3, Deadline: 1 << 61, Flags: record.Wall | 2, Details: d.Encode(nil)}, "")
	b = record.AppendUpdate(b, "plain", record.Status{Generation: 4, Deadline: 5, Flags: record.Dead | record.Sent})
	b = record.AppendHeld(b, "rich", record.Held{Generation: 3, Delivery: 9, TimeoutMs: 1000})
	b = appendPut(record.AppendPause(record.AppendQueue(b, "r"), true), "gone", record.Status{Generation: 6}, "")
	return record.AppendRemove(b, "gone")
}

// FuzzReplay checks that a log is either refused untouched, or loads to a state that a copy preserves.
func FuzzReplay(f *testing.F) {
	f.Add(record.AppendHeader(nil, record.Header{Seed: 1, Reserved: 10}), sampleRecord())
	f.Add(sampleRecord(), []byte{byte(record.OpHeader), record.Version + 1})
	f.Fuzz(func(t *testing.T, first, second []byte) {
		synctest.Test(t, func(t *testing.T) {
			log := &recordList{first: 1, records: [][]byte{first, second}}
			loaded, err := loadAndCopy(t, log)
			if err != nil {
				if len(log.records) != 2 {
					t.Fatalf("refused with %v, but written to", err)
				}
				return
			}
			again, err := loadAndCopy(t, log)
			if diff := cmp.Diff(loaded, again); err != nil || diff != "" {
				t.Fatalf("the copy loads with error %v, and differs by\n%s", err, diff)
			}
		})
	})
}

// loadAndCopy returns each timer as a put, and leaves only those in the log.
func loadAndCopy(t *testing.T, log *recordList) (map[[2]string]string, error) {
	set := shard.New(shard.WithClock(shard.PortableClock()), shard.WithShards(1))
	defer set.Close()
	n := New(Config{Set: set, Wall: time.Now})
	defer n.Close()
	if err := n.Load(t.Context(), 0, log); err != nil {
		if usage := n.Usage(); usage.Memory != 0 || len(n.allQueues()) > 0 {
			t.Errorf("a failed load left %+v in %d queues", usage, len(n.allQueues()))
		}
		return nil, err
	}
	p, puts := n.loaded()[0], map[[2]string]string{}
	synctest.Wait() // for the partition's own upkeep to be idle
	if err := n.reclaim(t.Context(), p); err != nil {
		t.Fatal(err)
	}
	return puts, n.scanAll(t.Context(), p, func(_ *txn, k *key) {
		s := k.statusOf(k.t)
		s.Flags &^= record.Sent // any recovery may add it
		puts[[2]string{k.s.q.name, string([]byte(k.id))}] = string(appendPut(nil, k.id, s, string(k.payloadOf(k.t))))
	})
}
