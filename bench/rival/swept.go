package rival

// A sweptHeap is timerd's design with counters: a 4-ary heap of deadlines and
// ids, whose zombies go from the tail, from the head, and in a sweep once they
// pass a quarter of it.
type sweptHeap struct {
	Tally
	armed   []bool
	heap    []entry
	zombies int
}

type entry struct {
	when int64
	id   int
}

const arity = 4

func newSweptHeap(timers int) Structure { return &sweptHeap{armed: make([]bool, timers)} }

func (h *sweptHeap) Start(id int, when int64) {
	h.armed[id] = true
	h.heap = append(h.heap, entry{})
	h.settle(len(h.heap)-1, entry{when, id})
}

func (h *sweptHeap) Stop(id int) bool {
	if !h.armed[id] {
		return false
	}
	h.armed[id] = false
	h.zombies++
	return true
}

func (h *sweptHeap) Advance(now int64, fire func(int)) {
	if h.zombies > len(h.heap)/4 {
		for i := len(h.heap) - 1; i >= 0; {
			// A gap may be filled by its parent, which has not been seen yet.
			if i == len(h.heap) || !h.reclaim(i) {
				i--
			}
		}
	}
	for len(h.heap) > 0 {
		if h.reclaim(len(h.heap)-1) || h.reclaim(0) {
			continue
		}
		head := h.heap[0]
		if head.when > now {
			return
		}
		h.armed[head.id] = false
		h.remove(0)
		fire(head.id)
	}
}

// reclaim removes the entry at i if it is a zombie.
func (h *sweptHeap) reclaim(i int) bool {
	if h.armed[h.heap[i].id] {
		return false
	}
	h.zombies--
	h.remove(i)
	return true
}

func (h *sweptHeap) remove(i int) {
	last := h.heap[len(h.heap)-1]
	if h.heap = h.heap[:len(h.heap)-1]; i < len(h.heap) {
		h.settle(i, last)
	}
}

// settle puts e in the hole at i, or as far above or below it as it belongs.
func (h *sweptHeap) settle(i int, e entry) {
	from := i
	for ; i > 0 && h.less(e, h.heap[(i-1)/arity]); i = (i - 1) / arity {
		h.put(i, h.heap[(i-1)/arity])
	}
	for i >= from && arity*i+1 < len(h.heap) {
		least := arity*i + 1
		for child := least + 1; child <= arity*i+arity && child < len(h.heap); child++ {
			if h.less(h.heap[child], h.heap[least]) {
				least = child
			}
		}
		if !h.less(h.heap[least], e) {
			break
		}
		h.put(i, h.heap[least])
		i = least
	}
	h.put(i, e)
}

func (h *sweptHeap) less(a, b entry) bool {
	h.Comparisons++
	return a.when < b.when
}

func (h *sweptHeap) put(i int, e entry) {
	h.heap[i] = e
	h.Writes++
}
