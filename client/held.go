package client

import (
	"iter"
	"math/bits"
)

// A heldSet is the firings that a consumer holds, by id and generation.
//
// Every firing has to be looked up: in a cluster, another node's failover sends one again on the same
// stream and with the same attempt. A map cost a fifth of BenchmarkConsume. This hashes only the
// generation, which few firings share, and chains the deliveries themselves.
type heldSet struct {
	buckets []*delivery // a power of two of them, or none
	len     int
}

// link returns the pointer to key's delivery, which is the nil at the end of a chain if there is none.
func (s *heldSet) link(key firingKey) **delivery {
	const goldenRatio = 0x9E3779B97F4A7C15
	bucket, _ := bits.Mul64(key.generation*goldenRatio, uint64(len(s.buckets)))
	link := &s.buckets[bucket]
	for *link != nil && ((*link).generation != key.generation || (*link).id != key.id) {
		link = &(*link).nextHeld
	}
	return link
}

func (s *heldSet) find(key firingKey) *delivery {
	if s.len == 0 {
		return nil
	}
	return *s.link(key)
}

// add holds d, unless an earlier delivery of its firing is held. Then it returns that one.
func (s *heldSet) add(d *delivery) (earlier *delivery) {
	if 2*s.len >= len(s.buckets) {
		s.grow()
	}
	link := s.link(d.firingKey)
	if earlier = *link; earlier == nil {
		*link, d.nextHeld = d, nil
		s.len++
	}
	return earlier
}

func (s *heldSet) remove(key firingKey) {
	if s.len == 0 {
		return
	}
	if link := s.link(key); *link != nil {
		d := *link
		*link, d.nextHeld = d.nextHeld, nil
		s.len--
	}
}

func (s *heldSet) grow() {
	old := *s
	*s = heldSet{buckets: make([]*delivery, max(2*len(old.buckets), 16))}
	for d := range old.all() {
		s.add(d)
	}
}

func (s *heldSet) all() iter.Seq[*delivery] {
	return func(yield func(*delivery) bool) {
		for _, d := range s.buckets {
			for d != nil {
				next := d.nextHeld // grow relinks d
				if !yield(d) {
					return
				}
				d = next
			}
		}
	}
}
