package faulttest

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/atomic"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/client"
	"github.com/timerd/timerd/internal/cluster/member"
	"github.com/timerd/timerd/internal/pgtest"
	"github.com/timerd/timerd/internal/store/lease"
)

var (
	faults         = flag.Int("faults", len(faultKinds), "faults of nodes, links and the database, in all")
	clusters       = flag.Int("clusters", 4, "clusters that share those faults, side by side")
	frozenClusters = flag.Int("frozen-clusters", 2, "how many of those freeze nearly every timer")
)

var faultKinds = []struct {
	name   string
	strike func(*siege)
}{
	{"kill", (*siege).kill},
	{"freeze", (*siege).freeze},
	{"promotion", func(s *siege) { s.promote((*pgtest.Proxy).Cut) }},
	{"silent database host", func(s *siege) { s.promote((*pgtest.Proxy).Blackhole) }},
	{"pooler restart", func(s *siege) { s.pooler.Restart(s.T) }},
	{"slow database", (*siege).slowDatabase},
	{"reset link", func(s *siege) { s.breakLink((*pgtest.Proxy).Cut) }},
	{"silent link", func(s *siege) { s.breakLink((*pgtest.Proxy).Blackhole) }},
	{"rolling restart", (*siege).rollingRestart},
	{"database restart", (*siege).restartDatabase},
}

func TestClusterFaultsUnderLoadLoseAndReviveNothing(t *testing.T) {
	t.Parallel()
	first := firstSeed(t)
	for i := range min(*clusters, *faults) {
		t.Run(fmt.Sprint("cluster ", i), func(t *testing.T) {
			t.Parallel()
			var flags []string
			if i < *frozenClusters {
				flags = []string{"--freeze-at", "1"}
			}
			s, struck := newSiege(t, first+uint64(i), flags...), map[string]int{}
			var mine []int
			for fault := i; fault < *faults; fault += *clusters {
				mine = append(mine, fault%len(faultKinds))
			}
			s.rng.Shuffle(len(mine), func(a, b int) { mine[a], mine[b] = mine[b], mine[a] })
			for _, kind := range mine {
				s.load.awaitProgress()
				time.Sleep(time.Duration(s.rng.IntN(500)) * time.Millisecond)
				t.Logf("%s: %s", time.Now().Format("15:04:05.000"), faultKinds[kind].name)
				faultKinds[kind].strike(s)
				if struck[faultKinds[kind].name]++; s.rng.IntN(3) > 0 { // or else the next one overlaps the healing
					s.settle()
				}
			}
			s.settle()
			s.load.awaitProgress()
			t.Logf("%d faults: %v", len(mine), struck)
			s.load.finish(2 * member.MaxClockOffset)
			if i < *frozenClusters {
				s.awaitAllFrozen()
			}
		})
	}
}

// A siege is a cluster under load, with a database of its own. Each node's URL
// has two hosts, for the primary and a standby, and each of those is a proxy.
// The first two nodes reach the primary through a transaction pool.
type siege struct {
	*trio
	rng     *rand.Rand
	load    *load
	primary *pgtest.Server
	pooler  *pgtest.Pooler
	host    int // which of the two is the primary
	links   [][2]*pgtest.Proxy
}

func newSiege(t *testing.T, seed uint64, flags ...string) *siege {
	s := &siege{rng: rand.New(rand.NewPCG(seed, 0)), primary: pgtest.NewSyncing(t)}
	s.pooler = s.primary.Pooler(t)
	s.trio = newTrio(t, s.primary, func(url string) string {
		link := [2]*pgtest.Proxy{s.primary.Proxy(t), s.primary.Proxy(t)}
		link[0].Redirect(wayIn(len(s.links), s.primary, s.pooler))
		link[1].Cut()
		s.links = append(s.links, link)
		return pgtest.Via(url, link[0].Addr(), link[1].Addr())
	}, flags...)
	s.load = startLoad(t, seed, 40*time.Millisecond, s.nodes...)
	return s
}

// awaitAllFrozen shows that the cluster did freeze its timers.
func (s *siege) awaitAllFrozen() {
	eventually(s.T, func(ctx context.Context) error {
		stats, err := s.nodes[0].Stats(ctx, new(pb.StatsRequest))
		for _, q := range stats.GetQueues() {
			if q.Queue == loadQueue && q.Frozen > 0 && q.Frozen >= q.Pending {
				return nil
			}
		}
		return fmt.Errorf("the parked timers are not all frozen: %v, %w", stats.GetQueues(), err)
	})
}

func wayIn(node int, server *pgtest.Server, pooler *pgtest.Pooler) string {
	if node < 2 {
		return pooler.Addr()
	}
	return server.Addr()
}

