package postgres

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/timerd/timerd/internal/pgtest"
	"github.com/timerd/timerd/internal/store/journal"
	"github.com/timerd/timerd/internal/store/journal/journaltest"
	"github.com/timerd/timerd/internal/store/lease"
)

const someoneWaitsForALock = `SELECT count(*) >= %d FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'`

func ignore(uint64, []byte) error { return nil }

// filled acquires an empty partition and appends records 1 to last.
func filled(t testing.TB, node *Lease, partition int, last uint64) *Log {
	t.Helper()
	log := acquire(t, node, partition)
	journaltest.Expect(t, log, 1, 0)
	journaltest.Append(t, log, 1, last, 10)
	return log
}

func sealed(seq uint64) func() []byte { return func() []byte { return journaltest.Record(seq, 10) } }

// depose ends a lease behind its holder's back.
func depose(t *testing.T, url string, node *Lease) {
	check(t, pgtest.Query(url, fmt.Sprintf(`DELETE FROM timerd_nodes WHERE id = %d`, node.ID())))
}

func TestContract(t *testing.T) {
	node, partitions := newNode(t, pgtest.Shared(t).Database(t)), 0
	newStore := func(t *testing.T) journaltest.Opener {
		partitions++
		return func() journal.Log { return acquire(t, node, partitions) }
	}
	journaltest.Run(t, newStore)
	journaltest.RunBlobs(t, newStore)
}

func TestDeposedOwnerIsFenced(t *testing.T) {
	url := pgtest.Shared(t).Database(t)
	old, successor := newNode(t, url), newNode(t, url)
	appending, truncating, kept := filled(t, old, 0, 2), filled(t, old, 1, 2), filled(t, old, 2, 2)

	_, err := tryAcquire(t, successor, 0)
	expectError(t, err, lease.ErrTaken)
	depose(t, url, old)
	taken := []*Log{acquire(t, successor, 0), acquire(t, successor, 1)}

	expectError(t, truncating.Truncate(t.Context(), 2), ErrFenced)
	// In one statement, each record has its own fate.
	requests := []*appendRequest{
		{log: appending, seq: 3, record: []byte("x"), done: make(chan error, 1)},
		{log: kept, seq: 3, record: journaltest.Record(3, 10), done: make(chan error, 1)},
	}
	old.store.commit(requests)
	expectError(t, <-requests[0].done, ErrFenced)
	check(t, <-requests[1].done)
	journaltest.Expect(t, acquire(t, successor, 2), 1, 3)

	for _, log := range taken {
		journaltest.Expect(t, log, 1, 2)
	}
	check(t, appending.Close())
	journaltest.Append(t, taken[0], 3, 3, 10)
	_, err = tryAcquire(t, old, 5)
	expectError(t, err, lease.ErrTaken)
	expectError(t, old.Renew(t.Context(), lease.Offer{}), lease.ErrEvicted)
	expectError(t, kept.Held(), lease.ErrEvicted)
}

func TestTakeoverWaitsForAnAppendInProgress(t *testing.T) {
	url := pgtest.Shared(t).Database(t) + "&default_transaction_isolation=serializable" // which timerd must overrule
	old, successor := newNode(t, url), newNode(t, url)
	log := filled(t, old, 0, 1)

	// An uncommitted row with the same key holds the append up, after it has passed the fence.
	blocker, err := pgx.Connect(t.Context(), url)
	check(t, err)
	_, err = blocker.Exec(t.Context(), `BEGIN; INSERT INTO timerd_journal (partition, epoch, seq, record) VALUES (0, 0, 2, '')`)
	check(t, err)

	var racing sync.WaitGroup
	var taken lease.Log
	var appendErr, acquireErr error
	racing.Go(func() { appendErr = log.Append(t.Context(), 2, journaltest.Record(2, 10)) })
	await(t, url, fmt.Sprintf(someoneWaitsForALock, 1))
	depose(t, url, old)
	racing.Go(func() { taken, acquireErr = tryAcquire(t, successor, 0) })
	await(t, url, fmt.Sprintf(someoneWaitsForALock, 2))
	check(t, blocker.Close(t.Context()))
	racing.Wait()
	check(t, errors.Join(appendErr, acquireErr))
	journaltest.Expect(t, taken, 1, 2)
}

