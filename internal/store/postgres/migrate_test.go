package postgres

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/timerd/timerd/internal/pgtest"
)

// What a node of format 1 does to keep or take a lease, and to append.
const (
	oldRenewSQL    = `UPDATE timerd_nodes SET renewals = renewals + 1, room = 1, willing = true`
	oldRegisterSQL = `INSERT INTO timerd_nodes (id, address, process, lease, room, willing) VALUES (1, 'old', 'old', '3s', 1, true)`
	oldFenceSQL    = `SELECT count(*) FROM timerd_partitions WHERE epoch = 1 AND owner IS NOT NULL`

	journalSQL = `SELECT md5(array_agg(j ORDER BY partition, seq)::text) FROM timerd_journal j`
)

func loadFormat1(t *testing.T) (url string) {
	t.Parallel()
	dump, err := os.ReadFile("testdata/format1.sql")
	check(t, err)
	url = pgtest.Shared(t).Database(t)
	check(t, pgtest.Query(url, string(dump)))
	return url
}

func query[T any](t *testing.T, url, sql string) (value T) {
	t.Helper()
	check(t, pgtest.Query(url, sql, &value))
	return value
}

func TestFormat1IsMigratedOnceAndShutsOldNodesOut(t *testing.T) {
	url := loadFormat1(t)
	journal, secret := query[string](t, url, journalSQL), query[[]byte](t, url, `SELECT secret FROM timerd_cluster`)
	stores, errs := make([]*Store, 3), make([]error, 3)
	started := time.Now()
	var starting sync.WaitGroup
	for i := range stores {
		starting.Go(func() { stores[i], errs[i] = Open(t.Context(), url, Options{}) })
	}
	starting.Wait()
	check(t, errors.Join(errs...))
	if waited := time.Since(started); waited < 3*time.Second {
		t.Errorf("it waited only %v for a lease of 3s", waited)
	}
	for _, s := range stores {
		if s.Close(); s.Partitions() != 4 || bytes.Equal(s.Secret(), secret) || !bytes.Equal(s.Secret(), stores[0].Secret()) {
			t.Errorf("a node has %d partitions and the secret %x", s.Partitions(), s.Secret())
		}
	}
	if query[string](t, url, journalSQL) != journal || !query[bool](t, url, `SELECT bool_and(epoch = 2) FROM timerd_partitions`) {
		t.Error("the journal changed, or the epochs did not rise by one")
	}
	if pgtest.Query(url, oldRenewSQL) == nil || pgtest.Query(url, oldRegisterSQL) == nil || query[int](t, url, oldFenceSQL) > 0 {
		t.Error("an old node could still serve")
	}

	fresh := pgtest.Shared(t).Database(t)
	mustOpen(t, fresh)
	const columnsSQL = `SELECT array_agg((table_name, column_name, data_type, is_nullable, column_default) ORDER BY table_name, ordinal_position)::text
		FROM information_schema.columns WHERE table_schema = 'public'`
	if migrated, created := query[string](t, url, columnsSQL), query[string](t, fresh, columnsSQL); migrated != created {
		t.Errorf("migrated tables have %s\nand new ones have %s", migrated, created)
	}
}

func TestANewNodeWaitsForOldOnesAndSaysWhy(t *testing.T) {
	url := loadFormat1(t)
	check(t, pgtest.Query(url, `UPDATE timerd_nodes SET address = 'old:7070', lease = '2s'`))
	waiting, giveUp := context.WithCancel(t.Context())
	var log strings.Builder
	result := make(chan error)
	go func() {
		_, err := Open(waiting, url, Options{Logger: slog.New(slog.NewTextHandler(&log, nil))})
		result <- err
	}()
	for start := time.Now(); time.Since(start) < 3*time.Second; time.Sleep(50 * time.Millisecond) {
		check(t, pgtest.Query(url, oldRenewSQL))
	}
	giveUp()
	expectError(t, <-result, context.Canceled)
	if !strings.Contains(log.String(), "stop them all (old:7070)") {
		t.Errorf("it logged: %s", &log)
	}
}

func TestAMigrationThatFailsLeavesFormat1AsItWas(t *testing.T) {
	url := loadFormat1(t)
	check(t, pgtest.Query(url, `DELETE FROM timerd_nodes; ALTER TABLE timerd_cluster ADD CONSTRAINT last_step CHECK (version = 1)`))
	if _, err := Open(t.Context(), url, Options{}); !strings.Contains(fmt.Sprint(err), "last_step") {
		t.Fatalf("Open returned %v", err)
	}
	check(t, pgtest.Query(url, oldRenewSQL))
	if query[int](t, url, oldFenceSQL) != 4 {
		t.Error("the epochs changed")
	}

	check(t, pgtest.Query(url, `ALTER TABLE timerd_cluster DROP CONSTRAINT last_step`))
	owner := newRole(t, url)
	config, err := parseURL(owner, false)
	check(t, err)
	for _, table := range tables {
		check(t, pgtest.Query(url, "ALTER TABLE IF EXISTS "+table+" OWNER TO "+quote(config.User)))
	}
	if advice := followAdvice(t, url, newRole(t, url)); len(advice) != 2 {
		t.Errorf("a role that does not own the tables was told %q", advice)
	}
}
