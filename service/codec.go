package service

import (
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
)

// codec is protobuf by way of vtprotobuf's generated code, which takes a third less time.
type codec struct{}

type decodable interface{ UnmarshalVT([]byte) error }

var stockCodec = encoding.GetCodecV2(proto.Name)

func (codec) Name() string { return proto.Name }

func (codec) Marshal(v any) (mem.BufferSlice, error) {
	m, ok := v.(interface {
		SizeVT() int
		MarshalToSizedBufferVT([]byte) (int, error)
	})
	if !ok {
		return stockCodec.Marshal(v)
	}
	size := m.SizeVT()
	if mem.IsBelowBufferPoolingThreshold(size) {
		b := make([]byte, size)
		_, err := m.MarshalToSizedBufferVT(b)
		return mem.BufferSlice{mem.SliceBuffer(b)}, err
	}
	pool := mem.DefaultBufferPool()
	b := pool.Get(size)
	_, err := m.MarshalToSizedBufferVT(*b)
	return mem.BufferSlice{mem.NewBuffer(b, pool)}, err
}

func (codec) Unmarshal(data mem.BufferSlice, v any) error {
	if r, ok := v.(*request); ok {
		return r.decode(data)
	}
	m, ok := v.(decodable)
	if !ok {
		return stockCodec.Unmarshal(data, v)
	}
	b := data.MaterializeToBuffer(mem.DefaultBufferPool())
	defer b.Free()
	if tooManyReceipts(b.ReadOnlyData(), v) {
		return nil
	}
	return m.UnmarshalVT(b.ReadOnlyData())
}
