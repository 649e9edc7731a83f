package shard_test

import (
	"runtime"
	"runtime/metrics"
	"testing"
	"time"
	"weak"

	"github.com/timerd/timerd/shard"
)

// scannable returns how many bytes of the heap the collector has to scan.
func scannable() int64 {
	runtime.GC()
	sample := []metrics.Sample{{Name: "/gc/scan/heap:bytes"}}
	metrics.Read(sample)
	return int64(sample[0].Value.Uint64())
}

func TestCollectorSkipsASpareUntilItHasAnOrdinarySlot(t *testing.T) {
	const n = 200_000
	set, clock := newFakeSet(t, 1)
	var fired counter
	group := shard.NewGroup(set, func(due []*shard.Slot[int]) { fired.Add(int64(len(due))) })
	before := scannable()
	slots := group.NewSlots(n)
	for i := range slots {
		group.StartApart(&slots[i], int64(i), 0)
	}
	hidden := scannable()
	group.StartApart(new(shard.Slot[int]), 0, 0)
	if revealed := scannable(); hidden-before > 2*n || revealed-hidden < 14*n {
		t.Errorf("scanned %d bytes for each timer, and then %d", (hidden-before)/n, (revealed-before)/n)
	}
	clock.advance(time.Second)
	fired.want(t, n+1)
}

func TestDroppedArraysLastAsLongAsTheirEntries(t *testing.T) {
	const arrays, each = 100, 500
	set, clock := newFakeSet(t, 1)
	var sum int
	group := shard.NewGroup(set, func(due []*shard.Slot[int]) {
		for _, slot := range due {
			sum += slot.Value
		}
	})
	var collected counter
	for a := range arrays {
		slots := group.NewSlots(each)
		for i := range slots {
			slots[i].Value = 1
			group.StartApart(&slots[i], int64(time.Second), 0)
		}
		runtime.AddCleanup(&slots[0], (*counter).call, &collected)
		if a%2 == 0 {
			group.FreeSlots(slots)
		}
	}
	for range 4 {
		runtime.GC()
		for range arrays {
			group.FreeSlots(group.NewSlots(each)) // would take the place of a collected array
		}
	}
	collected.want(t, 0)
	if clock.advance(time.Second); sum != arrays*each {
		t.Fatalf("the values of %d Slots add up to %d", arrays*each, sum)
	}
	eventually(t, "the freed arrays to be collected", func() bool {
		runtime.GC()
		return collected.Load() == arrays/2
	})
}

func TestSlotStartedAfterFreeSlotsIsKeptByItsEntry(t *testing.T) {
	set, _ := newFakeSet(t, 1)
	group := shard.NewGroup(set, func([]*shard.Slot[int]) {})
	crowd := group.NewSlots(10_000)
	for i := range crowd {
		group.StartApart(&crowd[i], 1, 0)
	}
	slots := group.NewSlots(10)
	group.FreeSlots(slots)
	group.StartApart(&slots[0], 2, 0)
	held := weak.Make(&slots[0])
	if runtime.GC(); held.Value() == nil {
		t.Error("the collector did not see the entry")
	}
}
