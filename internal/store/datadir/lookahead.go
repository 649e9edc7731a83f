package datadir

import "context"

const (
	runBytes  = 256 << 10
	runsAhead = 3
)

// A lookahead carries records from the goroutine that reads and checks them to
// the one that applies them, so that neither waits for the other.
type lookahead struct {
	ctx           context.Context
	run           *run
	filled, empty chan *run
}

// A run is consecutive records, which change goroutine together.
type run struct {
	first uint64
	bytes []byte
	ends  []int
}

// readAhead calls read on another goroutine, and visits the records that it adds on this one.
func readAhead(ctx context.Context, visit visitor, read func(*lookahead) error) error {
	ctx, cancel := context.WithCancel(ctx)
	a := &lookahead{ctx: ctx, run: new(run), filled: make(chan *run, runsAhead), empty: make(chan *run, runsAhead)}
	for range runsAhead - 1 {
		a.empty <- new(run)
	}
	var readErr error
	go func() {
		defer close(a.filled)
		if readErr = read(a); readErr == nil {
			a.filled <- a.run
		}
	}()
	defer func() {
		cancel()
		for range a.filled { // until the reader has let go of the files
		}
	}()
	for r := range a.filled {
		if err := r.visit(ctx, visit); err != nil {
			return err
		}
		r.bytes, r.ends = r.bytes[:0], r.ends[:0]
		a.empty <- r
	}
	return readErr
}

func (r *run) visit(ctx context.Context, visit visitor) error {
	start := 0
	for i, end := range r.ends {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := visit(r.first+uint64(i), r.bytes[start:end:end]); err != nil {
			return err
		}
		start = end
	}
	return ctx.Err()
}

// add copies a record.
func (a *lookahead) add(seq uint64, record []byte) error {
	return a.addFrom(seq, func(b []byte) ([]byte, error) { return append(b, record...), nil })
}

// addFrom adds the record that appendRecord appends to its argument.
func (a *lookahead) addFrom(seq uint64, appendRecord func([]byte) ([]byte, error)) error {
	r := a.run
	b, err := appendRecord(r.bytes)
	if err != nil {
		return err
	}
	r.first, r.bytes, r.ends = seq-uint64(len(r.ends)), b, append(r.ends, len(b))
	if len(b) < runBytes {
		return nil
	}
	a.filled <- r // never blocks: it has room for every run
	select {
	case a.run = <-a.empty:
		return nil
	case <-a.ctx.Done():
		return a.ctx.Err()
	}
}
