package shard_test

import (
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/timerd/timerd/shard"
)

func TestSlotsStartedApartFireFromTheirSpareShard(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		set := shard.New(shard.WithShards(2), shard.WithClock(shard.PortableClock()))
		defer set.Close()
		fired := make(chan int, 3)
		group := shard.NewGroup(set, func(due []*shard.Slot[int]) {
			for _, slot := range due {
				fired <- slot.Value
			}
		})
		if n := len(set.Stats()); n != 2 {
			t.Fatalf("%d shards before any spare was used", n)
		}
		kept, stopped := &shard.Slot[int]{Value: 1}, &shard.Slot[int]{Value: 2}
		group.StartApart(kept, set.Now()+int64(time.Second), 1)
		group.StartApart(stopped, set.Now()+int64(time.Second), 1)
		group.Stop(stopped)
		if stats := set.Stats(); len(stats) != 4 || stats[3].Live != 1 || stats[3].Zombies != 1 {
			t.Fatalf("stats are %+v", stats)
		}
		if got := <-fired; got != 1 {
			t.Fatalf("slot %d fired", got)
		}

		set.Close()
		group.StartApart(&shard.Slot[int]{Value: 3}, 0, shard.Spares-1)
		time.Sleep(time.Minute)
		if len(fired) > 0 {
			t.Fatalf("slot %d fired after Stop or Close", <-fired)
		}
	})
}

func TestSparesFireInParallel(t *testing.T) {
	set, clock := newFakeSet(t, 1)
	var meeting sync.WaitGroup
	meeting.Add(shard.Spares)
	group := shard.NewGroup(set, func([]*shard.Slot[int]) {
		meeting.Done()
		meeting.Wait() // hangs unless every spare has a worker of its own
	})
	for spare := range shard.Spares {
		group.StartApart(new(shard.Slot[int]), 1, spare)
	}
	clock.advance(1)
	for i, s := range set.Stats()[1:] {
		if s.Fired != 1 {
			t.Fatalf("spare %d: %+v", i, s)
		}
	}
}