// outlastLease is at times only just long enough, so that a node returns while
// others take over, and at times outlasts the pause that follows too.
func (s *siege) outlastLease() {
	beyond := pick(s.rng, member.DefaultLease/2, member.DefaultLease/2, lease.MaxPause+time.Second)
	time.Sleep(member.DefaultLease + time.Duration(s.rng.Int64N(int64(beyond))))
}

func (s *siege) kill() {
	node := pick(s.rng, s.nodes...)
	if node.kill(); s.rng.IntN(2) == 0 {
		s.outlastLease()
	}
	node.start()
}

func (s *siege) freeze() {
	node := pick(s.rng, s.nodes...)
	node.freeze()
	s.outlastLease()
	node.thaw()
}

func (s *siege) breakLink(how func(*pgtest.Proxy)) {
	link := pick(s.rng, s.links...)[s.host]
	how(link)
	s.outlastLease()
	link.Restore()
}

func (s *siege) restartDatabase() {
	pick(s.rng, s.primary.Crash, s.primary.Stop)()
	reserve(s.T, s.primary.Addr())
	if s.rng.IntN(2) == 0 {
		s.outlastLease()
	}
	must(s.T, s.primary.Restart())
}

// slowDatabase makes answers take from a small part of a lease to more than one.
func (s *siege) slowDatabase() {
	delay := time.Duration(s.rng.Int64N(int64(member.DefaultLease * 5 / 4)))
	for _, link := range s.links {
		link[s.host].Delay(delay)
		defer link[s.host].Delay(0)
	}
	s.outlastLease()
}

// promote leaves the links to the old primary broken, and ends it only once the standby serves.
func (s *siege) promote(breakLink func(*pgtest.Proxy)) {
	standby := s.primary.Standby(s.T)
	pooler := standby.Pooler(s.T)
	for node, link := range s.links {
		link[1-s.host].Cut() // whatever it held back was for a server that has gone
		link[1-s.host].Redirect(wayIn(node, standby, pooler))
		link[1-s.host].Restore()
	}
	s.load.awaitProgress()
	for _, link := range s.links {
		breakLink(link[s.host])
	}
	must(s.T, standby.Promote())
	s.load.awaitProgress()
	s.pooler.Close()
	must(s.T, s.primary.Close())
	s.primary, s.pooler, s.host = standby, pooler, 1-s.host
}

// rollingRestart also has the Go client call throughout, and not one of its calls may fail.
// Jobs that were running before it must still be their consumers' after it.
func (s *siege) rollingRestart() {
	s.settle()
	defer s.explainFailure()()
	running := startJobs(s.T, s.nodes...)
	cl, ctx := s.client(), s.Context()
	var done atomic.Bool
	var callers sync.WaitGroup
	defer callers.Wait()
	defer done.Store(true)
	for range 8 {
		callers.Go(func() {
			for ; !done.Load(); time.Sleep(2 * time.Millisecond) {
				if err := scheduleReadAndStop(ctx, cl, fmt.Sprint(rand.Uint64())); err != nil {
					s.Errorf("at %s, during a rolling restart: %v", time.Now().Format("15:04:05.000"), err)
					return
				}
			}
		})
	}
	for _, node := range s.nodes {
		node.terminate()
		node.start()
		s.settle()
	}
	done.Store(true)
	running.finish()
}

// explainFailure returns a function that logs the nodes' warnings from now on, if the test has failed meanwhile.
// They show whether a node was evicted, and whether it or the database was slow.
func (s *siege) explainFailure() func() {
	failed, earlier := s.Failed(), map[*daemon]int{}
	for _, d := range s.nodes {
		d.mu.Lock()
		earlier[d] = len(d.log)
		d.mu.Unlock()
	}
	return func() {
		for _, d := range s.nodes {
			d.mu.Lock()
			for _, line := range d.log[earlier[d]:] {
				if s.Failed() && !failed && !strings.Contains(line, `"level":"INFO"`) {
					s.Log(d.addr, line)
				}
			}
			d.mu.Unlock()
		}
	}
}

func scheduleReadAndStop(ctx context.Context, cl *client.Client, id string) error {
	if _, err := cl.Schedule(ctx, client.Schedule{Queue: "rolling", ID: id, In: parked}); err != nil {
		return fmt.Errorf("schedule: %w", err)
	}
	if _, err := cl.Get(ctx, "rolling", id); err != nil {
		return fmt.Errorf("get: %w", err)
	}
	if outcome, err := cl.Stop(ctx, client.Stop{Queue: "rolling", ID: id}); outcome != client.InTime {
		return fmt.Errorf("stop: %v, %w", outcome, err)
	}
	return nil
}
