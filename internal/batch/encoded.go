package batch

import (
	"errors"

	"google.golang.org/protobuf/encoding/protowire"

	pb "github.com/timerd/timerd/api/timerd/v1"
)

const (
	receiptsField = 2  // of every item that carries many
	errorsField   = 15 // of a BatchResponse
)

var (
	errMalformed = errors.New("a field is malformed or cut short")
	errMismatch  = errors.New("the answers do not match the request's items")
)

// walk calls visit with each length-delimited field of an encoded message. It is stricter
// than the generated decoder, which skips some malformed fields and reads on.
func walk(message []byte, visit func(number protowire.Number, value []byte) error) error {
	for len(message) > 0 {
		number, kind, n := protowire.ConsumeTag(message)
		if n < 0 || !number.IsValid() {
			return errMalformed
		}
		message = message[n:]
		if kind == protowire.BytesType {
			var value []byte
			if value, n = protowire.ConsumeBytes(message); n >= 0 {
				if err := visit(number, value); err != nil {
					return err
				}
			}
		} else {
			n = protowire.ConsumeFieldValue(number, kind, message)
		}
		if n < 0 {
			return errMalformed
		}
		message = message[n:]
	}
	return nil
}

// Count is Size for an encoded request. Two bytes can decode to 150, so a server counts before it decodes.
func Count(encoded []byte) (size int, err error) {
	err = walk(encoded, func(number protowire.Number, item []byte) error {
		if int(number) > len(Lists) {
			return nil
		}
		if size++; !Lists[number-1].hasReceipts() {
			return nil
		}
		n, err := CountReceipts(item)
		size += max(n-1, 0)
		return err
	})
	return size, err
}

// CountReceipts counts the receipts of one encoded item, such as an AckRequest.
func CountReceipts(item []byte) (n int, err error) {
	err = walk(item, func(number protowire.Number, _ []byte) error {
		if number == receiptsField {
			n++
		}
		return nil
	})
	return n, err
}

// Lengths is how many items a request has in each of Lists.
type Lengths [listCount]int

// LengthsOf measures req.
func LengthsOf(req *request) (lengths Lengths) {
	for i, l := range Lists {
		lengths[i] = l.Len(req)
	}
	return lengths
}

// ReadResponse goes through an encoded BatchResponse without making an object for each answer.
// It calls answer for every item that was sent, and failed for those that have an error too.
// Both get only indexes that are within sent. Fields that it does not know are skipped.
func ReadResponse(encoded []byte, sent Lengths, answer func(list List, index int, encoded []byte) error, failed func(List, *pb.Error)) error {
	var seen Lengths
	err := walk(encoded, func(number protowire.Number, value []byte) error {
		switch i := int(number) - 1; {
		case i < len(Lists):
			if seen[i]++; seen[i] > sent[i] {
				return errMismatch
			}
			return answer(Lists[i], seen[i]-1, value)
		case number == errorsField:
			e := new(pb.Error)
			if err := e.UnmarshalVT(value); err != nil {
				return err
			}
			list := Named(e.List)
			if list == nil || int64(e.Index) >= int64(sent[list.Number()-1]) {
				return errMismatch
			}
			failed(list, e)
		}
		return nil
	})
	if err == nil && seen != sent {
		return errMismatch
	}
	return err
}
