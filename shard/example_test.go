package shard_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/timerd/timerd/shard"
)

func Example() {
	set := shard.New()
	defer set.Close()

	paid := set.AfterFunc(time.Hour, func() { fmt.Println("order 1 expired") })
	fmt.Println("order 1 paid in time:", paid.Stop())

	expired := make(chan string)
	set.AfterFunc(time.Millisecond, func() { expired <- "order 2 expired" })
	fmt.Println(<-expired)
	// Output:
	// order 1 paid in time: true
	// order 2 expired
}

func ExampleNewTimer() {
	replies := make(chan string)
	timeout := shard.NewTimer(time.Millisecond) // was time.NewTimer
	defer timeout.Stop()

	select {
	case reply := <-replies:
		fmt.Println(reply)
	case <-timeout.C:
		fmt.Println("no reply")
	}
	// Output: no reply
}

func ExampleNewTicker() {
	ticker := shard.NewTicker(time.Millisecond)
	defer ticker.Stop()
	for i := range 2 {
		<-ticker.C
		fmt.Println("tick", i)
	}
	// Output:
	// tick 0
	// tick 1
}

func ExampleWithTimeoutCause() {
	ctx, cancel := shard.WithTimeoutCause(context.Background(), time.Millisecond, errors.New("the bank is slow"))
	defer cancel()
	<-ctx.Done()
	fmt.Printf("%v: %v\n", ctx.Err(), context.Cause(ctx))
	// Output: context deadline exceeded: the bank is slow
}

func ExampleGroup_NewSlots() {
	set := shard.New()
	defer set.Close()

	expired := make(chan int)
	group := shard.NewGroup(set, func(due []*shard.Slot[int]) { expired <- due[0].Value })
	sessions := group.NewSlots(1000)
	defer group.FreeSlots(sessions)

	sessions[7].Value = 7
	group.StartApart(&sessions[7], set.Now(), 0)
	fmt.Println("session", <-expired, "expired")
	// Output: session 7 expired
}

func ExampleTimer_Init() {
	set := shard.New()
	defer set.Close()

	type conn struct {
		idle   shard.Timer
		closed chan struct{}
	}
	c := &conn{closed: make(chan struct{})}
	c.idle.Init(set, func() { close(c.closed) })
	c.idle.Reset(time.Millisecond) // and again for each packet, without allocating

	<-c.closed
	fmt.Println("closed when idle")
	// Output: closed when idle
}

func ExampleSet_Every() {
	set := shard.New()
	defer set.Close()

	ticks := make(chan string, 1)
	ticker := set.Every(time.Millisecond, func() {
		select {
		case ticks <- "tick":
		default:
		}
	})
	defer ticker.Stop()
	fmt.Println(<-ticks, <-ticks)
	// Output: tick tick
}

func ExampleSet_WithTimeout() {
	set := shard.New()
	defer set.Close()

	ctx, cancel := set.WithTimeout(context.Background(), time.Millisecond)
	defer cancel()
	<-ctx.Done()
	fmt.Println(ctx.Err())
	// Output: context deadline exceeded
}

func ExampleSet_Stats() {
	set := shard.New(shard.WithShards(1))
	defer set.Close()

	set.AfterFunc(time.Hour, func() {})
	set.AfterFunc(time.Hour, func() {}).Stop()
	for i, s := range set.Stats() {
		fmt.Printf("shard %d: %d live, %d stopped\n", i, s.Live, s.Marked)
	}
	// Output: shard 0: 1 live, 1 stopped
}

func ExampleGroup() {
	set := shard.New()
	defer set.Close()

	expired := make(chan int)
	group := shard.NewGroup(set, func(due []*shard.Slot[int]) {
		for _, slot := range due {
			expired <- slot.Value
		}
	})
	sessions := make([]shard.Slot[int], 1000)
	for i := range sessions {
		sessions[i].Value = i
		group.Start(&sessions[i], set.Now()+int64(time.Hour))
	}
	group.Start(&sessions[42], set.Now())
	fmt.Println("session", <-expired, "expired")
	// Output: session 42 expired
}
