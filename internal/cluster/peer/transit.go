package peer

import (
	"math"
	"slices"
	"time"
)

// relayTime is ample for a node to pass firings on to its client.
const relayTime = 100 * time.Millisecond

// inTransit is the sends of a feed that the other node may not have relayed yet. If
// that node dies they are sent again, as otherwise they would wait for an ack timeout.
type inTransit []send

type send struct {
	at    time.Time
	first uint64 // delivery
}

func (t *inTransit) add(first uint64) {
	t.forgetOld()
	*t = append(*t, send{time.Now(), first})
}

func (t *inTransit) forgetOld() {
	now := time.Now()
	if recent := slices.IndexFunc(*t, func(s send) bool { return now.Sub(s.at) < relayTime }); recent >= 0 {
		*t = (*t)[recent:]
	} else {
		*t = (*t)[:0]
	}
}

// relayed returns the delivery up to which all are taken to have reached the client.
func (t *inTransit) relayed() uint64 {
	if t.forgetOld(); len(*t) == 0 {
		return math.MaxUint64
	}
	return (*t)[0].first - 1
}
