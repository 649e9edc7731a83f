package record

import "encoding/binary"

// appendField adds a length and that many bytes.
func appendField[T string | []byte](b []byte, field T) []byte {
	return append(binary.AppendUvarint(b, uint64(len(field))), field...)
}

// A reader takes values off the front of some bytes. Past their end it yields zeros, and sets short.
type reader struct {
	rest  []byte
	short bool
}

// fixed reads up to 8 bytes.
func (r *reader) fixed(n int) []byte {
	if len(r.rest) < n {
		r.rest, r.short = make([]byte, 8)[:n], true
	}
	b := r.rest[:n]
	r.rest = r.rest[n:]
	return b
}

func (r *reader) byte() byte { return r.fixed(1)[0] }

func (r *reader) uint64() uint64 { return binary.LittleEndian.Uint64(r.fixed(8)) }

func (r *reader) uvarint() uint64 {
	value, n := binary.Uvarint(r.rest)
	if n <= 0 {
		r.rest, r.short = nil, true
		return 0
	}
	r.rest = r.rest[n:]
	return value
}

func (r *reader) field() []byte {
	n := r.uvarint()
	if n > uint64(len(r.rest)) {
		r.rest, r.short = nil, true
		return nil
	}
	b := r.rest[:n]
	r.rest = r.rest[n:]
	return b
}
