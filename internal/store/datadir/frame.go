package datadir

import (
	"bufio"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"slices"
)

// A frame is a header and then a record. The header is four little-endian words:
//
//	the low half of the record's number | its length | its CRC-32C | the CRC-32C of those three
//
// So a length is trusted only once it has been checked, and zeros are never a frame.
const headerSize = 16

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func checksum(b []byte) uint32 { return crc32.Checksum(b, castagnoli) }

func appendHeader(b []byte, seq uint64, record []byte) []byte {
	b = binary.LittleEndian.AppendUint32(b, uint32(seq))
	b = binary.LittleEndian.AppendUint32(b, uint32(len(record)))
	b = binary.LittleEndian.AppendUint32(b, checksum(record))
	return binary.LittleEndian.AppendUint32(b, checksum(b[len(b)-12:]))
}

// errNoFrame is the end of a segment's records: zeros, a torn write or the end of the file.
var errNoFrame = errors.New("no whole frame follows")

// A frameReader reads the frames of one segment.
type frameReader struct {
	in   *bufio.Reader
	size int64  // of the file
	seq  uint64 // of the next record
	// The last whole frame lies between these offsets.
	start, end int64
}

// next appends the next record to b. After an error the reader is spent.
func (r *frameReader) next(b []byte) ([]byte, error) {
	length, sum, err := r.header(r.seq, r.end)
	if err != nil {
		return b, err
	}
	grown := slices.Grow(b, length)[:len(b)+length]
	if _, err := io.ReadFull(r.in, grown[len(b):]); err != nil {
		return b, err
	}
	end := r.end + headerSize + int64(length)
	if checksum(grown[len(b):]) != sum {
		// A record is written only once the one before it is durable, so only the last can be torn.
		if _, _, err := r.header(r.seq+1, end); err != nil {
			return b, err
		}
		return b, damaged("record %d fails its checksum", r.seq)
	}
	r.seq, r.start, r.end = r.seq+1, r.end, end
	return grown, nil
}

// header reads the header of record seq, at the offset that the reader has reached.
func (r *frameReader) header(seq uint64, offset int64) (length int, sum uint32, err error) {
	left := r.size - offset - headerSize
	if left < 0 {
		return 0, 0, errNoFrame
	}
	h, err := r.in.Peek(headerSize)
	if err != nil {
		return 0, 0, err
	}
	word := func(i int) uint32 { return binary.LittleEndian.Uint32(h[4*i:]) }
	if word(3) != checksum(h[:12]) || word(0) != uint32(seq) || int64(word(1)) > left {
		return 0, 0, errNoFrame
	}
	length, sum = int(word(1)), word(2)
	_, err = r.in.Discard(headerSize)
	return length, sum, err
}
