package wire

import (
	"math/bits"
	"sync"

	"google.golang.org/grpc/mem"
)

// Buffers holds messages. gRPC's own pool gives a batch of 33 KiB a buffer of 1 MiB, and clears it each time.
// This one has every power of two, and clears nothing, as each message overwrites its buffer.
var Buffers mem.BufferPool = new(bufferPool)

// A bufferPool has a sync.Pool for each logarithm of a capacity.
type bufferPool [bits.UintSize]sync.Pool

func (p *bufferPool) Get(length int) *[]byte {
	class := bits.Len(uint(max(length, 1) - 1))
	b, ok := p[class].Get().(*[]byte)
	if !ok {
		b = new(make([]byte, 1<<class))
	}
	*b = (*b)[:length]
	return b
}

func (p *bufferPool) Put(b *[]byte) { p[bits.Len(uint(cap(*b)))-1].Put(b) }
