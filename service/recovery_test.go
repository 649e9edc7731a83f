package service

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"go.uber.org/atomic"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	pb "github.com/timerd/timerd/api/timerd/v1"
)

// A diskServer is a Server on a file system that the test controls.
type diskServer struct {
	*Server
	api pb.TimerServiceClient
}

func startOnDisk(t *testing.T, files vfs.FS, inject func(errorfs.Op) error) diskServer {
	t.Helper()
	if inject != nil {
		files = errorfs.Wrap(files, errorfs.InjectorFunc(inject))
	}
	s, err := Start(t.Context(), Config{Listen: "127.0.0.1:0", HTTP: "127.0.0.1:0", fs: files})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.Shutdown(context.Background()) })
	conn, err := grpc.NewClient(s.Addr(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	return diskServer{s, pb.NewTimerServiceClient(conn)}
}

func (s diskServer) recovered(t *testing.T) diskServer {
	t.Helper()
	if err := s.WaitReady(t.Context()); err != nil {
		t.Fatal(err)
	}
	return s
}

func (s diskServer) put(ctx context.Context, id string, delayMs int64) error {
	_, err := s.api.Schedule(ctx, &pb.ScheduleRequest{Queue: "q", Id: id, DelayMs: &delayMs})
	return err
}

func (s diskServer) find(ctx context.Context, id string) error {
	_, err := s.api.Get(ctx, &pb.GetRequest{Queue: "q", Id: id})
	return err
}

func (s diskServer) wantProbe(t *testing.T, path string, want int) {
	t.Helper()
	resp, err := http.Get("http://" + s.HTTPAddr() + path)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	if resp.StatusCode != want {
		t.Errorf("%s is %d, want %d", path, resp.StatusCode, want)
	}
}

func isFsync(op errorfs.Op) bool {
	return op.Kind == errorfs.OpFileSync || op.Kind == errorfs.OpFileSyncData
}

func TestReadinessWaitsForRecovery(t *testing.T) {
	t.Parallel()
	files := vfs.NewMem()
	first := startOnDisk(t, files, nil).recovered(t)
	if err := errors.Join(first.put(t.Context(), "t", 3_600_000), first.Shutdown(t.Context())); err != nil {
		t.Fatal(err)
	}

	stuck, resume := context.WithCancel(t.Context())
	defer resume()
	s := startOnDisk(t, files, func(op errorfs.Op) error {
		if isFsync(op) {
			<-stuck.Done()
		}
		return nil
	})
	s.wantProbe(t, "/healthz", http.StatusOK)
	s.wantProbe(t, "/readyz", http.StatusServiceUnavailable)
	if err := s.find(t.Context(), "t"); status.Code(err) != codes.Aborted {
		t.Errorf("Get during recovery: %v", err)
	}
	resume()
	s.recovered(t).wantProbe(t, "/readyz", http.StatusOK)
	if err := s.find(t.Context(), "t"); err != nil {
		t.Error(err)
	}
}

func TestAFailingDiskAcknowledgesNothingThatARestartLacks(t *testing.T) {
	for name, fault := range map[string]struct {
		strikes func(errorfs.Op) bool
		err     error
		once    bool // a second fsync can succeed although the data has gone
	}{
		"failed write": {func(op errorfs.Op) bool { return op.Kind == errorfs.OpFileWriteAt }, syscall.EIO, false},
		"failed fsync": {isFsync, syscall.EIO, true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			files := vfs.NewCrashableMem()
			var broken atomic.Bool
			s := startOnDisk(t, files, func(op errorfs.Op) error {
				if fault.strikes(op) && broken.CompareAndSwap(true, !fault.once) {
					return fault.err
				}
				return nil
			}).recovered(t)

			var callers sync.WaitGroup
			acknowledged := make([][]string, 8)
			for c := range acknowledged {
				callers.Go(func() {
					for i := range 10_000 {
						if c == 0 && i == 20 {
							broken.Store(true)
						}
						id := fmt.Sprint(c, "-", i)
						if err := s.put(t.Context(), id, 3_600_000); err != nil {
							if code := status.Code(err); code != codes.Unavailable && code != codes.Aborted {
								t.Error(err)
							}
							return
						}
						acknowledged[c] = append(acknowledged[c], id)
					}
				})
			}
			if callers.Wait(); len(acknowledged[0]) != 20 {
				t.Fatalf("%d calls succeeded, and the disk failed after 20", len(acknowledged[0]))
			}
			<-s.Failed()
			s.wantProbe(t, "/readyz", http.StatusServiceUnavailable)
			if err := s.Shutdown(t.Context()); !errors.Is(err, fault.err) {
				t.Errorf("Shutdown: %v", err)
			}

			s = startOnDisk(t, files.CrashClone(vfs.CrashCloneCfg{}), nil).recovered(t)
			for _, id := range slices.Concat(acknowledged...) {
				if err := s.find(t.Context(), id); err != nil {
					t.Fatal(err)
				}
			}
		})
	}
}

