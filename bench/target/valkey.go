package target

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/redis/rueidis"
	"golang.org/x/sync/errgroup"

	"github.com/timerd/timerd/internal/load"
)

// The keys of the one queue that a Valkey target keeps.
const (
	deadlinesKey = "deadlines" // A sorted set.
	inFlightKey  = "in-flight" // A sorted set, by ack timeout.
	payloadsKey  = "payloads"  // A hash.
)

// claimScript moves up to ARGV[2] ids due by ARGV[1] in flight until ARGV[3],
// and returns them and their payloads.
const claimScript = `
local ids = redis.call('ZRANGEBYSCORE', KEYS[1], '-inf', ARGV[1], 'LIMIT', 0, ARGV[2])
local n = #ids
if n == 0 then return {ids, ids} end
redis.call('ZREMRANGEBYRANK', KEYS[1], 0, n - 1)
local members, timeout = {}, ARGV[3]
for i = 1, n do
	members[2*i-1] = timeout
	members[2*i] = ids[i]
end
redis.call('ZADD', KEYS[2], unpack(members))
return {ids, redis.call('HMGET', KEYS[3], unpack(ids))}`

const (
	pollEvery  = time.Millisecond
	ackTimeout = 30 * time.Second
)

// Valkey keeps timers in Valkey or Redis. It has one queue and no repeating timers.
type Valkey struct {
	shape Shape
	conns []rueidis.Client
	claim string // The script's digest.
}

// DialValkey connects to addr.
func DialValkey(ctx context.Context, addr string, shape Shape) (*Valkey, error) {
	v := &Valkey{shape: shape}
	for range shape.Conns {
		conn, err := rueidis.NewClient(rueidis.ClientOption{
			InitAddress: []string{addr}, ForceSingleClient: true, PipelineMultiplex: -1,
			DisableCache: true, DisableRetry: true, ConnWriteTimeout: time.Minute,
		})
		if err != nil {
			return nil, errors.Join(err, v.Close())
		}
		v.conns = append(v.conns, conn)
	}
	var err error
	c := v.conns[0]
	if v.claim, err = c.Do(ctx, c.B().ScriptLoad().Script(claimScript).Build()).ToString(); err != nil {
		return nil, errors.Join(err, v.Close())
	}
	return v, nil
}

// Close drops the connections.
func (v *Valkey) Close() error {
	for _, conn := range v.conns {
		conn.Close()
	}
	return nil
}

// Open implements load.Target.
func (v *Valkey) Open(ctx context.Context, n int) (load.Lane, error) {
	c := v.conns[n%len(v.conns)]
	// Given a context that can end, rueidis leaves its faster path for lone calls.
	ctx = context.WithoutCancel(ctx)
	var first, second []string
	var digits []byte
	return func(op load.Op, batch []load.Timer) (err error) {
		first, second, digits = first[:0], second[:0], digits[:0]
		for i := range batch {
			t := &batch[i]
			t.Won = true // Or the count in the reply is short, and that is an error.
			if op == load.Stop {
				first = append(first, t.ID)
				continue
			}
			from := len(digits)
			digits = strconv.AppendInt(digits, t.DeadlineMs, 10)
			first = append(first, rueidis.BinaryString(digits[from:]), t.ID)
			second = append(second, t.ID, rueidis.BinaryString(t.Payload))
		}
		var cmds rueidis.Commands
		switch op {
		case load.Schedule:
			if len(batch[0].Payload) > 0 {
				cmds = append(cmds, command(c, "HSET", payloadsKey, second))
			}
			cmds = append(cmds, command(c, "ZADD", deadlinesKey, first))
		case load.Reschedule:
			cmds = append(cmds, c.B().Arbitrary("ZADD").Keys(deadlinesKey).Args("XX", "CH").Args(first...).Build())
		case load.Stop:
			cmds = append(cmds, command(c, "ZREM", deadlinesKey, first))
			if len(batch[0].Payload) > 0 {
				cmds = append(cmds, command(c, "HDEL", payloadsKey, first))
			}
		}
		return changed(c.DoMulti(ctx, cmds...), len(batch))
	}, nil
}

