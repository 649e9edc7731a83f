package frozen

// A Lookup is a hash that is about to be found in an Index that is not empty, or inserted in it.
type Lookup struct {
	Index *Index
	Hash  uint32

	segment *segment
	bucket  *bucket
	match   int // the first entry with its tag
}

// Prefetch loads what the lookups will read, a level at a time, so that their cache misses overlap.
// The caller keeps the result, lest the loads be optimised away.
func Prefetch(lookups []Lookup, inserting bool) (sum byte) {
	for i := range lookups {
		l := &lookups[i]
		l.segment = l.Index.segmentOf(l.Hash)
		l.bucket = l.segment.bucketOf(l.Hash)
	}
	for i := range lookups {
		sum += byte(lookups[i].bucket.len)
	}
	if inserting {
		for i := range lookups {
			s, b := lookups[i].segment, lookups[i].bucket
			sum += s.rest(b, int(b.len))[0] + s.rest(b, int(b.cap))[max(b.len, 1)-1]
		}
		return sum
	}
	for i := range lookups {
		if tags := lookups[i].segment.tags(lookups[i].bucket); len(tags) > 0 {
			sum += tags[0] + tags[len(tags)/2] + tags[len(tags)-1]
		}
	}
	for i := range lookups {
		l := &lookups[i]
		l.match = l.segment.nextWithTag(l.bucket, byte(l.Hash), 0)
	}
	for i := range lookups {
		if l := &lookups[i]; l.match >= 0 {
			sum += l.segment.rest(l.bucket, l.match)[0]
		}
	}
	return sum
}
