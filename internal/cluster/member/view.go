package member

import "slices"

// A View is who owns what, as far as one node knows. It can be out of date, and must not be changed.
type View struct {
	Partitions []Owner         // by number
	Nodes      []string        // the addresses of all nodes with a own, sorted
	Changed    <-chan struct{} // closed once there is a different View
}

// An Owner is where a partition is served.
type Owner struct {
	// Address is empty if there is no owner, or while this node is loading the
	// partition. Another node's address appears as soon as it begins to load.
	Address string
	Self    bool // this node serves it
}

// Owners returns the present View. It takes no lock.
func (m *Member) Owners() View { return *m.view.Load() }

// publish rebuilds the View. The caller holds mu.
func (m *Member) publish() {
	view := &View{Partitions: make([]Owner, len(m.tenures))}
	addresses := map[int64]string{}
	for _, n := range m.survey.Nodes {
		view.Nodes = append(view.Nodes, n.Address)
		// A call sent to our own address would come back here, whichever node claims it.
		if n.Address != m.config.Advertise {
			addresses[n.ID] = n.Address
		}
	}
	slices.Sort(view.Nodes)
	view.Nodes = slices.Compact(view.Nodes)
	for _, p := range m.survey.Partitions {
		view.Partitions[p.Number].Address = addresses[p.Owner]
	}
	for i, t := range m.tenures {
		if t != nil && t.serving {
			view.Partitions[i] = Owner{Address: m.config.Advertise, Self: true}
		}
	}

	old := m.view.Load()
	if old != nil && slices.Equal(old.Partitions, view.Partitions) && slices.Equal(old.Nodes, view.Nodes) {
		return
	}
	outdated := m.changed
	m.changed = make(chan struct{})
	view.Changed = m.changed
	m.view.Store(view)
	if outdated != nil {
		close(outdated)
	}
}
