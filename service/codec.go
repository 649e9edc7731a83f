package service

import (
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"

	pb "github.com/timerd/timerd/api/timerd/v1"
)

// codec is protobuf by way of vtprotobuf's generated code, which takes a third less time.
type codec struct{}

type decodable interface{ UnmarshalVT([]byte) error }

type encodable interface {
	SizeVT() int
	MarshalToSizedBufferVT([]byte) (int, error)
}

var stockCodec = encoding.GetCodecV2(proto.Name)

// buffers has every power of two up to a whole message. gRPC's own pool gives
// a batch of 33 KiB a buffer of 1 MiB, and clears it each time.
var buffers = func() mem.BufferPool {
	var sizes []int
	for size := 256; size <= pb.MaxMessage; size *= 2 {
		sizes = append(sizes, size)
	}
	return mem.NewTieredBufferPool(sizes...)
}()

func (codec) Name() string { return proto.Name }

func (codec) Marshal(v any) (mem.BufferSlice, error) {
	if p, ok := v.(*parcel); ok {
		return mem.BufferSlice{mem.NewBuffer(p.buffer, p)}, nil
	}
	m, ok := v.(encodable)
	if !ok {
		return stockCodec.Marshal(v)
	}
	size := m.SizeVT()
	if mem.IsBelowBufferPoolingThreshold(size) {
		b := make([]byte, size)
		_, err := m.MarshalToSizedBufferVT(b)
		return mem.BufferSlice{mem.SliceBuffer(b)}, err
	}
	b := buffers.Get(size)
	_, err := m.MarshalToSizedBufferVT(*b)
	return mem.BufferSlice{mem.NewBuffer(b, buffers)}, err
}

func (codec) Unmarshal(data mem.BufferSlice, v any) error {
	if r, ok := v.(*request); ok {
		return r.decode(data)
	}
	m, ok := v.(decodable)
	if !ok {
		return stockCodec.Unmarshal(data, v)
	}
	b := data.MaterializeToBuffer(buffers)
	defer b.Free()
	if tooMany, err := tooManyReceipts(b.ReadOnlyData(), v); tooMany || err != nil {
		return err
	}
	return m.UnmarshalVT(b.ReadOnlyData())
}
