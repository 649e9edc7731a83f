package faulttest

import (
	"bytes"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	pb "github.com/timerd/timerd/api/timerd/v1"
)

var (
	cuts = flag.Int("cuts", 40, "simulated power cuts, in rounds of 20")
	seed = flag.Uint64("seed", 0, "the first seed; taken from the clock if 0")
)

const (
	cutsPerSeed = 20
	// A node that is not cut off sooner takes this many steps.
	stepsPerLife = 150
	// Timers that never change make a copy of the store take several commits.
	ballastBytes = 360_000
	// A queue splits into stripes at 4,096 timers. With this many, the simulation's own calls take it there.
	nearlyLarge = 4096 - 6
)

func firstSeed(t *testing.T) uint64 {
	first := *seed
	if first == 0 {
		first = uint64(time.Now().UnixNano())
	}
	t.Logf("-seed %d", first)
	return first
}

func TestPowerCutsLoseAndReviveNothing(t *testing.T) {
	t.Parallel()
	cutPower(t, 0)
}

// cutPower goes on past -cuts, if it must, until its tally has each of the things to be seen.
func cutPower(t *testing.T, freezeAt int64, toSee ...string) {
	first, tally := firstSeed(t), map[string]int{}
	unseen := func(what string) bool { return tally[what] == 0 }
	for i := 0; (i*cutsPerSeed < *cuts || slices.ContainsFunc(toSee, unseen)) && !t.Failed(); i++ {
		if i*cutsPerSeed > *cuts+1000 {
			t.Fatalf("not all of %q have happened: %v", toSee, tally)
		}
		synctest.Test(t, func(t *testing.T) {
			s := newSimulation(t, first+uint64(i), freezeAt, tally)
			for range cutsPerSeed {
				s.live()
			}
			s.boot()
			s.checkRecovery(s.elapsed())
		})
	}
	t.Log(tally)
}

// A simulation drives a machine at random, and keeps a ledger of what it was told.
type simulation struct {
	*machine
	*ledger
	rng       *rand.Rand
	tally     map[string]int
	trace     []string
	ballast   map[string]*pb.Timer // nil for one that has been stopped
	unsure    map[string]*pb.Timer // what each may be instead, as a change to it was cut short
	cutPhases []phase
	receipts  []receipt

	mu          sync.Mutex // guards the rest, which the journal's goroutines use
	latency     *rand.Rand
	brisk       bool // the disk takes no time
	inBlobWrite bool
	cutIn       phase // power is to go soon after this begins
}

func newSimulation(t *testing.T, seed uint64, freezeAt int64, tally map[string]int) *simulation {
	s := &simulation{
		machine: newMachine(t), ledger: newLedger(), tally: tally,
		rng: rand.New(rand.NewPCG(seed, 1)), latency: rand.New(rand.NewPCG(seed, 2)),
	}
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("with -seed %d, after:\n%s", seed, strings.Join(s.trace[max(len(s.trace)-40, 0):], "\n"))
		}
	})
	s.disk, s.logSlack, s.freezeAt = newDisk(s.disk.files, seed), 1, freezeAt
	s.boot()
	var ballast []*pb.ScheduleRequest
	timers := []int{600, nearlyLarge}[seed%2]
	for i := range timers {
		ballast = append(ballast, with(in(queues[0], fmt.Sprint("ballast", i), 1000*time.Hour), s.payload(ballastBytes/timers), nil))
	}
	s.schedule(ballast...)
	_, commit, refused := s.node.Configure(&pb.ConfigureRequest{Queue: pick(s.rng, queues...), Settings: &pb.QueueSettings{KeepEndedMs: new(int64(36_000_000))}})
	s.check(refused == nil, "history cannot be turned on")
	s.observe(allNames...)
	s.hear(reply{commit, s.positions(allNames...)})
	s.pass(time.Second)
	s.ballast = s.list(queues[0])
	s.shutDown()

	s.beforeAppend(func(record []byte) {
		if bytes.Contains(record, []byte("ballast")) {
			s.begin(copying, 8)
		}
		s.dawdle()
	})
	s.afterAppend = s.dawdle
	s.beforeTruncate = func() {
		s.dawdle()
		s.begin(truncating, 4)
	}
	s.afterTruncate = func() { s.disk.leave(truncating) }
	s.cutPhases = []phase{recovering, serving, serving, copying, truncating, stopping, stopping}
	if freezeAt > 0 {
		s.followFreezing()
	}
	return s
}

// begin notes a phase, which makes about the given number of changes to the disk.
func (s *simulation) begin(p phase, changes int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.disk.enter(p) && s.cutIn == p && !s.brisk {
		s.disk.cutAfter(s.latency.IntN(changes))
	}
}

// dawdle lets calls, firings and copies overtake a commit.
func (s *simulation) dawdle() {
	s.mu.Lock()
	ms := []int{0, 0, 0, 1, 1, 3, 20, 150}[s.latency.IntN(8)]
	if s.brisk {
		ms = 0
	}
	s.mu.Unlock()
	time.Sleep(time.Duration(ms) * time.Millisecond)
}

func (s *simulation) setBrisk(brisk bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.brisk = brisk
}

// live runs one node, from its boot to a power cut, which may follow a planned stop.
func (s *simulation) live() {
	s.cutIn = pick(s.rng, s.cutPhases...)
	if s.cutIn == recovering {
		s.disk.cutAfter(s.rng.IntN(20))
	}
	booted := s.elapsed()
	s.note("boot")
	s.boot()
	if s.disk.enter(serving) {
		s.checkRecovery(booted)
		if s.cutIn == serving {
			s.disk.cutAfter(s.rng.IntN(200))
		}
	}
	steps := stepsPerLife
	if s.cutIn == stopping {
		steps = s.rng.IntN(stepsPerLife)
	}
	for step := 0; step < steps && s.disk.powered(); step++ {
		s.step()
	}
	s.tallyFreezing()
	disk := s.disk
	if s.cutIn == stopping && disk.enter(stopping) {
		s.stopAsPlanned()
	} else if disk.cut(); disk.phase != recovering {
		s.observe() // whatever memory holds now may have been written
	} else {
		for generation := range s.handedOver { // this node may have taken them up
			s.handedOver[generation] = false
		}
	}
	s.tally["cuts"]++
	s.tally["cuts while "+string(disk.phase)]++
	s.note("power cut while %s", disk.phase)
	s.losePower()
	s.pass(pick(s.rng, 0, time.Millisecond, 300*time.Millisecond, 2*time.Second, time.Hour))
}

func (s *simulation) note(format string, args ...any) {
	s.trace = append(s.trace, fmt.Sprintf("%v: %.300s", s.elapsed(), fmt.Sprintf(format, args...)))
}

func (s *simulation) payload(size int) []byte {
	return bytes.Repeat(fmt.Appendf(nil, "%08x", s.rng.Uint32()), size/8)
}

func pick[T any](rng *rand.Rand, choices ...T) T { return choices[rng.IntN(len(choices))] }
