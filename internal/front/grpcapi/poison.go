//go:build invariants

package grpcapi

// poison overwrites a request that has been released, so that whatever still points into it goes wrong at once.
func poison(message []byte) {
	for i := range message {
		message[i] = 0xDB
	}
}
