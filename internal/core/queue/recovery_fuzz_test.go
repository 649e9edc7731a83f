package queue

import (
	"context"
	"math"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/timerd/timerd/shard"
)

// A recordList is a journal.Log in a slice.
type recordList struct {
	first   uint64
	records [][]byte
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
	l.records = append(l.records, slices.Clone(record))
	return nil
}

func (l *recordList) Truncate(_ context.Context, before uint64) error {
	l.first, l.records = before, l.records[before-l.first:]
	return nil
}

func (*recordList) Free() int64  { return math.MaxInt64 }
func (*recordList) Held() error  { return nil }
func (*recordList) Close() error { return nil }

func sampleRecord() []byte {
	d := details{options: options{everyMs: 5, graceMs: 7, cron: "@daily", zone: "UTC"}, failures: failures{2, 3, "busy", 1, 4}, hold: 9}
	b := appendQueue(nil, "q")
	b = appendPut(b, "plain", status{generation: 1, deadline: 2}, []byte("payload"))
	b = appendPut(b, "rich", status{3, 1 << 61, flagWall | 2, d.encode(nil)}, nil)
	b = appendUpdate(b, "plain", status{4, 5, flagDead | flagSent, nil})
	b = appendPut(appendPause(appendQueue(b, "r"), true), "gone", status{generation: 6}, nil)
	return appendHeld(appendQueue(appendRemove(b, "gone"), "q"), "rich", held{3, 9, 1000})
}

func (op *operation) appendTo(b []byte) []byte {
	switch op.code {
	case opHeader:
		return appendHeader(b, op.header)
	case opQueue:
		return appendQueue(b, op.name)
	case opPut:
		return appendPut(b, op.name, op.status, op.payload)
	case opUpdate:
		return appendUpdate(b, op.name, op.status)
	case opRemove:
		return appendRemove(b, op.name)
	case opCut:
		return append(b, byte(opCut))
	case opHeld:
		return appendHeld(b, op.name, op.held)
	default:
		return appendPause(b, op.paused)
	}
}

// FuzzRecordDecoder checks that whatever decodes also survives being encoded again.
func FuzzRecordDecoder(f *testing.F) {
	f.Add(sampleRecord())
	f.Add(appendHeader(nil, header{1, -2, 3, 4}))
	f.Fuzz(func(t *testing.T, record []byte) {
		var op, again operation
		for in := (reader{rest: record}); len(in.rest) > 0 && in.operation(&op) == nil; {
			encoded := op.appendTo(nil)
			out := reader{rest: encoded}
			if err := out.operation(&again); err != nil || len(out.rest) > 0 || !cmp.Equal(op, again, cmp.AllowUnexported(op, op.status, op.header, op.held)) {
				t.Fatalf("%+v came back as %+v, %v", op, again, err)
			}
			if cut := (reader{rest: encoded[:len(encoded)-1]}); cut.operation(&again) == nil {
				t.Fatalf("%+v decodes without its last byte", op)
			}
		}
	})
}

// FuzzReplay checks that a log is either refused untouched, or loads to a state that a copy preserves.
func FuzzReplay(f *testing.F) {
	f.Add(appendHeader(nil, header{seed: 1, reserved: 10}), sampleRecord())
	f.Add(sampleRecord(), []byte{byte(opHeader), formatVersion + 1})
	f.Fuzz(func(t *testing.T, first, second []byte) {
		synctest.Test(t, func(t *testing.T) {
			log := &recordList{1, [][]byte{first, second}}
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
	if err := n.reclaim(t.Context(), p); err != nil {
		t.Fatal(err)
	}
	return puts, n.scanAll(t.Context(), p, func(tx *txn, k *key) {
		s := k.statusOf(k.t)
		s.flags &^= flagSent // any recovery may add it
		puts[[2]string{tx.q.name, string([]byte(k.id))}] = string(appendPut(nil, k.id, s, k.payloadOf(k.t)))
	})
}
