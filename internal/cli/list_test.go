package cli

import (
	"testing"

	pb "github.com/timerd/timerd/api/timerd/v1"
)

func TestAListingTooLongToSortStreams(t *testing.T) {
	const total = maxSortedHere + 1000
	read, shown := 0, 0
	timers := func(yield func(*pb.Timer, error) bool) {
		for timer := new(pb.Timer); read < total && yield(timer, nil); {
			read++
		}
	}
	for _, err := range first(timers, noLimit, true, func(*pb.Timer) (struct{}, error) { return struct{}{}, nil }) {
		if shown++; err != nil || read-shown > maxSortedHere {
			t.Fatalf("%d timers were read before number %d was shown: %v", read, shown, err)
		}
	}
	if shown != total {
		t.Errorf("%d of %d were shown", shown, total)
	}
}
