package settings

import (
	"math"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	pb "github.com/timerd/timerd/api/timerd/v1"
)

func TestAChangeKeepsWhatItDoesNotName(t *testing.T) {
	old := &pb.QueueSettings{Rate: new(5.0), MaxAttempts: new(uint32(3)), KeepEndedMs: new(int64(9))}
	req := &pb.ConfigureRequest{Settings: &pb.QueueSettings{KeepEndedMs: new(int64(0))}, Clear: []string{"max_attempts"}}
	merged, reply, err := Merge(old, req, time.Now())
	if want := (&pb.QueueSettings{Rate: new(5.0), KeepEndedMs: new(int64(0))}); err != nil || !proto.Equal(merged, want) || !proto.Equal(reply, want) {
		t.Errorf("got %v and %v: %v", merged, reply, err)
	}
	if old.GetKeepEndedMs() != 9 {
		t.Error("the old settings were changed")
	}
	if merged, _, _ = Merge(merged, &pb.ConfigureRequest{Clear: []string{"rate", "keep_ended_ms"}}, time.Now()); merged != nil {
		t.Errorf("%v is left", merged)
	}
}

func TestBadSettingsAreRefusedByName(t *testing.T) {
	for want, req := range map[string]*pb.ConfigureRequest{
		"rate is NaN":              {Settings: &pb.QueueSettings{Rate: new(math.NaN())}},
		"rate is -1":               {Settings: &pb.QueueSettings{Rate: new(-1.0)}},
		"burst applies":            {Settings: &pb.QueueSettings{Burst: new(uint32(5))}},
		"keep_ended_ms is -1":      {Settings: &pb.QueueSettings{KeepEndedMs: new(int64(-1))}},
		"more than max_backoff_ms": {Settings: &pb.QueueSettings{MinBackoffMs: new(int64(2)), MaxBackoffMs: new(int64(1))}},
		"url is not UTF-8":         {Settings: &pb.QueueSettings{Webhook: &pb.Webhook{Url: "https://example.com/?n=caf\xe9"}}},
		"X-Name is not UTF-8":      {Settings: &pb.QueueSettings{Webhook: &pb.Webhook{Url: "https://example.com/", Headers: map[string]string{"X-Name": "caf\xe9"}}}},
		`"speed"`:                  {Clear: []string{"speed"}},
		"both set and cleared":     {Settings: &pb.QueueSettings{Rate: new(1.0)}, Clear: []string{"rate"}},
	} {
		if _, _, err := Merge(nil, req, time.Now()); err == nil || !strings.Contains(err.Message, want) {
			t.Errorf("%v gave %v, want %q", req, err, want)
		}
	}
}