func command(c rueidis.Client, name, key string, args []string) rueidis.Completed {
	return c.B().Arbitrary(name).Keys(key).Args(args...).Build()
}

// changed fails unless each reply counts want members.
func changed(replies []rueidis.RedisResult, want int) error {
	for _, reply := range replies {
		if n, err := reply.AsInt64(); err != nil {
			return err
		} else if int(n) != want {
			return fmt.Errorf("%d of %d members changed", n, want)
		}
	}
	return nil
}

// Consume implements load.Target. Each lane claims again at once after a full
// batch; of those that came up short, one polls every millisecond.
func (v *Valkey) Consume(ctx context.Context, _ string, receive func([]load.Firing)) error {
	poll := time.NewTicker(pollEvery)
	defer poll.Stop()
	group, ctx := errgroup.WithContext(ctx)
	for n := range v.shape.Lanes() {
		group.Go(func() error { return v.consume(ctx, v.conns[n%len(v.conns)], poll.C, receive) })
	}
	return group.Wait()
}

func (v *Valkey) consume(ctx context.Context, c rueidis.Client, poll <-chan time.Time, receive func([]load.Firing)) error {
	call := context.WithoutCancel(ctx)
	var ack rueidis.Commands
	var ids []string
	var firings []load.Firing
	for ctx.Err() == nil {
		now := time.Now()
		claim := c.B().Evalsha().Sha1(v.claim).Numkeys(3).Key(deadlinesKey, inFlightKey, payloadsKey).
			Arg(unixMs(now), strconv.Itoa(v.shape.Batch), unixMs(now.Add(ackTimeout))).Build()
		replies := c.DoMulti(call, append(ack, claim)...)
		if err := changed(replies[:len(ack)], len(ids)); err != nil {
			return err
		}
		lists, err := replies[len(ack)].ToArray()
		if err != nil {
			return err
		}
		if ids, err = lists[0].AsStrSlice(); err != nil {
			return err
		}
		payloads, err := lists[1].AsStrSlice()
		if err != nil {
			return err
		}
		ack, firings = ack[:0], firings[:0]
		for i, id := range ids {
			firings = append(firings, load.Firing{ID: id, PayloadLen: len(payloads[i])})
		}
		if len(ids) > 0 {
			receive(firings)
			ack = append(ack, command(c, "ZREM", inFlightKey, ids))
			if payloads[0] != "" {
				ack = append(ack, command(c, "HDEL", payloadsKey, ids))
			}
		}
		if len(ids) < v.shape.Batch {
			if err := changed(c.DoMulti(call, ack...), len(ids)); err != nil {
				return err
			}
			ack = ack[:0]
			select {
			case <-poll:
			case <-ctx.Done():
			}
		}
	}
	return ctx.Err()
}

func unixMs(t time.Time) string { return strconv.FormatInt(t.UnixMilli(), 10) }

// Live implements load.Target.
func (v *Valkey) Live(ctx context.Context, _ []string) (int, error) {
	c := v.conns[0]
	n, err := c.Do(ctx, c.B().Eval().Script(`return redis.call('ZCARD', KEYS[1]) + redis.call('ZCARD', KEYS[2])`).
		Numkeys(2).Key(deadlinesKey, inFlightKey).Build()).AsInt64()
	return int(n), err
}

// Compact rewrites the log as a snapshot, which is the form that loads fastest.
func (v *Valkey) Compact(ctx context.Context) error {
	c := v.conns[0]
	if err := c.Do(ctx, c.B().Bgrewriteaof().Build()).Error(); err != nil {
		return err
	}
	for ; ; time.Sleep(10 * time.Millisecond) {
		info, err := c.Do(ctx, c.B().Info().Section("persistence").Build()).ToString()
		if err != nil || strings.Contains(info, "aof_rewrite_in_progress:0") {
			return err
		}
	}
}
