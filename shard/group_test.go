package shard_test

import (
	"math"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/timerd/timerd/shard"
)

func hasPointers(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Struct:
		for field := range t.Fields() {
			if hasPointers(field.Type) {
				return true
			}
		}
		return false
	case reflect.Array:
		return t.Len() > 0 && hasPointers(t.Elem())
	default:
		return t.Kind() > reflect.Complex128
	}
}

func TestSlotAddsSixteenBytesAndNoPointers(t *testing.T) {
	if slot := reflect.TypeFor[shard.Slot[int64]](); slot.Size() != 24 || hasPointers(slot) {
		t.Errorf("size %d, pointers %v", slot.Size(), hasPointers(slot))
	}
}

func TestGroupFiresInBoundedBatchesInOrder(t *testing.T) {
	set, clock := newFakeSet(t, 1)
	var fired []int64
	group := shard.NewGroup(set, func(due []*shard.Slot[int64]) {
		if len(due) > 256 {
			t.Errorf("a batch of %d", len(due))
		}
		for _, slot := range due {
			fired = append(fired, slot.Value)
		}
	})
	slots := make([]shard.Slot[int64], 20_000)
	for i := range slots {
		slots[i].Value = int64(i * 7919 % 1000)
		group.Start(&slots[i], slots[i].Value)
	}
	clock.advance(time.Second)
	if len(fired) != len(slots) || !slices.IsSorted(fired) {
		t.Errorf("%d fired, in order: %v", len(fired), slices.IsSorted(fired))
	}
}

func TestSlotDeadlinesSaturate(t *testing.T) {
	inBubble(t, func(t *testing.T, set *shard.Set) {
		var fired counter
		group := shard.NewGroup(set, func(due []*shard.Slot[int]) { fired.Add(int64(len(due))) })
		var first, last shard.Slot[int]
		group.Start(&last, math.MaxInt64)
		group.Start(&first, math.MinInt64)
		pass(0)
		fired.want(t, 1)
		pass(100 * 365 * 24 * time.Hour)
		if group.Stop(&first) || !group.Stop(&last) {
			t.Error("the wrong Slot is pending")
		}
	})
}

func TestBlockedGroupDelaysOthersByOneSlice(t *testing.T) {
	inBubble(t, func(t *testing.T, set *shard.Set) {
		release := make(chan struct{})
		defer close(release)
		shard.NewGroup(set, func([]*shard.Slot[int]) { <-release }).Start(new(shard.Slot[int]), int64(time.Second))
		var fired counter
		set.AfterFunc(time.Second, fired.call)
		pass(time.Second + time.Millisecond)
		fired.want(t, 1)
	})
}
