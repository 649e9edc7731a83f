package wire

import (
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/timerd/timerd/internal/refusal"
)

func TestALaterVersionsRefusalIsPassedOn(t *testing.T) {
	later := &refusal.Error{Reason: "NOT_YET_INVENTED", Message: "no"}
	err := Status(later)
	if got := Refusal(err, nil); status.Code(err) != codes.Unknown || got == nil || *got != *later {
		t.Errorf("it became %v", err)
	}
}

func TestABufferHasItsLengthAndWastesLessThanHalf(t *testing.T) {
	for _, length := range []int{0, 1, 2, 1023, 1024, 1025, 33 << 10, 1025, 2048, 4 << 20} {
		b := Buffers.Get(length)
		if len(*b) != length || cap(*b) >= 2*max(length, 1) {
			t.Errorf("%d bytes got a buffer of %d in %d", length, len(*b), cap(*b))
		}
		Buffers.Put(b)
	}
}
