package client

import (
	"fmt"
	"slices"
	"sync"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
)

// A frame is a message in wire form. Batches are built and read item by item, which
// spares an object per item and leaves the encoding to each calling goroutine.
type frame []byte

// codec passes frames through, and gives other messages to their generated methods.
type codec struct{}

func (codec) Name() string { return "proto" }

func (codec) Marshal(v any) (mem.BufferSlice, error) {
	switch m := v.(type) {
	case *frame: // from newFrame; gRPC returns it to the pool once written
		return mem.BufferSlice{mem.NewBuffer((*[]byte)(m), &frames)}, nil
	case interface{ MarshalVT() ([]byte, error) }:
		b, err := m.MarshalVT()
		return mem.BufferSlice{mem.SliceBuffer(b)}, err
	}
	return nil, fmt.Errorf("cannot encode a %T", v)
}

func (codec) Unmarshal(data mem.BufferSlice, v any) error {
	switch m := v.(type) {
	case *frame:
		n := data.Len()
		*m = slices.Grow((*m)[:0], n)[:n]
		data.CopyTo(*m)
		return nil
	case interface{ UnmarshalVT([]byte) error }:
		return m.UnmarshalVT(data.Materialize())
	}
	return fmt.Errorf("cannot decode a %T", v)
}

// framePool is a mem.BufferPool that, unlike gRPC's, does not clear what it hands out.
type framePool struct{ pool sync.Pool }

var frames framePool

func newFrame() *frame { return (*frame)(frames.Get(0)) }

func (p *framePool) Get(n int) *[]byte {
	b, ok := p.pool.Get().(*[]byte)
	if !ok {
		b = new(make([]byte, 0, 4<<10)) // gRPC does not hand back buffers of 1 KiB or less
	}
	*b = slices.Grow((*b)[:0], n)[:n]
	return b
}

func (p *framePool) Put(b *[]byte) { p.pool.Put(b) }

// grow appends a field of size bytes, and returns them to be filled in.
func (f *frame) grow(field protowire.Number, size int) []byte {
	b := protowire.AppendTag(*f, field, protowire.BytesType)
	b = protowire.AppendVarint(b, uint64(size))
	*f = slices.Grow(b, size)[:len(b)+size]
	return (*f)[len(b):]
}