func TestARecordGrowsWhileItWaitsForAnotherPartitionsCommit(t *testing.T) {
	t.Parallel()
	url := pgtest.Shared(t).Database(t)
	node := newNode(t, url)
	ahead := filled(t, node, 0, 0)
	writer := journal.NewWriter(filled(t, node, 1, 0), 0, func(err error) { t.Error(err) })
	defer writer.Close()

	blocker, err := pgx.Connect(t.Context(), url)
	check(t, err)
	_, err = blocker.Exec(t.Context(), `BEGIN; INSERT INTO timerd_journal (partition, epoch, seq, record) VALUES (0, 0, 1, '')`)
	check(t, err)
	committed := make(chan error)
	go func() { committed <- ahead.Append(t.Context(), 1, nil) }()
	for range 3 {
		await(t, url, fmt.Sprintf(someoneWaitsForALock, 1))
		writer.Add([]byte("x"))
		writer.Flush()
	}
	check(t, blocker.Close(t.Context()))
	check(t, errors.Join(<-committed, writer.Wait(t.Context(), writer.Tail())))
	if records := query[string](t, url, `SELECT string_agg(encode(record, 'escape'), ',') FROM timerd_journal WHERE partition = 1`); records != "xxx" {
		t.Errorf("the records are %s", records)
	}
}

func TestEvictionSparesANodeThatRenewedAndBreaksTheLocksOfOneThatDidNot(t *testing.T) {
	url := pgtest.Shared(t).Database(t)
	frozen, successor := newNode(t, url), newNode(t, url)
	filled(t, frozen, 0, 1)
	conn, err := frozen.store.pool.Acquire(t.Context())
	check(t, err)
	defer conn.Release()
	_, err = conn.Value().Exec(t.Context(), `SET idle_in_transaction_session_timeout = 0; BEGIN; SELECT FROM timerd_partitions FOR SHARE`)
	check(t, err)

	check(t, frozen.Renew(t.Context(), lease.Offer{}))
	for renewals, want := range []bool{false, true} {
		evicted, err := successor.store.Evict(t.Context(), lease.Node{ID: frozen.ID(), Renewals: int64(renewals)})
		if check(t, err); evicted != want {
			t.Fatalf("having seen %d of 1 renewals, evicted is %v", renewals, evicted)
		}
	}
	journaltest.Expect(t, acquire(t, successor, 0), 1, 1)
}

// age makes it seem that the last renewal was that long ago. The time has no
// monotonic reading, so only the wall clock shows it, as after a suspend.
func age(node *Lease, by time.Duration) { node.setRenewed(time.Now().Round(0).Add(-by)) }

func TestALeaseThatHasJustRunOutPausesItsLogs(t *testing.T) {
	url := pgtest.Shared(t).Database(t)
	node := newNode(t, url)
	log := filled(t, node, 0, 1)
	for seq, want := range []error{nil, lease.ErrEvicted} {
		age(node, node.duration-node.duration/50)
		if err := log.Held(); !journal.IsPaused(err) {
			t.Fatalf("Held returned %v", err)
		}
		journaltest.Append(t, log, uint64(seq+2), uint64(seq+2), 10)
		answer := make(chan error)
		go func() { answer <- journal.AwaitHeld(t.Context(), log) }()
		if want != nil {
			depose(t, url, node)
		}
		expectError(t, node.Renew(t.Context(), lease.Offer{}), want)
		expectError(t, <-answer, want)
	}
}

func TestALeaseThatRanOutLongAgoEndsItsLogsForGood(t *testing.T) {
	node := newNode(t, pgtest.Shared(t).Database(t))
	log := filled(t, node, 0, 1)
	age(node, node.duration+lease.MaxPause)
	expectError(t, log.Held(), lease.ErrLapsed)
	check(t, node.Renew(t.Context(), lease.Offer{}))
	check(t, node.Held())
	expectError(t, log.Append(t.Context(), 2, nil), lease.ErrLapsed)
}

func TestARenewalThatIsAnsweredLateStillCounts(t *testing.T) {
	t.Parallel()
	server := pgtest.Shared(t)
	link := server.Proxy(t)
	registered, err := mustOpen(t, pgtest.Via(server.Database(t), link.Addr())).Register(t.Context(), "node", 300*time.Millisecond, lease.Offer{})
	check(t, err)
	node := registered.(*Lease)
	link.Blackhole()
	sent := time.Now()
	expectError(t, node.Renew(t.Context(), lease.Offer{}), context.DeadlineExceeded)
	waiting, restored := node.state.Load(), time.Now()
	link.Restore()
	<-waiting.replaced
	if renewed := node.state.Load().renewed; renewed.Before(sent) || !renewed.Before(restored) {
		t.Errorf("the lease counts from %v, but the renewal was sent at %v", renewed, sent)
	}
}

func TestARecordWhoseAnswerWasLostIsStoredOnce(t *testing.T) {
	node := newNode(t, pgtest.Shared(t).Database(t))
	log := filled(t, node, 0, 1)
	check(t, node.store.append(t.Context(), log, 2, sealed(2)))
	journaltest.Append(t, log, 2, 3, 10)
	journaltest.Expect(t, acquire(t, node, 0), 1, 3)
}

