package queue

import (
	"cmp"
	"fmt"
	"math"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/core/record"
	"github.com/timerd/timerd/internal/refusal"
)

const (
	horizonMs  = record.MaxDurationMs
	earliestMs = 978_307_200_000 // the start of 2001
	maxCron    = 512
	maxReason  = 1 << 10
)

// Limits bound what clients may store. A zero field means its default.
type Limits struct {
	ID        int   // bytes
	QueueName int   // bytes
	Payload   int   // bytes
	Queues    int   // with a timer, a watcher or a pause
	Memory    int64 // bytes for timers; no limit by default
	Frozen    int64 // bytes in the store for frozen timers; no limit by default
}

// WithDefaults fills in the zero fields.
func (l Limits) WithDefaults() Limits {
	return Limits{
		ID:        cmp.Or(l.ID, pb.DefaultMaxID),
		QueueName: cmp.Or(l.QueueName, pb.DefaultMaxQueue),
		Payload:   cmp.Or(l.Payload, pb.DefaultMaxPayload),
		Queues:    cmp.Or(l.Queues, pb.DefaultMaxQueues),
		Memory:    cmp.Or(l.Memory, math.MaxInt64),
		Frozen:    cmp.Or(l.Frozen, math.MaxInt64),
	}
}

// Validate refuses limits that a timer or a reply has no room for.
func (l Limits) Validate() error {
	for _, limit := range []struct {
		flag        string
		value, most int
	}{
		{"--max-id", l.ID, record.MaxName},
		{"--max-queue-name", l.QueueName, record.MaxName},
		{"--max-payload", l.Payload, 3 << 20},
		{"--max-queues", l.Queues, 1 << 20},
	} {
		if limit.value < 0 || limit.value > limit.most {
			return fmt.Errorf("%s is %d; it must be from 1 to %d", limit.flag, limit.value, limit.most)
		}
	}
	return nil
}

func (l *Limits) checkQueue(name string) *refusal.Error {
	return checkName("queue", name, l.QueueName, "--max-queue-name")
}

func (l *Limits) checkID(id string) *refusal.Error { return checkName("id", id, l.ID, "--max-id") }

// CheckID returns the error, if any, that an id would meet on any node.
func (n *Node) CheckID(id string) *refusal.Error { return n.limits.checkID(id) }

func checkName(field, name string, limit int, flag string) *refusal.Error {
	switch {
	case name == "":
		return refusal.Invalid("%s is required", field)
	case len(name) > limit:
		return refusal.Invalid("%s is %d bytes; the limit is %d (%s)", field, len(name), limit, flag)
	case printableASCII(name):
		return nil
	case !utf8.ValidString(name):
		return refusal.Invalid("%s %.24q is not UTF-8", field, name)
	case strings.ContainsFunc(name, unicode.IsControl):
		return refusal.Invalid("%s %.24q has a control character", field, name)
	}
	return nil
}

func printableASCII(s string) bool {
	for i := range len(s) {
		if s[i]-' ' > '~'-' ' {
			return false
		}
	}
	return true
}

func (l *Limits) checkPayload(payload []byte) *refusal.Error {
	if len(payload) > l.Payload {
		return refusal.Invalid("payload is %d bytes; the limit is %d (--max-payload)", len(payload), l.Payload)
	}
	return nil
}

func (tx *txn) checkInstantIfSet(field string, ms int64) *refusal.Error {
	if ms == 0 {
		return nil
	}
	return tx.checkInstant(field, ms)
}

func (tx *txn) checkInstant(field string, ms int64) *refusal.Error {
	if ms < earliestMs {
		return refusal.Invalid("%s is %d, which is before 2001; give milliseconds since the Unix epoch, not seconds", field, ms)
	}
	if latest := tx.wallMs(tx.now) + horizonMs; ms > latest {
		return refusal.Invalid("%s is %d; the limit is 100 years ahead (%s), in milliseconds since the Unix epoch",
			field, ms, time.UnixMilli(latest).UTC().Format(time.DateOnly))
	}
	return nil
}

// clip keeps what fits of a text, as text that protobuf accepts.
func clip(text string, bytes int) string {
	return strings.ToValidUTF8(text[:min(len(text), bytes)], "")
}
