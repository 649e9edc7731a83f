package faulttest

import (
	"cmp"
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"go.uber.org/atomic"
	"google.golang.org/protobuf/proto"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/core/queue"
	"github.com/timerd/timerd/internal/store/datadir"
	"github.com/timerd/timerd/shard"
)

// wallAtStart is what a machine's wall clock shows when it is made.
var wallAtStart = time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)

// A machine runs one node after another on one data directory, in a synctest bubble.
type machine struct {
	*testing.T
	disk       *disk // nil for the real one
	dir        string
	logSlack   int64
	freezeAt   int64
	clockError time.Duration // as in a cluster, if set
	born       time.Time
	lapsed     atomic.Error    // why its lease has ended
	stepped    atomic.Duration // the sum of the wall clock's steps

	// These are called around the journal's own methods, and may take time.
	appendHook                        atomic.Pointer[func(record []byte)]
	afterAppend                       func()
	beforeTruncate                    func()
	afterTruncate                     func()
	aroundBlobWrite, aroundBlobDelete func(ctx context.Context, do func())

	node     *queue.Node // nil while it is off
	set      *shard.Set
	log      *datadir.Log
	watchers map[string]*queue.Watcher
}

func newMachine(t *testing.T) *machine {
	m := &machine{
		T: t, disk: newDisk(vfs.NewCrashableMem(), 1), dir: "data", born: time.Now(),
		afterAppend: func() {}, beforeTruncate: func() {}, afterTruncate: func() {},
		aroundBlobWrite: atOnce, aroundBlobDelete: atOnce,
	}
	m.beforeAppend(func([]byte) {})
	t.Cleanup(m.shutDown)
	return m
}

func atOnce(_ context.Context, do func()) { do() }

// onMachine runs a test in a bubble, with a machine that is still off.
func onMachine(t *testing.T, test func(*machine)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) { test(newMachine(t)) })
}

// beforeAppend may be called while the node runs.
func (m *machine) beforeAppend(hook func(record []byte)) { m.appendHook.Store(&hook) }

func (m *machine) useRealDisk(dir string) {
	m.disk, m.dir = nil, dir
	m.Cleanup(m.shutDown) // before dir is removed
}

func (m *machine) elapsed() time.Duration { return time.Since(m.born) }
func (m *machine) wall() time.Time        { return wallAtStart.Add(m.elapsed() + m.stepped.Load()) }

// pass lets time go by, and the node finish what that sets off.
func (m *machine) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (m *machine) boot() {
	m.Helper()
	var options datadir.Options
	if m.disk != nil {
		options.FS = m.disk.FS
	}
	must(m.T, outsideBubble(func() (err error) {
		m.log, err = datadir.Open(m.dir, options)
		return err
	}))
	m.set = shard.New(shard.WithClock(shard.PortableClock()), shard.WithShards(2))
	m.node = queue.New(queue.Config{Set: m.set, Wall: m.wall, LogSlack: m.logSlack, FreezeAt: m.freezeAt, ClockError: m.clockError})
	m.watchers = map[string]*queue.Watcher{}
	must(m.T, m.node.Load(context.Background(), 0, hookedLog{m.log, m}))
}

func (m *machine) shutDown() {
	if m.node == nil {
		return
	}
	for _, w := range m.watchers {
		w.Part(queue.Interrupted)
	}
	m.node.Close()
	m.set.Close()
	m.node = nil
	must(m.T, outsideBubble(m.log.Close))
}

// losePower ends the node, and leaves only what had reached the disk.
func (m *machine) losePower() {
	next := m.disk.cut()
	m.shutDown()
	m.disk = next
}

func (m *machine) restartAfter(downtime time.Duration) {
	m.Helper()
	m.losePower()
	m.pass(downtime)
	m.boot()
}

// call returns once a batch is acknowledged, with no item refused.
func (m *machine) call(req *pb.BatchRequest) *pb.BatchResponse {
	m.Helper()
	resp := new(pb.BatchResponse)
	commit, err := m.node.Submit(m.Context(), req, resp)
	if err = cmp.Or(err, commit.Sync(m.Context())); err != nil || len(resp.Errors) > 0 {
		m.Fatalf("the call failed: %v %v", err, resp.Errors)
	}
	return resp
}

func (m *machine) schedule(timers ...*pb.ScheduleRequest) {
	m.Helper()
	m.call(&pb.BatchRequest{Schedules: timers})
}

func (m *machine) stop(q, id string) pb.Outcome {
	m.Helper()
	return m.call(&pb.BatchRequest{Stops: []*pb.StopRequest{{Queue: q, Id: id}}}).Stops[0].Outcome
}

// peek returns a timer as memory has it, durable or not, or nil.
func (m *machine) peek(q, id string) *pb.Timer {
	m.Helper()
	resp, _, err := m.node.Describe(&pb.GetRequest{Queue: q, Id: id})
	if err != nil && err.Reason != pb.ReasonNotFound {
		m.Fatal(err)
	}
	return resp.GetTimer()
}

func (m *machine) list(q string) map[string]*pb.Timer {
	m.Helper()
	timers := map[string]*pb.Timer{}
	for req := (&pb.ListRequest{Queue: q, PageSize: 1000}); ; {
		page, _, err := m.node.List(req)
		if err != nil {
			m.Fatal(err)
		}
		for _, timer := range page.Timers {
			timers[timer.Id] = timer
		}
		if req.PageToken = page.NextPageToken; req.PageToken == "" {
			return timers
		}
	}
}

// ackTimeout is that of a machine's watchers.
const ackTimeout = 4 * time.Second

func (m *machine) watcher(q string) *queue.Watcher {
	m.Helper()
	if m.watchers[q] == nil {
		w, err := m.node.Watch(&pb.WatchRequest{Queue: q, MaxInFlight: 1000, AckTimeoutMs: ackTimeout.Milliseconds()})
		if err != nil {
			m.Fatal(err)
		}
		m.watchers[q] = w
	}
	return m.watchers[q]
}

// take returns what a queue's watcher is sent now.
func (m *machine) take(q string) (firings []*pb.Firing) {
	m.Helper()
	delivery := m.watcher(q).Take(m.Context(), 1000)
	defer delivery.Release()
	for _, f := range delivery.Firings {
		own := proto.CloneOf(f)
		own.Id = string([]byte(f.Id)) // a view of the delivery's memory
		own.Headers = map[string]string{}
		for key, value := range f.Headers {
			own.Headers[strings.Clone(key)] = strings.Clone(value)
		}
		firings = append(firings, own)
	}
	return firings
}

func in(q, id string, delay time.Duration) *pb.ScheduleRequest {
	return &pb.ScheduleRequest{Queue: q, Id: id, DelayMs: new(delay.Milliseconds()), IfExists: pb.IfExists_IF_EXISTS_REPLACE}
}

func at(q, id string, when time.Time) *pb.ScheduleRequest {
	return &pb.ScheduleRequest{Queue: q, Id: id, AtMs: when.UnixMilli(), IfExists: pb.IfExists_IF_EXISTS_REPLACE}
}

func with(req *pb.ScheduleRequest, payload []byte, options *pb.Options) *pb.ScheduleRequest {
	req.Payload, req.Options = payload, options
	return req
}

func receiptOf(f *pb.Firing) *pb.Receipt {
	return &pb.Receipt{Id: f.Id, Generation: f.Generation, Delivery: f.Delivery}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
