package queue

// warm loads what finding each key will read, a level at a time, so that the
// cache misses overlap. At a million timers they are most of the cost of a call.
func (tx *txn) warm(keys []key) {
	if len(keys) < 2 {
		return
	}
	warmth := tx.warmth
	for i := range keys {
		if k := &keys[i]; k.table != nil {
			warmth += byte(k.index.Home(k.hash))
		}
	}
	var found [stride]*timer
	for i := range keys {
		if k := &keys[i]; k.table != nil {
			for ref := range k.index.Find(k.hash) {
				found[i] = k.timer(ref)
				break
			}
		}
	}
	for _, t := range found[:len(keys)] {
		if t != nil {
			warmth += touch(t)
		}
	}
	for i, t := range found[:len(keys)] {
		if t != nil {
			warmth += keys[i].touchData(t)
		}
	}
	tx.warmth = warmth
}

// touch reads both ends of a timer, which may lie in two cache lines.
func touch(t *timer) byte {
	if t.Armed() {
		return 0xff - byte(t.Value.marks)
	}
	return byte(t.Value.marks)
}

// touchData reads the start of a timer's id and payload, and of its details.
func (tb *table) touchData(t *timer) byte {
	cell := tb.bytes.Get(t.Value.data)
	warmth := cell[0] + cell[min(len(cell)-1, 63)]
	if t.Value.details != 0 {
		warmth += tb.bytes.Get(t.Value.details)[0]
	}
	return warmth
}
