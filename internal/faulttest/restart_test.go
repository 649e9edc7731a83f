package faulttest

import (
	"slices"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	pb "github.com/timerd/timerd/api/timerd/v1"
)

// firesAfter checks that exactly these timers of queue q are sent after d, and none sooner. It acks them.
func (m *machine) firesAfter(d time.Duration, ids ...string) []*pb.Firing {
	m.Helper()
	if d > 0 {
		m.pass(d - time.Millisecond)
		if early := m.take("q"); len(early) > 0 {
			m.Fatalf("%v fired early", early)
		}
		m.pass(time.Millisecond)
	}
	firings, ack := m.take("q"), &pb.AckRequest{Queue: "q"}
	var fired []string
	for _, f := range firings {
		fired, ack.Receipts = append(fired, f.Id), append(ack.Receipts, receiptOf(f))
	}
	if slices.Sort(fired); !slices.Equal(fired, ids) {
		m.Fatalf("%v fired after %v, want %v", fired, m.elapsed(), ids)
	}
	m.call(&pb.BatchRequest{Acks: []*pb.AckRequest{ack}})
	return firings
}

func (m *machine) wantStop(id string, want pb.Outcome) {
	m.Helper()
	if got := m.stop("q", id); got != want {
		m.Errorf("stopping %s: %v, want %v", id, got, want)
	}
}

func TestRestartsKeepDeadlines(t *testing.T) {
	onMachine(t, func(m *machine) {
		m.boot()
		m.schedule(in("q", "delay", time.Minute), at("q", "instant", m.wall().Add(time.Minute)))
		for range 2 {
			m.pass(15 * time.Second)
			m.restartAfter(5 * time.Second)
		}
		m.firesAfter(20*time.Second, "delay", "instant")
	})
}

func TestAfterRecoveryOnlyWhatWasDueIsTooLate(t *testing.T) {
	onMachine(t, func(m *machine) {
		m.boot()
		m.schedule(in("q", "overdue", time.Second), in("q", "due later", 3*time.Second))
		m.restartAfter(2 * time.Second)
		m.pass(2 * time.Second)
		m.wantStop("overdue", tooLate)
		m.wantStop("due later", inTime)
		m.firesAfter(0, "overdue")
	})
}

func TestSettingTheClockMovesInstantsAndNotDelays(t *testing.T) {
	for _, step := range []time.Duration{time.Hour, -time.Hour} {
		for _, restart := range []bool{false, true} {
			t.Run(step.String()+map[bool]string{true: " and restart"}[restart], func(t *testing.T) {
				onMachine(t, func(m *machine) {
					m.boot()
					m.schedule(in("q", "delay", 30*time.Minute), at("q", "instant", m.wall().Add(2*time.Hour)))
					m.stepped.Add(step)
					m.pass(time.Minute) // no call is made: the node must notice by itself
					if restart {
						m.restartAfter(time.Minute)
					}
					m.firesAfter(30*time.Minute-m.elapsed(), "delay")
					m.firesAfter(2*time.Hour-step-m.elapsed(), "instant")
				})
			})
		}
	}
}

func TestASentTimerStaysTooLateWhenTheClockIsSetBack(t *testing.T) {
	for name, whileDown := range map[string]bool{"while running": false, "while down": true} {
		t.Run(name, func(t *testing.T) {
			onMachine(t, func(m *machine) {
				m.boot()
				m.schedule(at("q", "instant", m.wall().Add(time.Minute)), in("q", "delay", time.Minute), in("q", "unsent", time.Hour))
				m.pass(time.Minute)
				if sent := m.take("q"); len(sent) != 2 {
					m.Fatalf("sent %v", sent)
				}
				if m.pass(time.Second); whileDown {
					m.losePower()
					m.stepped.Sub(time.Hour)
					m.boot()
				} else {
					m.stepped.Sub(time.Hour)
				}
				m.pass(time.Second)
				m.restartAfter(time.Second)
				m.wantStop("instant", tooLate)
				m.wantStop("delay", tooLate)
				m.wantStop("unsent", inTime)
			})
		})
	}
}

