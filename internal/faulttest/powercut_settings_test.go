package faulttest

import (
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	pb "github.com/timerd/timerd/api/timerd/v1"
)

// queueVersion lets a queue be tracked as a timer is: Stopped stands for its
// pause, and the payload for its settings. It is nil if the queue has neither.
func (s *simulation) queueVersion(q string) *pb.Timer {
	all, _ := s.node.Queues()
	i := slices.IndexFunc(all, func(stats *pb.QueueStats) bool { return stats.Queue == q })
	if i < 0 || !all[i].Paused && all[i].Settings.SizeVT() == 0 {
		return nil
	}
	settings, err := all[i].Settings.MarshalVT()
	must(s.T, err)
	return &pb.Timer{Queue: q, Stopped: all[i].Paused, Payload: settings}
}

func (s *simulation) isPaused(q string) bool { return s.latest(name{queue: q}).GetStopped() }

func (s *simulation) settingsOf(q string) *pb.QueueSettings {
	settings := new(pb.QueueSettings)
	must(s.T, settings.UnmarshalVT(s.latest(name{queue: q}).GetPayload()))
	return settings
}

func (s *simulation) pause(q string) {
	req, settings := &pb.PauseRequest{Queue: q, Paused: s.rng.IntN(3) == 0}, s.settingsOf(q)
	s.note("pause %v", req)
	commit, err := s.node.Pause(req, []int{0})
	s.await(commit, name{queue: q})
	s.check(err == nil && req.Paused == s.isPaused(q) && proto.Equal(settings, s.settingsOf(q)), "the pause was not set, or not alone")
}

func (s *simulation) configure(q string) {
	req, want, paused := &pb.ConfigureRequest{Queue: q}, s.settingsOf(q), s.isPaused(q)
	if s.rng.IntN(3) == 0 {
		req.Clear = []string{"rate", "burst", "max_in_flight", "max_attempts"}
		want.Rate, want.Burst, want.MaxInFlight, want.MaxAttempts = nil, nil, nil, nil
	} else {
		history := &pb.QueueSettings{KeepEndedMs: new(pick[int64](s.rng, 0, 300, 5000, 36_000_000, 36_000_000))}
		req.Settings = pick(s.rng, history, history, history,
			&pb.QueueSettings{MaxAttempts: new(uint32(2))},
			&pb.QueueSettings{MaxInFlight: new(uint32(3))},
			&pb.QueueSettings{Rate: new(4.0), Burst: new(uint32(2))})
		proto.Merge(want, req.Settings)
	}
	s.note("configure %v", req)
	s.tally["configurations"]++
	configured, commit, err := s.node.Configure(req)
	s.await(commit, name{queue: q})
	if err != nil || !proto.Equal(want, configured.Reply) || !proto.Equal(want, s.settingsOf(q)) || paused != s.isPaused(q) {
		s.Fatalf("the settings are %v, and the reply was %v, %v; want %v", s.settingsOf(q), configured.Reply, err, want)
	}
}

func (s *simulation) count(q string, state pb.State) (timers uint32) {
	for _, n := range namesIn(q, "") {
		if s.peek(q, n.id).GetState() == state {
			timers++
		}
	}
	return timers
}

// awaitPermit has a limited queue's watcher wait in line, as only those in line are lent permits.
func (s *simulation) awaitPermit(q string) {
	settings := s.settingsOf(q)
	most := settings.GetMaxInFlight()
	if most == 0 && settings.GetRate() == 0 || s.isPaused(q) {
		return
	}
	owed := s.count(q, ready) > 0 && (most == 0 || s.count(q, inFlight) < most)
	select {
	case <-s.watcher(q).Turn():
	case <-time.After(time.Second):
		s.check(!owed, "a ready timer was held back for longer than its limits ask")
	}
	s.pass((time.Millisecond - s.elapsed()%time.Millisecond) % time.Millisecond) // the ledger counts in whole milliseconds
	s.observe()
}

// A sending is some firings that were sent between two moments.
type sending struct {
	began, ended time.Duration
	firings      int
}

// checkLimits is called when a queue's watcher has taken what it can. It reports whether a limit could be holding more back.
func (s *simulation) checkLimits(q string, last sending) (limited bool) {
	settings, held := s.settingsOf(q), s.count(q, inFlight)
	if most := settings.GetMaxInFlight(); most > 0 && held >= most {
		s.tally["at max_in_flight"]++
		s.check(last.firings == 0 || held == most, "more are in flight than max_in_flight allows")
		limited = true
	}
	if settings.GetRate() == 0 {
		return limited
	}
	s.tally["firings under a rate"] += last.firings
	s.sendings[q] = append(s.sendings[q], last)
	sent := 0
	for _, first := range slices.Backward(s.sendings[q]) {
		span := last.ended - first.began
		if sent += first.firings; float64(sent) > settings.GetRate()*span.Seconds()+float64(settings.GetBurst()) {
			s.Fatalf("%d firings were sent in %v, under %v", sent, span, settings)
		}
	}
	return true
}
