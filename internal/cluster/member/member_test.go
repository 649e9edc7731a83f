package member

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/atomic"

	"github.com/timerd/timerd/internal/pgtest"
	"github.com/timerd/timerd/internal/store/journal"
	"github.com/timerd/timerd/internal/store/journal/journaltest"
	"github.com/timerd/timerd/internal/store/lease"
	"github.com/timerd/timerd/internal/store/postgres"
)

const (
	testPartitions = 6
	partitionBytes = maxInTransit
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "24") // these tests mostly wait
	defer pgtest.CloseShared()
	m.Run()
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A world is a cluster under load. It fails the test if two nodes ever hold
// one partition, or if a replay lacks a record that was acknowledged.
type world struct {
	t   testing.TB
	url string

	mu    sync.Mutex
	logs  [testPartitions][]journal.Log
	acked [testPartitions]atomic.Uint64
}

func newWorld(t *testing.T) *world {
	t.Parallel()
	return &world{t: t, url: pgtest.Shared(t).Database(t)}
}

// A node is a Member and its Host, which appends to every partition that it serves.
type node struct {
	*Member
	world    *world
	url      string
	memory   atomic.Int64
	skew     atomic.Duration
	refuse   atomic.Bool
	used     atomic.Int64
	dropping func() // called in Drop, if set
	writers  [testPartitions]sync.WaitGroup
	stop     func() error
}

func (w *world) start(address string, prepare ...func(*node, *Config)) *node {
	w.t.Helper()
	n := &node{world: w, url: w.url}
	n.memory.Store(1 << 30)
	config := Config{
		Advertise: address,
		Logger:    slog.New(slog.NewTextHandler(w.t.Output(), nil)).With("self", address),
		Now:       func() time.Time { return time.Now().Add(n.skew.Load()) },
	}
	for _, f := range prepare {
		f(n, &config)
	}
	var err error
	n.Member, err = New(w.t.Context(), w.open(n.url), config)
	check(w.t, err)
	ctx, cancel := context.WithCancel(context.Background())
	result := make(chan error)
	go func() { result <- n.Run(ctx, n) }()
	n.stop = sync.OnceValue(func() error { cancel(); return <-result })
	w.t.Cleanup(func() { _ = n.stop() })
	return n
}

func (w *world) open(url string) *postgres.Store {
	store, err := postgres.Open(w.t.Context(), url, postgres.Options{Partitions: testPartitions})
	check(w.t, err)
	return store
}

func through(proxy *pgtest.Proxy) func(*node, *Config) {
	return func(n *node, _ *Config) { n.url = pgtest.Via(n.url, proxy.Addr()) }
}

func withMemory(bytes int64) func(*node, *Config) {
	return func(n *node, _ *Config) { n.memory.Store(bytes) }
}

func (n *node) Load(ctx context.Context, partition int, log journal.Log) error {
	w := n.world
	w.mu.Lock()
	if slices.ContainsFunc(w.logs[partition], func(other journal.Log) bool { return other.Held() == nil }) {
		w.t.Errorf("partition %d was acquired while another node held it", partition)
	}
	w.logs[partition] = append(w.logs[partition], log)
	w.mu.Unlock()
	if n.used.Add(partitionBytes) > n.memory.Load() {
		w.t.Errorf("partition %d was loaded without the memory for it", partition)
	}
	if n.refuse.Load() {
		return errors.New("refused")
	}

	last, acked := uint64(0), w.acked[partition].Load()
	if err := log.Replay(ctx, func(seq uint64, record []byte) error {
		if last = seq; !bytes.Equal(record, journaltest.Record(seq, 20)) {
			w.t.Errorf("record %d of partition %d is wrong", seq, partition)
		}
		return nil
	}); err != nil {
		return err
	}
	if last < acked {
		w.t.Errorf("partition %d was replayed to record %d, but %d was acknowledged", partition, last, acked)
	}
	n.writers[partition].Go(func() {
		for seq := last + 1; ctx.Err() == nil; seq++ {
			if err := log.Append(context.WithoutCancel(ctx), seq, journaltest.Record(seq, 20)); err != nil {
				n.Lost(partition, err)
				return
			}
			w.acked[partition].Store(seq)
			time.Sleep(20 * time.Millisecond)
		}
	})
	return nil
}

func (n *node) Drop(partition int) {
	n.writers[partition].Wait()
	if n.dropping != nil {
		n.dropping()
	}
	n.used.Sub(partitionBytes)
}

func (*node) Paused(int) {}

