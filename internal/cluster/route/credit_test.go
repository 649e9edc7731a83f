package route

import (
	"context"
	"testing"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/core/queue"
)

// plenty is a Supply that has as many firings as it is asked for.
type plenty struct{}

func (plenty) Pass()                       {}
func (plenty) Close(queue.Parting, uint64) {}

func (plenty) Take(_ context.Context, limit int, _ bool, use func([]*pb.Firing) error) error {
	var firings []*pb.Firing
	for range limit {
		firings = append(firings, new(pb.Firing))
	}
	return use(firings)
}

// spend takes what f has been lent, and returns how many firings that was.
func spend(t *testing.T, f *feed) (sent int) {
	if f.supply = (plenty{}); received(f.lent) {
		_ = f.Take(t.Context(), pb.MaxInFlight, func(firings []*pb.Firing) error {
			sent = len(firings)
			return nil
		})
	}
	return sent
}

func TestASuspectGoesFirstAndAloneAcrossNodes(t *testing.T) {
	c := &credit{limit: 10}
	a, b := c.newFeed(), c.newFeed()
	want := func(step string, fromA, fromB int) {
		t.Helper()
		if gotA, gotB := spend(t, a), spend(t, b); gotA != fromA || gotB != fromB {
			t.Fatalf("%s, the nodes sent %d and %d", step, gotA, gotB)
		}
	}
	a.hear(&News{Offer: true})
	b.hear(&News{Suspect: true})
	want("before attaching", 0, 0)
	c.update(func() { c.lending = true })
	want("on attaching", 0, 1)
	want("while the suspect is held", 0, 0)
	b.hear(&News{Ended: 1})
	want("once it has ended", 10, 0)
	b.hear(&News{Ended: 1, Suspect: true})
	a.hear(&News{Ended: 9})
	want("while another firing is held", 0, 0)
	a.hear(&News{Ended: 10, Offer: true})
	want("once nothing is held", 0, 1)
	b.close()
	want("once the suspect's node has gone", 10, 0)
	a.hear(&News{Ended: 20, Offer: true, Draining: true})
	want("when the client is draining", 0, 0)
}
