package client

import (
	"slices"
	"time"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/batch"
)

// keepExtending restarts the ack timeout of everything held, often enough that one round may be lost.
func (w *consumer) keepExtending() {
	trouble := outage{consumer: w, what: "extend firings"}
	tick := time.NewTicker(w.ackTimeout / 3)
	defer tick.Stop()
	for {
		select {
		case <-w.connected.Done():
			return
		case <-tick.C:
		case <-w.extendNow:
		}
		switch err := w.extend(); {
		case w.connected.Err() != nil:
			return
		case err == nil:
			trouble.end()
		case !temporary(err):
			w.fail(err)
		case trouble.wait(w.connected, err) == nil:
			w.extendNow.send()
		}
	}
}

func (w *consumer) extend() (err error) {
	var receipts []receipt
	w.mu.Lock()
	for d := range w.held.all() {
		if d.stage != acking {
			receipts = append(receipts, d.receipt)
		}
	}
	w.mu.Unlock()

	req := &pb.ExtendRequest{Queue: w.queue, Consumer: w.name, Draining: w.accepting.Err() != nil}
	for _, sent := range w.client.submitReceipts(batch.Extends, req, receipts) {
		switch got := w.client.await(w.connected, sent.call); {
		case got.err != nil:
			err = got.err
		case got.extended != nil:
			w.abandon(got.extended)
		}
	}
	return err
}

// abandon cancels the handlers of revoked firings, and takes stale ones out of line.
// A handler whose firing is only stale runs on, and it is still extended: it may yet be revoked.
func (w *consumer) abandon(resp *pb.ExtendResponse) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, r := range resp.Revoked {
		if d := w.find(r, running); d != nil {
			d.cancel(ErrRevoked)
		}
	}
	for _, r := range resp.Stale {
		if d := w.find(r, waiting); d != nil {
			d.stage = stale
			w.release(d)
		}
	}
	w.line = slices.DeleteFunc(w.line, func(d *delivery) bool { return d.stage == stale })
}

// find returns the delivery that r names, if it is at that stage and no redelivery has replaced it.
// w.mu is held.
func (w *consumer) find(r *pb.Receipt, at stage) *delivery {
	d := w.held.find(firingKey{r.Id, r.Generation})
	if d == nil || d.delivery != r.Delivery || d.stage != at {
		return nil
	}
	return d
}
