// Package wire is how timerd's messages and refusals travel over gRPC, to clients and between nodes.
package wire

import (
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"
)

// ConnWindow is a connection's flow-control window. Fixed windows spare each message the pings by which gRPC would size them.
const ConnWindow = 4 << 20

// Encode writes a message into a buffer from pool. It uses the code that vtprotobuf
// generated, which takes a third less time, unless the message is one of gRPC's own.
func Encode(m any, pool mem.BufferPool) (mem.Buffer, error) {
	var b *[]byte
	var err error
	if generated, ok := m.(interface {
		SizeVT() int
		MarshalToSizedBufferVT([]byte) (int, error)
	}); ok {
		b = pool.Get(generated.SizeVT())
		_, err = generated.MarshalToSizedBufferVT(*b)
	} else {
		b = pool.Get(proto.Size(m.(proto.Message)))
		_, err = proto.MarshalOptions{}.MarshalAppend((*b)[:0], m.(proto.Message))
	}
	if err != nil {
		pool.Put(b)
		return nil, err
	}
	return mem.NewBuffer(b, pool), nil
}

// Decode reads a message, which keeps no part of b.
func Decode(b []byte, m any) error {
	if generated, ok := m.(interface{ UnmarshalVT([]byte) error }); ok {
		return generated.UnmarshalVT(b)
	}
	return proto.Unmarshal(b, m.(proto.Message))
}

// Codec is gRPC's way to Encode and Decode. It passes on a mem.Buffer as it is.
type Codec struct{}

// Name implements encoding.CodecV2.
func (Codec) Name() string { return "proto" }

// Marshal implements encoding.CodecV2.
func (Codec) Marshal(m any) (mem.BufferSlice, error) {
	if b, encoded := m.(mem.Buffer); encoded {
		return mem.BufferSlice{b}, nil
	}
	b, err := Encode(m, Buffers)
	return mem.BufferSlice{b}, err
}

// Unmarshal implements encoding.CodecV2.
func (Codec) Unmarshal(data mem.BufferSlice, m any) error {
	b := data.MaterializeToBuffer(Buffers)
	defer b.Free()
	return Decode(b.ReadOnlyData(), m)
}