func TestBootingBeforeTheClockIsSetDelaysTimersOnlyByTheDowntime(t *testing.T) {
	onMachine(t, func(m *machine) {
		const wrong, downtime = 57 * 365 * 24 * time.Hour, time.Minute
		m.boot()
		m.pass(time.Minute)
		m.schedule(in("q", "delay", time.Hour), at("q", "instant", m.wall().Add(time.Hour)))
		m.pass(250 * time.Millisecond)
		m.losePower()
		m.pass(downtime)
		m.stepped.Sub(wrong)
		m.boot()
		m.pass(time.Minute)
		m.stepped.Add(wrong)
		m.firesAfter(time.Minute+time.Hour-m.elapsed(), "instant")
		m.firesAfter(downtime, "delay")
	})
}

func TestOneNodesWrongClockMovesNoDelayForItsSuccessor(t *testing.T) {
	for _, step := range []time.Duration{time.Hour, -time.Hour} {
		t.Run(step.String(), func(t *testing.T) {
			onMachine(t, func(m *machine) {
				m.clockError = time.Second
				m.boot()
				m.schedule(in("q", "delay", 10*time.Minute))
				m.pass(time.Minute)
				m.stepped.Store(step)
				m.pass(100 * time.Millisecond)
				m.shutDown()
				m.stepped.Store(0)
				m.boot()
				m.firesAfter(10*time.Minute-m.elapsed(), "delay")
			})
		})
	}
}

func TestNumbersAreNotReusedAfterAnOldBackupIsRestored(t *testing.T) {
	onMachine(t, func(m *machine) {
		fire := func() *pb.Firing {
			m.schedule(in("q", "t", 0))
			return m.firesAfter(0, "t")[0]
		}
		m.boot()
		m.losePower()
		backup := m.disk.files.CrashClone(vfs.CrashCloneCfg{})
		m.boot()
		m.pass(time.Second)
		before := fire()
		m.shutDown()
		m.disk = newDisk(backup, 1)
		m.boot()
		if after := fire(); after.Generation <= before.Generation || after.Delivery <= before.Delivery {
			m.Errorf("%v came after %v", after, before)
		}
	})
}

func heartbeat(id string) *pb.ScheduleRequest {
	return with(in("q", id, 10*time.Second), nil, &pb.Options{GraceMs: 30_000})
}

func TestGraceLetsHeartbeatsBeRenewedAfterAnOutage(t *testing.T) {
	onMachine(t, func(m *machine) {
		m.boot()
		m.schedule(heartbeat("alive"), heartbeat("gone"), in("q", "no grace", 10*time.Second))
		m.restartAfter(time.Hour)
		m.firesAfter(0, "no grace")
		m.pass(29 * time.Second)
		m.schedule(heartbeat("alive"))
		m.firesAfter(time.Second, "gone")
		m.firesAfter(9*time.Second, "alive")
	})
}

func TestGraceCountsFromTheEndOfASlowRecovery(t *testing.T) {
	onMachine(t, func(m *machine) {
		m.boot()
		m.schedule(heartbeat("gone"))
		m.beforeAppend(func([]byte) { time.Sleep(time.Minute) })
		m.restartAfter(time.Hour)
		m.beforeAppend(func([]byte) {})
		m.firesAfter(30*time.Second, "gone")
	})
}

func TestRestartsCannotRenewAGraceForEver(t *testing.T) {
	onMachine(t, func(m *machine) {
		m.boot()
		m.schedule(heartbeat("gone"))
		m.restartAfter(time.Hour)
		m.pass(10 * time.Second)
		m.restartAfter(10 * time.Second)
		m.firesAfter(10*time.Second, "gone")
	})
}
