package batch

import "google.golang.org/protobuf/encoding/protowire"

// EachFiring calls visit with every encoded firing of an encoded WatchResponse.
func EachFiring(encoded []byte, visit func(firing []byte) error) error {
	const firingsField = 1
	return walk(encoded, func(number protowire.Number, value []byte) error {
		if number != firingsField {
			return nil
		}
		return visit(value)
	})
}
