package frozen

// A Lookup is a hash that is about to be found in an Index that is not empty, or inserted in it.
type Lookup struct {
	Index *Index
	Hash  uint32

	leaf  *leaf
	match int // where in the leaf the first entry with its tag is
}

// Prefetch loads what the lookups will read, a level at a time, so that their cache misses overlap.
// The caller keeps the result, lest the loads be optimised away.
func Prefetch(lookups []Lookup, inserting bool) (sum byte) {
	for i := range lookups {
		l := &lookups[i]
		l.leaf = l.Index.leafOf(l.Hash)
	}
	for i := range lookups {
		sum += lookups[i].leaf.width
	}
	if inserting {
		for i := range lookups {
			l := lookups[i].leaf
			sum += l.data[int(l.len)*int(l.width)] + l.data[int(l.cap)*int(l.width)+int(l.len)-int(min(l.len, 1))]
		}
		return sum
	}
	for i := range lookups {
		if tags := lookups[i].leaf.tags(); len(tags) > 0 {
			sum += tags[0] + tags[len(tags)/2] + tags[len(tags)-1]
		}
	}
	for i := range lookups {
		l := &lookups[i]
		l.match = l.leaf.nextWithTag(byte(l.Hash), 0)
	}
	for i := range lookups {
		if l := &lookups[i]; l.match >= 0 {
			sum += l.leaf.data[l.match*int(l.leaf.width)]
		}
	}
	return sum
}
