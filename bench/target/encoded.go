package target

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"net"
	"slices"
	"strconv"
	"time"

	"go.uber.org/atomic"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/load"
)

// An Encoder is a target whose requests can be encoded before the clock starts,
// and whose replies can be checked after it stops.
type Encoder interface {
	encode(op load.Op, batch []load.Timer) (request, error)
	// openRaw returns the nth lane, which lasts as long as ctx.
	openRaw(ctx context.Context, n int) (send func(request) (reply []byte, err error), err error)
}

// A request is one encoded batch.
type request struct {
	bytes    []byte
	commands int                      // How many replies Valkey will send.
	check    func(reply []byte) error // Fails unless every change took effect.
}

// recorder is a target that only encodes what it is given, on one lane.
type recorder struct {
	load.Target
	encoder  Encoder
	requests []request
}

func (r *recorder) Open(context.Context, int) (load.Lane, error) {
	return func(op load.Op, batch []load.Timer) error {
		req, err := r.encoder.encode(op, batch)
		r.requests = append(r.requests, req)
		for i := range batch {
			batch[i].Won = true
		}
		return err
	}, nil
}

// ApplyEncoded makes one change to each of a plan's timers, in order. While
// the clock runs the client only moves bytes, which leaves the cores to the server.
func (s Shape) ApplyEncoded(ctx context.Context, e Encoder, op load.Op, plan load.Plan, begin func()) (load.Work, error) {
	recorded := &recorder{encoder: e}
	work, err := load.Driver{Target: recorded, Lanes: 1, Batch: s.Batch}.Apply(ctx, op, plan, load.Pass{})
	if err != nil {
		return work, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	group, ctx := errgroup.WithContext(ctx)
	lanes := make([]func(request) ([]byte, error), s.Lanes())
	for n := range lanes {
		if lanes[n], err = e.openRaw(ctx, n); err != nil {
			return work, err
		}
	}

	requests, replies := recorded.requests, make([][]byte, len(recorded.requests))
	var taken atomic.Int64
	begin()
	start := time.Now()
	for _, send := range lanes {
		group.Go(func() (err error) {
			for i := int(taken.Inc() - 1); i < len(requests) && err == nil; i = int(taken.Inc() - 1) {
				replies[i], err = send(requests[i])
			}
			return err
		})
	}
	err = group.Wait()
	work.Elapsed = time.Since(start)
	for i := 0; i < len(requests) && err == nil; i++ {
		err = requests[i].check(replies[i])
	}
	return work, err
}

// RawCodec has gRPC send and receive a *[]byte as it is.
type RawCodec struct{}

// Name implements encoding.CodecV2. The bytes are still protobuf.
func (RawCodec) Name() string { return "proto" }

// Marshal implements encoding.CodecV2.
func (RawCodec) Marshal(v any) (mem.BufferSlice, error) {
	return mem.BufferSlice{mem.SliceBuffer(*v.(*[]byte))}, nil
}

// Unmarshal implements encoding.CodecV2. It reuses the slice's memory.
func (RawCodec) Unmarshal(data mem.BufferSlice, v any) error {
	into := v.(*[]byte)
	*into = slices.Grow((*into)[:0], data.Len())[:data.Len()]
	data.CopyTo(*into)
	return nil
}

func (s *Stubs) encode(op load.Op, batch []load.Timer) (request, error) {
	encoded, err := proto.Marshal(s.builder().build(op, batch))
	size := len(batch)
	return request{bytes: encoded, check: func(reply []byte) error {
		resp, answered := new(pb.BatchResponse), make([]load.Timer, size)
		if err := proto.Unmarshal(reply, resp); err != nil {
			return err
		}
		markWon(answered, resp)
		if slices.ContainsFunc(answered, func(t load.Timer) bool { return !t.Won }) {
			return fmt.Errorf("%v had no effect on some timers; %d failed", op, len(resp.Errors))
		}
		return nil
	}}, err
}

func (s *Stubs) openRaw(ctx context.Context, n int) (func(request) ([]byte, error), error) {
	stream, err := s.Stub(n).Batch(ctx, grpc.ForceCodecV2(RawCodec{}))
	return func(req request) (reply []byte, err error) {
		_ = stream.SendMsg(&req.bytes) // RecvMsg reports why a send failed.
		err = stream.RecvMsg(&reply)
		return reply, err
	}, err
}

func (v *Valkey) encode(op load.Op, batch []load.Timer) (request, error) {
	var req request
	var want []byte
	new(valkeyBuilder).build(op, batch, func(head, members []string, changes int) {
		req.commands++
		req.bytes = fmt.Appendf(req.bytes, "*%d\r\n", len(head)+len(members))
		for _, word := range slices.Concat(head, members) {
			req.bytes = strconv.AppendInt(append(req.bytes, '$'), int64(len(word)), 10)
			req.bytes = append(append(append(req.bytes, "\r\n"...), word...), "\r\n"...)
		}
		want = fmt.Appendf(want, ":%d\r\n", changes)
	})
	req.check = func(reply []byte) error {
		if !bytes.Equal(reply, want) {
			return fmt.Errorf("%v was answered with %q, not %q", op, reply, want)
		}
		return nil
	}
	return req, nil
}

// openRaw gives each lane a connection of its own.
func (v *Valkey) openRaw(ctx context.Context, _ int) (func(request) ([]byte, error), error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", v.addr)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { conn.Close() })
	replies := bufio.NewReader(conn)
	return func(req request) (reply []byte, err error) {
		_, err = conn.Write(req.bytes)
		for i := 0; i < req.commands && err == nil; i++ {
			var line []byte
			line, err = replies.ReadSlice('\n')
			reply = append(reply, line...)
		}
		return reply, err
	}, nil
}