func (*node) MakeRoom(int64) {}

func (n *node) Weight(partition int) int64 { return n.Bytes(partition) }

func (n *node) Bytes(int) int64 { return partitionBytes }
func (n *node) Room() int64     { return n.memory.Load() - n.used.Load() }

func (w *world) eventually(what string, met func() bool) {
	w.t.Helper()
	for deadline := time.Now().Add(time.Minute); !met(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			w.t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// expect waits until each node serves the given number of partitions, and they all agree on who has which.
func (w *world) expect(shares map[*node]int) {
	w.t.Helper()
	w.eventually(fmt.Sprint("the shares are ", shares), func() bool {
		for n, want := range shares {
			if n.Status().Owned != want {
				return false
			}
			for partition, owner := range n.Owners().Partitions {
				for other, share := range shares {
					if owner.Self && share > 0 && other.Owners().Partitions[partition].Address != n.config.Advertise {
						return false
					}
				}
			}
		}
		return true
	})
}

func (w *world) expectProgress() {
	w.t.Helper()
	for partition := range w.acked {
		before := w.acked[partition].Load()
		w.eventually("an append succeeds", func() bool { return w.acked[partition].Load() > before })
	}
}

func TestPartitionsFollowNodesThatJoinAndLeave(t *testing.T) {
	w := newWorld(t)
	a := w.start("a")
	w.expect(map[*node]int{a: 6})
	alone := a.Owners()
	b, c := w.start("b"), w.start("c")
	w.expect(map[*node]int{a: 2, b: 2, c: 2})
	<-alone.Changed
	if got := b.Owners().Nodes; !slices.Equal(got, []string{"a", "b", "c"}) || !bytes.Equal(a.Secret(), c.Secret()) {
		t.Errorf("the nodes are %q, with secrets %x and %x", got, a.Secret(), c.Secret())
	}

	check(t, a.stop())
	if s := a.Status(); s.Owned != 0 || s.Acquired < 6 || s.Released+s.Lost != s.Acquired || slices.Contains(a.Owners().Nodes, "a") {
		t.Errorf("after leaving: %+v", s)
	}
	w.expect(map[*node]int{b: 3, c: 3})
	w.expectProgress()
}

func TestANodeThatStopsServesTheRestWhileItHandsOneOver(t *testing.T) {
	w := newWorld(t)
	served := make(chan int, 100)
	a, b := w.start("a", func(n *node, _ *Config) { n.dropping = func() { served <- n.Status().Owned } }), w.start("b")
	w.expect(map[*node]int{a: 3, b: 3})
	for len(served) > 0 { // from when b joined
		<-served
	}
	w.eventually("a knows the sizes", func() bool {
		a.mu.Lock()
		defer a.mu.Unlock()
		return !slices.ContainsFunc(a.survey.Partitions, func(p lease.Partition) bool { return !p.Served })
	})
	check(t, a.stop())
	if got := []int{<-served, <-served, <-served}; !slices.Equal(got, []int{2, 1, 0}) {
		t.Errorf("as it dropped each, it served %v", got)
	}
}

func TestNodeWithABrokenLinkIsReplacedAndRejoins(t *testing.T) {
	for name, cut := range map[string]func(*pgtest.Proxy){"reset": (*pgtest.Proxy).Cut, "silent": (*pgtest.Proxy).Blackhole} {
		t.Run(name, func(t *testing.T) {
			w, link := newWorld(t), pgtest.Shared(t).Proxy(t)
			a, b := w.start("a", through(link)), w.start("b")
			w.expect(map[*node]int{a: 3, b: 3})
			cut(link)
			w.expect(map[*node]int{a: 0, b: 6})
			w.eventually("the loss shows", func() bool { s := a.Status(); return !s.Reachable && s.Err != nil && s.Lost >= 3 })
			if err := a.WhyUnserved(0); !errors.Is(err, ErrDatabase) {
				t.Errorf("the cause is given as %v", err)
			}
			link.Restore()
			w.expect(map[*node]int{a: 3, b: 3})
			w.expectProgress()
		})
	}
}

func TestSecondNodeWithOneAddressWaitsForTheFirstToDie(t *testing.T) {
	w, link := newWorld(t), pgtest.Shared(t).Proxy(t)
	first := w.start("a", through(link))
	w.expect(map[*node]int{first: 6})
	second := w.start("a")
	w.eventually("the clash shows", func() bool { return second.Status().Err != nil })
	if s := second.Status(); s.Owned != 0 || s.Unowned != 6 {
		t.Errorf("the second node would serve calls or send them to itself: %+v", s)
	}
	link.Cut()
	w.expect(map[*node]int{first: 0, second: 6})
	w.expectProgress()
}

func TestServiceResumesAfterTheDatabaseCrashesOrFailsOver(t *testing.T) {
	t.Parallel()
	primary := pgtest.New(t)
	standby := primary.Standby(t)
	w := &world{t: t, url: pgtest.Via(primary.URL("postgres"), primary.Addr(), standby.Addr())}
	a, b := w.start("a"), w.start("b")
	w.expect(map[*node]int{a: 3, b: 3})
	if !a.Status().Synchronous {
		t.Error("replication is not reported as synchronous")
	}
	for _, mend := range []func() error{primary.Restart, standby.Promote} {
		primary.Crash()
		w.expect(map[*node]int{a: 0, b: 0})
		check(t, mend())
		w.expect(map[*node]int{a: 3, b: 3})
		w.expectProgress()
	}
}

func TestServiceResumesSoonAfterTheFirstHostGoesSilentAndTheStandbyIsPromoted(t *testing.T) {
	t.Parallel()
	primary := pgtest.New(t)
	standby, link := primary.Standby(t), primary.Proxy(t)
	w := &world{t: t, url: pgtest.Via(primary.URL("postgres"), link.Addr(), standby.Addr())}
	a, b := w.start("a"), w.start("b")
	w.expect(map[*node]int{a: 3, b: 3})
	link.Blackhole()
	check(t, standby.Promote())
	promoted := time.Now()
	w.eventually("the silence shows", func() bool { return !a.Status().Reachable || !b.Status().Reachable })
	w.expectProgress()
	w.expectProgress() // the first may have been on its way
	if took := time.Since(promoted); took > 10*time.Second {
		t.Errorf("every partition was served after %v", took)
	}
}

// expectNoLoss fails if a node has dropped a partition or been evicted.
func (w *world) expectNoLoss(leases string, nodes ...*node) {
	w.t.Helper()
	w.expectProgress()
	w.expectProgress()
	for _, n := range nodes {
		w.eventually("the lease is held", func() bool { return n.ownLease() != nil && n.ownLease().Held() == nil })
		if s := n.Status(); s.Lost > 0 {
			w.t.Errorf("%s lost %d partitions", n.config.Advertise, s.Lost)
		}
	}
	if now := w.leases(); now != leases {
		w.t.Errorf("the leases were %s, and are %s", leases, now)
	}
}

func (w *world) leases() (ids string) {
	check(w.t, pgtest.Query(w.url, `SELECT array_agg(id ORDER BY id)::text FROM timerd_nodes`, &ids))
	return ids
}

func TestADatabaseThatStallsOrCrawlsForEveryoneCostsNoPartition(t *testing.T) {
	for name, trouble := range map[string]func(*pgtest.Proxy){
		"silent": (*pgtest.Proxy).Blackhole,
		"reset":  (*pgtest.Proxy).Cut,
		"slow":   func(link *pgtest.Proxy) { link.Delay(DefaultLease / 2) },
	} {
		t.Run(name, func(t *testing.T) {
			w, link := newWorld(t), pgtest.Shared(t).Proxy(t)
			a, b := w.start("a", through(link)), w.start("b", through(link))
			w.expect(map[*node]int{a: 3, b: 3})
			leases := w.leases()
			trouble(link)
			time.Sleep(2 * DefaultLease) // the fault's length
			link.Restore()
			link.Delay(0)
			w.expectNoLoss(leases, a, b)
		})
	}
}

func TestAPoolerRestartCostsNoPartition(t *testing.T) {
	w, pooler := newWorld(t), pgtest.Shared(t).Pooler(t)
	pooled := func(n *node, _ *Config) { n.url = pgtest.Via(n.url, pooler.Addr()) }
	a, b := w.start("a", pooled), w.start("b", pooled)
	w.expect(map[*node]int{a: 3, b: 3})
	leases := w.leases()
	pooler.Restart(t)
	w.expectNoLoss(leases, a, b)
}

func TestALeaseFromADumpIsNeverRoutedTo(t *testing.T) {
	w := newWorld(t)
	w.open(w.url).Close()
	check(t, pgtest.Query(w.url, `
		INSERT INTO timerd_nodes (id, address, process, lease, capacity, willing) VALUES (1, 'original', '', '1s', 1000, true);
		UPDATE timerd_partitions SET owner = 1`))
	a := w.start("a")
	w.eventually("the copy is served", func() bool {
		view := a.Owners()
		if slices.Contains(view.Nodes, "original") || view.Partitions[0].Address == "original" {
			t.Fatalf("calls would go to the cluster that was dumped: %+v", view)
		}
		return a.Status().Owned == testPartitions
	})
}

func TestALeaseThatIsTooShortIsRefused(t *testing.T) {
	w := newWorld(t)
	if _, err := New(t.Context(), w.open(w.url), Config{Advertise: "a", Lease: time.Millisecond}); !strings.Contains(fmt.Sprint(err), "--lease") {
		t.Errorf("a lease of 1ms: %v", err)
	}
}

func TestACrowdedNodeGivesPartitionsToOneWithRoom(t *testing.T) {
	w := newWorld(t)
	a, b := w.start("a"), w.start("b")
	w.expect(map[*node]int{a: 3, b: 3})
	b.memory.Store(partitionBytes * 7 / 2)
	w.expect(map[*node]int{a: 5, b: 1})
	w.expectProgress()
}

func TestNodeTakesOnlyWhatItHasMemoryFor(t *testing.T) {
	w := newWorld(t)
	large := w.start("large")
	w.eventually("sizes are published", func() bool {
		var total int
		check(t, pgtest.Query(w.url, `SELECT sum(bytes) FROM timerd_sizes`, &total))
		return total == testPartitions*partitionBytes
	})
	small := w.start("small", withMemory(partitionBytes*3/2))
	w.expect(map[*node]int{large: 6, small: 0})
	check(t, large.stop())
	w.expect(map[*node]int{small: 1})
	w.eventually("five are unowned", func() bool { return small.Status().Unowned == 5 })
	for partition, owner := range small.Owners().Partitions {
		if !owner.Self {
			w.eventually("the cause is memory", func() bool { return errors.Is(small.WhyUnserved(partition), ErrNoRoom) })
		}
	}
	small.memory.Store(6 * partitionBytes)
	w.expect(map[*node]int{small: 6})
}

func TestNodeWithAWrongClockServesNothing(t *testing.T) {
	w := newWorld(t)
	_, err := New(t.Context(), w.open(w.url), Config{Advertise: "a", Now: func() time.Time { return time.Now().Add(time.Hour) }})
	if !errors.Is(err, ErrClock) {
		t.Fatalf("joining an hour ahead: %v", err)
	}
	a, b := w.start("a"), w.start("b")
	w.expect(map[*node]int{a: 3, b: 3})
	a.skew.Store(-time.Minute)
	w.expect(map[*node]int{a: 0, b: 6})
	if s := a.Status(); !errors.Is(s.Err, ErrClock) || s.ClockOffset.Round(time.Minute) != -time.Minute {
		t.Errorf("a minute behind: %+v", s)
	}
	a.skew.Store(0)
	w.expect(map[*node]int{a: 3, b: 3})
}

func TestLostPartitionIsLoadedAgainUntilThatWorks(t *testing.T) {
	w := newWorld(t)
	a := w.start("a")
	w.expect(map[*node]int{a: 6})
	a.refuse.Store(true)
	a.Lost(2, errors.New("an append failed"))
	w.eventually("two loads have failed", func() bool {
		w.mu.Lock()
		defer w.mu.Unlock()
		return len(w.logs[2]) > 3
	})
	a.refuse.Store(false)
	w.expect(map[*node]int{a: 6})
	if s := a.Status(); s.Lost == 0 || s.Acquired != 6+s.Lost {
		t.Errorf("the status is %+v", s)
	}
}

// BenchmarkTakeover times, at the default lease, how long a node's partitions go unserved.
func BenchmarkTakeover(b *testing.B) {
	for _, fault := range []string{"stop", "cut"} {
		b.Run(fault, func(b *testing.B) {
			w := &world{t: b, url: pgtest.Shared(b).Database(b)}
			silent := func(_ *node, c *Config) { c.Logger = nil }
			survivor := w.start("survivor", silent)
			for i := 0; b.Loop(); i++ {
				b.StopTimer()
				link := pgtest.Shared(b).Proxy(b)
				victim := w.start(fmt.Sprint(i), through(link), silent)
				w.expect(map[*node]int{survivor: 3, victim: 3})
				b.StartTimer()
				if fault == "cut" {
					link.Cut()
				}
				_ = victim.stop()
				w.expect(map[*node]int{survivor: 6})
			}
		})
	}
}
