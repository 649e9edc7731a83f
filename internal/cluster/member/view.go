package member

import (
	"slices"

	"github.com/timerd/timerd/internal/store/lease"
)

// A View is who owns what, as far as one node knows. It can be out of date, and must not be changed.
type View struct {
	Partitions []Owner         // by number
	Nodes      []string        // the addresses of the nodes with a lease, sorted; our own only once we know which others are alive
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

// hear takes in a survey. The leases in the first one may have come from a dump, and their
// nodes may still serve the original, so no call is sent to one until it renews. The caller holds mu.
func (m *Member) hear(survey lease.Survey) {
	if m.survey.Partitions == nil {
		m.unheard = slices.Clone(survey.Nodes)
	}
	m.unheard = slices.DeleteFunc(m.unheard, func(n lease.Node) bool { return !slices.Contains(survey.Nodes, n) })
	m.survey = survey
}

// publish rebuilds the View. The caller holds mu.
func (m *Member) publish() {
	view := &View{Partitions: make([]Owner, len(m.tenures))}
	addresses := map[int64]string{}
	for _, n := range m.survey.Nodes {
		if slices.Contains(m.unheard, n) || n.Address == m.config.Advertise && len(m.unheard) > 0 {
			continue
		}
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
