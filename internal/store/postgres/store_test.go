package postgres

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/timerd/timerd/internal/pgtest"
	"github.com/timerd/timerd/internal/store/lease"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "8") // these tests mostly wait
	defer pgtest.CloseShared()
	m.Run()
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func expectError(t testing.TB, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
}

// await polls until condition selects true.
func await(t testing.TB, url, condition string) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(5 * time.Millisecond) {
		var met bool
		if check(t, pgtest.Query(url, condition, &met)); met {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("never true: %s", condition)
		}
	}
}

func mustOpen(t testing.TB, url string) *Store {
	t.Helper()
	s, err := Open(t.Context(), url, Options{Timeout: time.Minute})
	check(t, err)
	t.Cleanup(s.Close)
	return s
}

// newNode opens a store, and takes a lease that outlasts the test.
func newNode(t testing.TB, url string) *Lease {
	t.Helper()
	node, err := mustOpen(t, url).Register(t.Context(), "node", time.Hour, lease.Offer{Willing: true})
	check(t, err)
	return node.(*Lease)
}

func tryAcquire(t testing.TB, node *Lease, partition int) (lease.Log, error) {
	survey, err := node.store.Survey(t.Context())
	if err != nil {
		return nil, err
	}
	return node.Acquire(t.Context(), survey.Partitions[partition])
}

func acquire(t testing.TB, node *Lease, partition int) *Log {
	t.Helper()
	log, err := tryAcquire(t, node, partition)
	check(t, err)
	return log.(*Log)
}

func TestNodesThatStartTogetherAgreeOnOneSchema(t *testing.T) {
	url := pgtest.Shared(t).Database(t)
	stores, errs := make([]*Store, 6), make([]error, 6)
	var starting sync.WaitGroup
	for i := range stores {
		starting.Go(func() { stores[i], errs[i] = Open(t.Context(), url, Options{}) })
	}
	starting.Wait()
	check(t, errors.Join(errs...))
	for _, s := range stores {
		if s.Partitions() != DefaultPartitions || len(s.Secret()) != 32 || !bytes.Equal(s.Secret(), stores[0].Secret()) {
			t.Errorf("a node has %d partitions and the secret %x", s.Partitions(), s.Secret())
		}
		s.Close()
	}

	for _, partitions := range []int{-1, 8, MaxPartitions + 1} {
		if _, err := Open(t.Context(), url, Options{Partitions: partitions}); !strings.Contains(fmt.Sprint(err), fmt.Sprint(partitions, " partitions")) {
			t.Errorf("opening with %d partitions: %v", partitions, err)
		}
	}
	check(t, pgtest.Query(url, `UPDATE timerd_cluster SET version = 3`))
	_, err := Open(t.Context(), url, Options{})
	expectError(t, err, ErrNewer)
}

func TestErrorsNeverShowThePassword(t *testing.T) {
	addr := pgtest.Shared(t).Addr()
	for _, url := range []string{
		"postgres://postgres:hunter2@" + addr + "/postgres",
		"postgres://postgres:hunter2@" + addr + "/postgres?sslmode=maybe",
		"postgres://postgres@" + addr + "/postgres?password=hunter2&connect_timeout=soon",
		"postgres://postgres:hunter2%zz@" + addr,
		"postgres://postgres:1/hunter2@" + addr,
		"postgres://postgres:x@hunter2@" + addr,
		"postgres://postgres:hunter2#@" + addr,
		"postgres://postgres:hunter2",
		"password='hunter2",
	} {
		if _, err := Open(t.Context(), url, Options{}); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: %v", url, err)
		}
	}
}
