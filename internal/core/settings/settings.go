// Package settings checks and changes a queue's settings. A QueueSettings that it returns is never changed again.
package settings

import (
	"cmp"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/core/record"
	"github.com/timerd/timerd/internal/refusal"
)

const (
	defaultMinBackoffMs = 1000
	defaultMaxBackoffMs = 5 * 60 * 1000

	minRate = 1.0 / (365 * 24 * 3600) // one a year
	maxRate = 1e9
)

// Merge returns old, which may be nil, with a request's changes. It returns nil if nothing is left set.
// The reply is what to tell the caller: it is redacted, but for a secret that has just been made.
func Merge(old *pb.QueueSettings, req *pb.ConfigureRequest, now time.Time) (merged, reply *pb.QueueSettings, err *refusal.Error) {
	merged, change := new(pb.QueueSettings), cmp.Or(req.Settings, new(pb.QueueSettings))
	proto.Merge(merged, old)
	for _, name := range req.Clear {
		switch field := merged.ProtoReflect().Descriptor().Fields().ByName(protoreflect.Name(name)); {
		case field == nil:
			return nil, nil, refusal.Invalid("clear names %.40q, which is not a queue's setting", name)
		case change.ProtoReflect().Has(field):
			return nil, nil, refusal.Invalid("%s is both set and cleared", name)
		default:
			merged.ProtoReflect().Clear(field)
		}
	}
	webhook, madeSecret := merged.Webhook, ""
	if change.Webhook != nil {
		if webhook, madeSecret, err = mergeWebhook(webhook, change.Webhook, now); err != nil {
			return nil, nil, err
		}
	}
	merged.Webhook = nil
	proto.Merge(merged, change)
	merged.Webhook = webhook
	merged.ProtoReflect().SetUnknown(nil) // only what this version understands is stored
	if err := check(merged); err != nil {
		return nil, nil, err
	}
	if reply = Redacted(merged); madeSecret != "" {
		reply.Webhook.Secret = madeSecret
	}
	if merged.SizeVT() == 0 {
		merged = nil
	}
	return merged, reply, nil
}

func check(s *pb.QueueSettings) *refusal.Error {
	for name, ms := range map[string]int64{"min_backoff_ms": s.GetMinBackoffMs(), "max_backoff_ms": s.GetMaxBackoffMs(), "keep_ended_ms": s.GetKeepEndedMs()} {
		if err := CheckDuration(name, ms); err != nil {
			return err
		}
	}
	switch rate := s.GetRate(); {
	case rate != 0 && !(minRate <= rate && rate <= maxRate): // NaN too
		return refusal.Invalid("rate is %g a second; it must be from one a year to %g a second, or 0 for no limit", rate, maxRate)
	case rate == 0 && s.GetBurst() != 0:
		return refusal.Invalid("burst applies only with a rate; set a rate, or set burst to 0")
	case s.GetMaxBackoffMs() != 0 && s.GetMinBackoffMs() > s.GetMaxBackoffMs():
		return refusal.Invalid("min_backoff_ms is %d, which is more than max_backoff_ms, %d", s.GetMinBackoffMs(), s.GetMaxBackoffMs())
	}
	return nil
}

// CheckDuration refuses a number of milliseconds that is negative or over 100 years.
func CheckDuration(field string, ms int64) *refusal.Error {
	if ms < 0 || ms > record.MaxDurationMs {
		return refusal.Invalid("%s is %d; it must be from 0 to %d (100 years)", field, ms, int64(record.MaxDurationMs))
	}
	return nil
}

// Backoff returns the first and the longest wait before a retry. A default gives way to the bound that is set.
func Backoff(s *pb.QueueSettings) (minMs, maxMs int64) {
	maxMs = cmp.Or(s.GetMaxBackoffMs(), max(defaultMaxBackoffMs, s.GetMinBackoffMs()))
	return cmp.Or(s.GetMinBackoffMs(), min(defaultMinBackoffMs, maxMs)), maxMs
}

// Redacted returns a copy that may be shown to a reader, or nil for nil.
func Redacted(s *pb.QueueSettings) *pb.QueueSettings {
	if s = proto.CloneOf(s); s.GetWebhook() != nil {
		s.Webhook = redactWebhook(s.Webhook)
	}
	return s
}
