package queue

import "github.com/timerd/timerd/internal/core/record"

// largePayload is worth passing to the journal by itself, to save copying it into a draft first.
const largePayload = 1 << 10

// A draft is what a txn has to tell one partition's journal when it unlocks.
type draft struct {
	p       *partition
	queue   *queue   // the last that ops names
	ops     []byte   // encoded
	parts   [][]byte // pieces of ops up to cut, and the large payloads between them
	cut     int
	changed []*timer // to stamp with their record

	// reported means that a reply will tell of this partition, so all that has been
	// logged so far must be durable first, even if this txn changed nothing.
	reported bool
	sending  uint64 // the last record that a firing has to wait for
}

func (tx *txn) draftFor(p *partition) *draft {
	d := &tx.drafts[p.number]
	if d.p == nil {
		d.p = p
		tx.drafted = append(tx.drafted, d)
	}
	return d
}

// change notes that tb is changing, and t if it is not nil. It returns where
// to append the operation, or nil when there is no journal or this is replay.
func (tx *txn) change(tb *table, t *timer) *draft {
	if tx.touch(tb); tb.p.writer == nil {
		return nil
	}
	d := tx.draftFor(tb.p)
	if q := tb.s.q; d.queue != q {
		d.queue, d.ops = q, record.AppendQueue(d.ops, q.name)
	}
	if t != nil {
		d.changed = append(d.changed, t)
	}
	return d
}

// put keeps the payload until unlock.
func (d *draft) put(id string, s record.Status, payload []byte) {
	d.ops = record.AppendPut(d.ops, id, s, len(payload))
	if len(payload) < largePayload {
		d.ops = append(d.ops, payload...)
		return
	}
	d.parts, d.cut = append(d.parts, d.ops[d.cut:], payload), len(d.ops)
}

// log adds the drafts to their journals, in memory.
func (tx *txn) log() {
	for _, d := range tx.drafted {
		p := d.p
		if p.writer != nil {
			p.maybeLogClock(tx.n)
			if len(d.ops) > 0 {
				d.parts = append(d.parts, d.ops[d.cut:])
				for _, part := range d.parts {
					tx.logged += int64(len(part))
				}
				stamp := uint16(p.append(d.parts...))
				for _, t := range d.changed {
					t.Value.stamp = stamp
				}
			}
			if d.reported {
				tx.commit.need(p, p.tail())
			} else if d.sending != 0 {
				tx.commit.need(p, max(d.sending, p.headerAt.Load()))
			}
		}
		clear(d.parts)
		clear(d.changed)
		*d = draft{ops: d.ops[:0], parts: d.parts[:0], changed: d.changed[:0]}
	}
	tx.drafted = tx.drafted[:0]
}