// waitingForCommits is how many of the process's goroutines wait for the journal.
func waitingForCommits() (n int) {
	stacks := make([]byte, 1<<20)
	for stack := range strings.SplitSeq(string(stacks[:runtime.Stack(stacks, true)]), "\n\n") {
		if strings.Contains(stack, "journal.(*Writer).Wait(") || strings.Contains(stack, "journal.(*Writer).Sync(") {
			n++
		}
	}
	return n
}

// It is not parallel, so that no other test's calls wait for a journal.
func TestNothingTellsOfAChangeBeforeItsFsync(t *testing.T) {
	stuck, resume := context.WithCancel(t.Context())
	defer resume()
	var stalled atomic.Bool
	syncing, started := context.WithCancel(t.Context())
	defer started()
	s := startOnDisk(t, vfs.NewMem(), func(op errorfs.Op) error {
		if isFsync(op) && stalled.Load() {
			started()
			<-stuck.Done()
		}
		return nil
	}).recovered(t)

	ctx, answers := t.Context(), make(chan string, 16)
	ask := func(call string, f func() error) {
		go func() {
			if err := f(); err != nil {
				call += ": " + err.Error()
			}
			answers <- call
		}()
	}
	stalled.Store(true)
	ask("Schedule", func() error { return s.put(ctx, "t", 0) })
	for <-syncing.Done(); s.node.Usage().JournalLive == 0; {
		time.Sleep(time.Millisecond)
	}
	ask("Get", func() error { return s.find(ctx, "t") })
	ask("List", func() error { return errorOnly(s.api.List(ctx, &pb.ListRequest{Queue: "q"})) })
	ask("Stats", func() error { return errorOnly(s.api.Stats(ctx, &pb.StatsRequest{})) })
	ask("Purge", func() error {
		return errorOnly(s.api.Purge(ctx, &pb.PurgeRequest{Queue: "q", All: true, DryRun: true}))
	})
	ask("Pause", func() error { return errorOnly(s.api.Pause(ctx, &pb.PauseRequest{Queue: "other", Paused: true})) })
	ask("Batch", func() error {
		stream, err := s.api.Batch(ctx)
		if err != nil {
			return err
		}
		keep := &pb.ScheduleRequest{Queue: "q", Id: "t", DelayMs: new(int64), IfExists: pb.IfExists_IF_EXISTS_KEEP}
		return errors.Join(stream.Send(&pb.BatchRequest{Schedules: []*pb.ScheduleRequest{keep}}), errorOnly(stream.Recv()))
	})
	ask("Watch", func() error {
		stream, err := s.api.Watch(ctx, &pb.WatchRequest{Queue: "q"})
		if err != nil {
			return err
		}
		return errors.Join(errorOnly(stream.Recv()), errorOnly(stream.Recv())) // the greeting, then the firing
	})

	want := []string{"Schedule", "Get", "List", "Stats", "Purge", "Pause", "Batch", "Watch"}
	for waitingForCommits() < len(want) {
		select {
		case call := <-answers:
			t.Fatalf("answered during the fsync: %s", call)
		case <-time.After(time.Millisecond):
		}
	}
	if len(answers) > 0 {
		t.Fatalf("answered during the fsync: %s", <-answers)
	}
	resume()
	for range want {
		if call := <-answers; !slices.Contains(want, call) {
			t.Error(call)
		}
	}
}

func TestRequestsThatAreSentAheadShareCommits(t *testing.T) {
	t.Parallel()
	const requests = 200
	var fsyncs atomic.Int32
	s := startOnDisk(t, vfs.NewMem(), func(op errorfs.Op) error {
		if isFsync(op) {
			fsyncs.Inc()
			time.Sleep(10 * time.Millisecond)
		}
		return nil
	}).recovered(t)
	stream, err := s.api.Batch(t.Context())
	for i := 0; err == nil && i < requests; i++ {
		err = stream.Send(&pb.BatchRequest{Schedules: []*pb.ScheduleRequest{{Queue: "q", Id: fmt.Sprint(i), DelayMs: new(int64(1e6))}}})
	}
	for i := 0; err == nil && i < requests; i++ {
		_, err = stream.Recv()
	}
	if err != nil || fsyncs.Load() > requests/2 {
		t.Errorf("%d requests took %d fsyncs: %v", requests, fsyncs.Load(), err)
	}
}

func errorOnly[T any](_ T, err error) error { return err }
