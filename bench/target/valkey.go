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

// keys are where one queue is kept.
type keys struct {
	deadlines string // A sorted set.
	inFlight  string // A sorted set, by ack timeout.
	payloads  string // A hash.
}

func keysOf(queue string) keys { return keys{queue + ":due", queue + ":sent", queue + ":data"} }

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

// Valkey keeps timers in Valkey or Redis. It has no repeating timers.
type Valkey struct {
	addr  string
	shape Shape
	conns []rueidis.Client
	claim string // The script's digest.
}

// DialValkey connects to addr.
func DialValkey(ctx context.Context, addr string, shape Shape) (*Valkey, error) {
	v := &Valkey{addr: addr, shape: shape}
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
	var b valkeyBuilder
	var cmds rueidis.Commands
	return func(op load.Op, batch []load.Timer) error {
		cmds = cmds[:0]
		want := 0
		b.build(op, batch, func(head, members []string, changes int) {
			cmds = append(cmds, c.B().Arbitrary(head[0]).Keys(head[1]).Args(head[2:]...).Args(members...).Build())
			want += changes
		})
		for i := range batch {
			batch[i].Won = true // Or the counts in the replies are short, and that is an error.
		}
		return changed(c.DoMulti(ctx, cmds...), want)
	}, nil
}

// A valkeyBuilder turns batches into as few commands as it can, reusing its memory.
type valkeyBuilder struct {
	queues map[string]*valkeyQueue
	used   []*valkeyQueue
	digits []byte
}

// A valkeyQueue is one queue's part of a batch.
type valkeyQueue struct {
	// The words that begin each command.
	add, move, remove, store, forget []string

	timers            int
	members, payloads []string // The rest of the commands for the sorted set and the hash.
}

func (b *valkeyBuilder) queue(name string) *valkeyQueue {
	q := b.queues[name]
	if q == nil {
		k := keysOf(name)
		q = &valkeyQueue{
			add: []string{"ZADD", k.deadlines}, move: []string{"ZADD", k.deadlines, "XX", "CH"}, remove: []string{"ZREM", k.deadlines},
			store: []string{"HSET", k.payloads}, forget: []string{"HDEL", k.payloads},
		}
		if b.queues == nil {
			b.queues = map[string]*valkeyQueue{}
		}
		b.queues[name] = q
	}
	if q.timers == 0 {
		b.used = append(b.used, q)
	}
	return q
}

// build passes each command to emit, with the number that should answer it. The words are good until the next build.
func (b *valkeyBuilder) build(op load.Op, batch []load.Timer, emit func(head, members []string, changes int)) {
	b.used, b.digits = b.used[:0], b.digits[:0]
	var q *valkeyQueue
	for i := range batch {
		t := &batch[i]
		if i == 0 || t.Queue != batch[i-1].Queue {
			q = b.queue(t.Queue)
		}
		q.timers++
		if op == load.Stop {
			q.members = append(q.members, t.ID)
			continue
		}
		from := len(b.digits)
		b.digits = strconv.AppendInt(b.digits, t.DeadlineMs, 10)
		q.members = append(q.members, rueidis.BinaryString(b.digits[from:]), t.ID)
		q.payloads = append(q.payloads, t.ID, rueidis.BinaryString(t.Payload))
	}
	hasPayloads := len(batch[0].Payload) > 0
	for _, q := range b.used {
		switch op {
		case load.Schedule:
			if hasPayloads {
				emit(q.store, q.payloads, q.timers)
			}
			emit(q.add, q.members, q.timers)
		case load.Reschedule:
			emit(q.move, q.members, q.timers)
		case load.Stop:
			emit(q.remove, q.members, q.timers)
			if hasPayloads {
				emit(q.forget, q.members, q.timers)
			}
		}
		q.timers, q.members, q.payloads = 0, q.members[:0], q.payloads[:0]
	}
}

func command(c rueidis.Client, name, key string, args []string) rueidis.Completed {
	return c.B().Arbitrary(name).Keys(key).Args(args...).Build()
}

// changed fails unless the replies count want members in all.
func changed(replies []rueidis.RedisResult, want int) error {
	got := 0
	for _, reply := range replies {
		n, err := reply.AsInt64()
		if err != nil {
			return err
		}
		got += int(n)
	}
	if got != want {
		return fmt.Errorf("%d of %d members changed", got, want)
	}
	return nil
}

// Consume implements load.Target. Each lane claims again at once after a full
// batch; of those that came up short, one polls every millisecond.
func (v *Valkey) Consume(ctx context.Context, queue string, receive func([]load.Firing)) error {
	poll := time.NewTicker(pollEvery)
	defer poll.Stop()
	group, ctx := errgroup.WithContext(ctx)
	for n := range v.shape.Lanes() {
		group.Go(func() error { return v.consume(ctx, v.conns[n%len(v.conns)], keysOf(queue), poll.C, receive) })
	}
	return group.Wait()
}

func (v *Valkey) consume(ctx context.Context, c rueidis.Client, k keys, poll <-chan time.Time, receive func([]load.Firing)) error {
	call := context.WithoutCancel(ctx)
	var ack rueidis.Commands
	var ids []string
	var firings []load.Firing
	for ctx.Err() == nil {
		now := time.Now()
		claim := c.B().Evalsha().Sha1(v.claim).Numkeys(3).Key(k.deadlines, k.inFlight, k.payloads).
			Arg(unixMs(now), strconv.Itoa(v.shape.Batch), unixMs(now.Add(ackTimeout))).Build()
		replies := c.DoMulti(call, append(ack, claim)...)
		if err := changed(replies[:len(ack)], len(ack)*len(ids)); err != nil {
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
			ack = append(ack, command(c, "ZREM", k.inFlight, ids))
			if payloads[0] != "" {
				ack = append(ack, command(c, "HDEL", k.payloads, ids))
			}
		}
		if len(ids) < v.shape.Batch {
			if err := changed(c.DoMulti(call, ack...), len(ack)*len(ids)); err != nil {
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
func (v *Valkey) Live(ctx context.Context, queues []string) (int, error) {
	var sets []string
	for _, queue := range queues {
		sets = append(sets, keysOf(queue).deadlines, keysOf(queue).inFlight)
	}
	c := v.conns[0]
	n, err := c.Do(ctx, c.B().Eval().Script(`local n = 0 for _, key in ipairs(KEYS) do n = n + redis.call('ZCARD', key) end return n`).
		Numkeys(int64(len(sets))).Key(sets...).Build()).AsInt64()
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