func TestMissingRecordsAreNoticed(t *testing.T) {
	url := pgtest.Shared(t).Database(t)
	node := newNode(t, url)
	filled(t, node, 0, 3)
	check(t, filled(t, node, 1, 2).Truncate(t.Context(), 2))
	shortened := filled(t, node, 2, 2)
	check(t, pgtest.Query(url, `DELETE FROM timerd_journal WHERE seq = 2`))

	expectError(t, acquire(t, node, 0).Replay(t.Context(), ignore), ErrDamaged)
	expectError(t, acquire(t, node, 1).Replay(t.Context(), ignore), ErrDamaged)
	expectError(t, shortened.Append(t.Context(), 3, nil), ErrFenced)
}

func TestTableStaysBoundedUnderChurn(t *testing.T) {
	url := pgtest.Shared(t).Database(t)
	log, record := filled(t, newNode(t, url), 0, 0), journaltest.Record(0, 128<<10)
	const perRound = 140 // more than one sweep's rows, and more than vacuum waits for
	for round := range uint64(3) {
		for i := range uint64(perRound) {
			check(t, log.Append(t.Context(), round*perRound+i+1, record))
		}
		check(t, log.Truncate(t.Context(), (round+1)*perRound))
		await(t, url, fmt.Sprintf(`SELECT pg_stat_get_vacuum_count(reltoastrelid) > %d FROM pg_class WHERE relname = 'timerd_journal'`, round))
	}
	var rows, size int
	check(t, pgtest.Query(url, `SELECT count(*), pg_total_relation_size('timerd_journal') FROM timerd_journal`, &rows, &size))
	if limit := 5 * perRound * len(record) / 2; rows != 1 || size > limit {
		t.Errorf("%d rows take %d bytes, want 1 in at most %d", rows, size, limit)
	}
}

func TestOnlyReplicatedAppendsSucceedAndTheySurviveFailover(t *testing.T) {
	t.Parallel()
	primary := pgtest.New(t)
	standby := primary.Standby(t)
	direct := primary.URL("postgres")
	check(t, primary.Exec(`ALTER DATABASE postgres SET synchronous_commit = off`)) // which timerd must overrule
	// The standby is named first, and must be passed over.
	node := newNode(t, pgtest.Via(direct, standby.Addr(), primary.Addr()))
	log := filled(t, node, 0, 3)

	standby.Stop()
	result := make(chan error)
	go func() { result <- node.store.append(t.Context(), log, 4, sealed(4)) }()
	await(t, direct, `SELECT count(pg_cancel_backend(pid)) > 0 FROM pg_stat_activity WHERE wait_event = 'SyncRep'`)
	if err := <-result; !strings.Contains(fmt.Sprint(err), "synchronous replication") {
		t.Fatalf("a commit that no standby has returned %v", err)
	}

	// The record is in the table now, and sending it again must still wait for the standby.
	go func() { result <- node.store.append(t.Context(), log, 4, sealed(4)) }()
	await(t, direct, `SELECT count(pg_cancel_backend(pid)) > 0 FROM pg_stat_activity WHERE wait_event = 'SyncRep'`)
	if err := <-result; err == nil {
		t.Fatal("a second try that no standby has succeeded")
	}

	primary.Crash()
	check(t, standby.Restart())
	check(t, standby.Promote())
	if node.Renew(t.Context(), lease.Offer{}) == nil {
		t.Fatal("renewed on a connection to the old primary")
	}
	check(t, node.Renew(t.Context(), lease.Offer{}))
	log = acquire(t, node, 0)
	journaltest.Expect(t, log, 1, 3)
	journaltest.Append(t, log, 4, 4, 10)
}

// Each writer is a partition; a size of 2200 is its part of a batch of 500 operations.
func BenchmarkAppend(b *testing.B) {
	for _, load := range []struct{ writers, size int }{{1, 100}, {5, 2200}, {16, 2200}, {16, 8800}, {1, 32 << 10}} {
		b.Run(fmt.Sprintf("%dx%d", load.writers, load.size), func(b *testing.B) {
			node, record := newNode(b, pgtest.Shared(b).Database(b)), journaltest.Record(0, load.size)
			var logs []*Log
			for partition := range load.writers {
				logs = append(logs, filled(b, node, partition, 0))
			}
			b.SetBytes(int64(load.writers * load.size))
			for seq := uint64(1); b.Loop(); seq++ {
				var appending sync.WaitGroup
				for _, log := range logs {
					appending.Go(func() {
						if err := log.Append(b.Context(), seq, record); err != nil {
							b.Error(err)
						}
					})
				}
				appending.Wait()
			}
		})
	}
}
