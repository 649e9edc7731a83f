package limit

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

var start = time.Unix(1_800_000_000, 0)

// Three borrowers with endless backlogs use each loan up to PermitLife late.
func TestLoansKeepToTheRateInEverySpanAndAreShared(t *testing.T) {
	for _, perSecond := range []float64{50, 1000, 50_000} {
		t.Run(fmt.Sprint(perSecond), func(t *testing.T) {
			const seconds = 2
			l, random := NewLender(start, Limits{Rate: perSecond}), rand.New(rand.NewPCG(1, 2))
			next, got := []time.Duration{0, 0, 0}, make([]float64, 3)
			var sent []time.Duration
			for now := time.Duration(0); now < seconds*time.Second; now = slices.Min(next) {
				i := slices.Index(next, now)
				loan := l.Lend(start.Add(now), Request{Borrower: uint64(i), Wanted: 10_000})
				next[i] = now + loan.Wait + 100*time.Microsecond
				if random.IntN(20) == 0 {
					next[i] += time.Duration(random.Int64N(int64(PermitLife)))
				}
				got[i] += float64(loan.Permits)
				sent = append(sent, slices.Repeat(next[i:i+1], loan.Permits)...)
			}
			slices.Sort(sent)
			least := 0.0 // of sends so far less their allowance
			for i, at := range sent {
				ahead := float64(i) - perSecond*at.Seconds()
				if least = min(least, ahead); ahead+1-least > perSecond/10 {
					t.Fatalf("at %v, a span is %.1f over the rate", at, ahead+1-least)
				}
			}
			if float64(len(sent)) < 0.95*perSecond*seconds || slices.Min(got) < slices.Max(got)/2 {
				t.Errorf("the borrowers got %v", got)
			}
		})
	}
}

func TestRoomInFlightGoesToWhoeverHasWaitedLongest(t *testing.T) {
	l, now := NewLender(start, Limits{InFlight: 2}), start
	for i, step := range []struct {
		after   time.Duration
		req     Request
		permits int
	}{
		{0, Request{Borrower: 1, Wanted: 5}, 2},
		{poll, Request{Borrower: 2, Wanted: 5}, 0},
		{poll, Request{Borrower: 1, Wanted: 5, InFlight: 1}, 0},
		{poll, Request{Borrower: 2, Wanted: 5}, 1},
		{poll, Request{Borrower: 1, Wanted: 5, InFlight: 1}, 0},
		{forgetAfter, Request{Borrower: 1, Wanted: 5, InFlight: 1}, 1}, // the other has died
	} {
		now = now.Add(step.after)
		if loan := l.Lend(now, step.req); loan.Permits != step.permits {
			t.Fatalf("step %d got %+v, want %d permits", i, loan, step.permits)
		}
	}
}

func TestANewOwnerStartsWithAnEmptyBucketAndListensFirst(t *testing.T) {
	l := NewLender(start, Limits{Rate: 1, Burst: 100, InFlight: 10})
	l.TakeOver(start, true)
	if loan := l.Lend(start, Request{Borrower: 1, Wanted: 100}); loan.Permits != 0 {
		t.Errorf("it lent %+v at once", loan)
	}
	if loan := l.Lend(start.Add(2*Refresh), Request{Borrower: 1, Wanted: 100}); loan.Permits != 1 || loan.Wait != time.Second-2*Refresh {
		t.Errorf("it then lent %+v", loan)
	}
}

func TestAnUnusedPermitGoesBackUnlessAnotherHasBeenLentSince(t *testing.T) {
	for lentSince, want := range map[bool]time.Duration{false: 0, true: 2*time.Second - PermitLife} {
		l := NewLender(start, Limits{Rate: 1})
		if l.Lend(start, Request{Borrower: 1, Wanted: 1}); lentSince {
			l.Lend(start, Request{Borrower: 2, Wanted: 1})
		}
		if loan := l.Lend(start.Add(PermitLife), Request{Borrower: 1, Wanted: 5, Unused: 1}); loan.Permits != 1 || loan.Wait.Round(time.Millisecond) != want {
			t.Errorf("got %+v, want a wait of %v", loan, want)
		}
	}
}
