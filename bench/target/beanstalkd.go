package target

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"regexp"
	"strconv"
	"time"

	"go.uber.org/atomic"
	"golang.org/x/sync/errgroup"

	"github.com/timerd/timerd/internal/load"
)

// Beanstalkd keeps timers as delayed jobs, pipelining the commands of a batch.
// It has one queue, whole-second delays, and no way to reschedule.
type Beanstalkd struct {
	addr  string
	shape Shape
	jobs  []uint32     // By timer number: the server chooses the ids, and its users must keep them.
	dueMs atomic.Int64 // The deadline of a recent put.
}

// DialBeanstalkd returns a target for plans of up to this many timers.
func DialBeanstalkd(addr string, shape Shape, timers int) *Beanstalkd {
	return &Beanstalkd{addr: addr, shape: shape, jobs: make([]uint32, timers)}
}

// Close does nothing: each connection ends with its context.
func (*Beanstalkd) Close() error { return nil }

// A beanConn is one connection. Write errors stick, and surface at Flush.
type beanConn struct{ *bufio.ReadWriter }

func (b *Beanstalkd) dial(ctx context.Context) (beanConn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", b.addr)
	if err != nil {
		return beanConn{}, err
	}
	context.AfterFunc(ctx, func() { conn.Close() })
	return beanConn{bufio.NewReadWriter(bufio.NewReaderSize(conn, 64<<10), bufio.NewWriterSize(conn, 64<<10))}, nil
}

func (c beanConn) send(verb string, args ...int) {
	line := append(c.AvailableBuffer(), verb...)
	for _, arg := range args {
		line = strconv.AppendInt(append(line, ' '), int64(arg), 10)
	}
	_, _ = c.Write(append(line, "\r\n"...))
}

var errNoJob = errors.New("no job is ready")

// expect reads a reply that is word followed by the numbers to store in args.
func (c beanConn) expect(word string, args ...*int) error {
	line, err := c.ReadSlice('\n')
	if err != nil {
		return err
	}
	field, rest, _ := bytes.Cut(bytes.TrimSpace(line), []byte(" "))
	if string(field) == "TIMED_OUT" {
		return errNoJob
	} else if string(field) != word {
		return fmt.Errorf("beanstalkd answered %q, not %s", line, word)
	}
	for _, arg := range args {
		field, rest, _ = bytes.Cut(rest, []byte(" "))
		if *arg, err = strconv.Atoi(string(field)); err != nil {
			return err
		}
	}
	return nil
}

func (c beanConn) body(size int) ([]byte, error) {
	body := make([]byte, size+len("\r\n"))
	_, err := io.ReadFull(c, body)
	return body[:size], err
}

// Open implements load.Target. Each lane is a connection.
func (b *Beanstalkd) Open(ctx context.Context, _ int) (load.Lane, error) {
	c, err := b.dial(ctx)
	return func(op load.Op, batch []load.Timer) error {
		switch op {
		case load.Schedule:
			return b.put(c, batch)
		case load.Stop:
			return b.delete(c, batch)
		default:
			return errors.ErrUnsupported
		}
	}, err
}

func (b *Beanstalkd) put(c beanConn, batch []load.Timer) error {
	now := time.Now().UnixMilli()
	b.dueMs.Store(batch[0].DeadlineMs)
	for i := range batch {
		t := &batch[i]
		delay := max(0, t.DeadlineMs-now) / 1000
		c.send("put", 0, int(delay), int(ackTimeout.Seconds()), len(t.ID)+1+len(t.Payload))
		_, _ = c.WriteString(t.ID)
		_ = c.WriteByte(' ')
		_, _ = c.Write(t.Payload)
		_, _ = c.WriteString("\r\n")
	}
	if err := c.Flush(); err != nil {
		return err
	}
	for i := range batch {
		var job int
		if err := c.expect("INSERTED", &job); err != nil {
			return err
		}
		b.jobs[batch[i].Number], batch[i].Won = uint32(job), true
	}
	return nil
}

func (b *Beanstalkd) delete(c beanConn, batch []load.Timer) error {
	for i := range batch {
		c.send("delete", int(b.jobs[batch[i].Number]))
		batch[i].Won = true
	}
	return c.deleted(len(batch))
}

func (c beanConn) deleted(n int) error {
	err := c.Flush()
	for ; n > 0 && err == nil; n-- {
		err = c.expect("DELETED")
	}
	return err
}

// Consume implements load.Target for a burst. It waits out the burst's
// deadlines itself, because the server was given them rounded down.
func (b *Beanstalkd) Consume(ctx context.Context, _ string, receive func([]load.Firing)) error {
	time.Sleep(time.Until(time.UnixMilli(b.dueMs.Load()).Add(load.BurstWindow)))
	group, ctx := errgroup.WithContext(ctx)
	for range b.shape.Lanes() {
		group.Go(func() error { return b.consume(ctx, receive) })
	}
	return group.Wait()
}

func (b *Beanstalkd) consume(ctx context.Context, receive func([]load.Firing)) error {
	c, err := b.dial(ctx)
	if err != nil {
		return err
	}
	var jobs []int
	var firings []load.Firing
	for {
		for _, job := range jobs {
			c.send("delete", job)
		}
		for range b.shape.Batch {
			c.send("reserve-with-timeout", 0)
		}
		if err := c.deleted(len(jobs)); err != nil {
			return err
		}
		jobs, firings = jobs[:0], firings[:0]
		for range b.shape.Batch {
			var job, size int
			if err := c.expect("RESERVED", &job, &size); errors.Is(err, errNoJob) {
				continue
			} else if err != nil {
				return err
			}
			body, err := c.body(size)
			if err != nil {
				return err
			}
			id, payload, _ := bytes.Cut(body, []byte(" "))
			jobs, firings = append(jobs, job), append(firings, load.Firing{ID: string(id), PayloadLen: len(payload)})
		}
		receive(firings)
		if len(jobs) == 0 {
			time.Sleep(10 * pollEvery)
		}
	}
}

var jobCounts = regexp.MustCompile(`current-jobs-(?:ready|reserved|delayed): (\d+)`)

// Live implements load.Target.
func (b *Beanstalkd) Live(ctx context.Context, _ []string) (live int, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	c, err := b.dial(ctx)
	if err != nil {
		return 0, err
	}
	c.send("stats")
	var size int
	if err := errors.Join(c.Flush(), c.expect("OK", &size)); err != nil {
		return 0, err
	}
	stats, err := c.body(size)
	for _, match := range jobCounts.FindAllSubmatch(stats, -1) {
		n, _ := strconv.Atoi(string(match[1])) // It is digits.
		live += n
	}
	return live, err
}
