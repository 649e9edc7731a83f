package rival

import "math/bits"

// A node is a timer that holds its own place in a tree.
type node struct {
	parent   *node
	children [2]*node
	when     int64
	id       int32
	sequence int32
	armed    bool
}

// A tree is a binary heap of links with no array, as in libuv. Nodes never
// move in memory, so sifting swaps their links.
type tree struct {
	Tally
	nodes   []node
	root    *node
	count   uint
	started int32
}

func newTree(timers int) Structure {
	nodes := make([]node, timers)
	for id := range nodes {
		nodes[id].id = int32(id)
	}
	return &tree{nodes: nodes}
}

// slot returns the link to the nth node in level order, from one, and its
// parent. Below its top bit, n spells the turns to take from the root.
func (t *tree) slot(n uint) (link **node, parent *node) {
	link = &t.root
	for bit := bits.Len(n) - 2; bit >= 0; bit-- {
		parent = *link
		link = &parent.children[n>>bit&1]
	}
	return link, parent
}

func (t *tree) Start(id int, when int64) {
	n := &t.nodes[id]
	n.when, n.sequence, n.armed = when, t.started, true
	t.started++
	t.count++
	link, parent := t.slot(t.count)
	*link, n.parent = n, parent
	t.Writes += 2
	t.up(n)
}

func (t *tree) Stop(id int) bool {
	n := &t.nodes[id]
	if !n.armed {
		return false
	}
	n.armed = false
	link, _ := t.slot(t.count)
	filler := *link
	*link = nil
	t.Writes++
	t.count--
	if filler != n {
		*t.linkTo(n), filler.parent = filler, n.parent
		t.Writes += 2
		t.adopt(filler, n.children)
		t.down(filler)
		t.up(filler)
	}
	return true
}

func (t *tree) Advance(now int64, fire func(int)) {
	for t.root != nil && t.root.when <= now {
		id := int(t.root.id)
		t.Stop(id)
		fire(id)
	}
}

func (t *tree) up(n *node) {
	for n.parent != nil && t.less(n, n.parent) {
		t.promote(n)
	}
}

func (t *tree) down(n *node) {
	for {
		least := n
		for _, child := range n.children {
			if child != nil && t.less(child, least) {
				least = child
			}
		}
		if least == n {
			return
		}
		t.promote(least)
	}
}

// promote makes n and its parent change places.
func (t *tree) promote(n *node) {
	parent, below := n.parent, n.children
	family := parent.children
	family[parent.side(n)] = parent
	*t.linkTo(parent), n.parent = n, parent.parent
	t.Writes += 2
	t.adopt(n, family)
	t.adopt(parent, below)
}

func (t *tree) adopt(n *node, children [2]*node) {
	n.children = children
	t.Writes += 2
	for _, child := range children {
		if child != nil {
			child.parent = n
			t.Writes++
		}
	}
}

func (t *tree) linkTo(n *node) **node {
	if n.parent == nil {
		return &t.root
	}
	return &n.parent.children[n.parent.side(n)]
}

func (n *node) side(child *node) int {
	if n.children[0] == child {
		return 0
	}
	return 1
}

func (t *tree) less(a, b *node) bool {
	t.Comparisons++
	return a.when < b.when || a.when == b.when && a.sequence < b.sequence
}
