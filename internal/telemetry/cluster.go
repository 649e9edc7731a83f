package telemetry

import "github.com/timerd/timerd/internal/cluster/member"

var (
	clusterNodes      = describe("timerd_cluster_nodes", "Nodes with a lease, as far as this one knows.")
	clusterPartitions = describe("timerd_cluster_partitions", "Partitions of the whole cluster.")
	partitionsOwned   = describe("timerd_partitions_owned", "Partitions that this node serves.")
	partitionsUnowned = describe("timerd_partitions_unowned", "Partitions that, as far as this node knows, have no owner.")
	handovers         = describe("timerd_partition_handovers_total", "Partitions that this node acquired, released as planned, or lost with a lease or a commit.", "event")
	databaseReachable = describe("timerd_database_reachable", "1 if the last survey of PostgreSQL and the last renewal of the lease succeeded.")
	databaseStandby   = describe("timerd_database_synchronous", "1 if commits wait for a synchronous standby.")
	clockOffset       = describe("timerd_clock_offset_seconds", "This node's clock minus PostgreSQL's.")
)

// AddCluster adds a node's part in its cluster.
func (m *Metrics) AddCluster(member *member.Member) {
	m.add(func(out output) {
		s := member.Status()
		out.gauge(clusterNodes, float64(s.Nodes))
		out.gauge(clusterPartitions, float64(member.Partitions()))
		out.gauge(partitionsOwned, float64(s.Owned))
		out.gauge(partitionsUnowned, float64(s.Unowned))
		out.counter(handovers, s.Acquired, "acquired")
		out.counter(handovers, s.Released, "released")
		out.counter(handovers, s.Lost, "lost")
		out.flag(databaseReachable, s.Reachable)
		out.flag(databaseStandby, s.Synchronous)
		out.gauge(clockOffset, s.ClockOffset.Seconds())
	})
}
