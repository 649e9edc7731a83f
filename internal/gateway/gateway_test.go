package gateway

import (
	"errors"
	"log/slog"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/admission"
	"github.com/timerd/timerd/internal/batch"
	"github.com/timerd/timerd/internal/cluster/route"
	"github.com/timerd/timerd/internal/core/queue"
	"github.com/timerd/timerd/internal/refusal"
	"github.com/timerd/timerd/shard"
)

// A rig is a Gateway with no protocol in front of it, on fake time.
type rig struct {
	*Gateway
	t *testing.T
}

func withRig(t *testing.T, test func(rig)) {
	synctest.Test(t, func(t *testing.T) {
		set := shard.New(shard.WithClock(shard.PortableClock()))
		defer set.Close()
		local := &route.Local{Node: queue.New(queue.Config{Set: set}), Set: set}
		defer local.Node.Close()
		if err := local.Node.Load(t.Context(), 0, nil); err != nil {
			t.Fatal(err)
		}
		clients := admission.New(admission.Limits{Streams: 100}, local.Node, false, slog.New(slog.DiscardHandler))
		test(rig{New(Config{Admission: clients, Local: local, Timers: local, MaxBatch: 100}), t})
		if held := clients.Usage(); held != (admission.Usage{}) {
			t.Errorf("%+v is still held", held)
		}
	})
}

func (r rig) open(kind Kind) *Call {
	call := r.Internal()
	if refused := call.Open(kind); refused != nil {
		r.t.Fatal(refused)
	}
	return call
}

func (r rig) schedule(id string, delay time.Duration) {
	call := r.open(Single)
	defer call.Close()
	if _, refused := Do(r.t.Context(), call, batch.Schedules, &pb.ScheduleRequest{Queue: "q", Id: id, DelayMs: new(delay.Milliseconds())}); refused != nil {
		r.t.Fatal(refused)
	}
}

// receive returns the attempt of each firing that comes within wait, and then fails to deliver them if told to.
func (r rig) receive(wait time.Duration, failure error) (attempts []uint32) {
	call := r.open(Watch)
	defer call.Close()
	if err := call.Receive(r.t.Context(), &pb.WatchRequest{Queue: "q", MaxInFlight: 10}, wait, func(firings []*pb.Firing) error {
		for _, f := range firings {
			attempts = append(attempts, f.Attempt)
		}
		return failure
	}); !errors.Is(err, failure) {
		r.t.Fatalf("Receive gave %v, want %v", err, failure)
	}
	return attempts
}

func TestWhatIsReceivedStaysTheCallersForAnAckTimeout(t *testing.T) {
	withRig(t, func(r rig) {
		r.schedule("a", time.Minute)
		start := time.Now()
		if got := r.receive(time.Hour, nil); len(got) != 1 || time.Since(start).Round(time.Second) != time.Minute {
			r.t.Fatalf("got %v after %v", got, time.Since(start))
		}
		if got := r.receive(29*time.Second, nil); len(got) != 0 {
			r.t.Fatal("another caller got it meanwhile")
		}
		if got := r.receive(time.Hour, nil); !slices.Equal(got, []uint32{2}) {
			r.t.Fatalf("it came back as the attempts %v", got)
		}
	})
}

func TestWhatCannotBeDeliveredIsHandedBackAtOnce(t *testing.T) {
	withRig(t, func(r rig) {
		r.schedule("a", 0)
		r.receive(time.Second, errors.New("the client has gone"))
		if got := r.receive(0, nil); !slices.Equal(got, []uint32{1}) {
			r.t.Errorf("the attempts are %v", got)
		}
	})
}

func TestAWatchIsSilentForAtMost15SecondsAndEndsWithADrain(t *testing.T) {
	withRig(t, func(r rig) {
		r.schedule("a", 20*time.Second)
		time.AfterFunc(40*time.Second, r.Drain)
		call, start := r.open(Watch), time.Now()
		defer call.Close()
		var seconds []float64
		err := call.Watch(r.t.Context(), &pb.WatchRequest{Queue: "q"}, func([]*pb.Firing) error {
			seconds = append(seconds, time.Since(start).Round(time.Second).Seconds())
			return nil
		})
		if !slices.Equal(seconds, []float64{0, 15, 20, 35}) || !errors.Is(err, refusal.NotServing) {
			r.t.Errorf("responses came at %v s, and then %v", seconds, err)
		}
	})
}
