package settings

import (
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	pb "github.com/timerd/timerd/api/timerd/v1"
)

const (
	firstSecret  = secretPrefix + "aHVzaGh1c2hodXNoaHVzaGh1c2hodXNo"
	secondSecret = secretPrefix + "b3RoZXJvdGhlcm90aGVyb3RoZXJvdGhl"
)

var webhookNow = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// fullWebhook has "hush" in each of its secrets.
func fullWebhook() *pb.Webhook {
	return &pb.Webhook{
		Url: "https://hush:hush@example.com/due?code=hush1&code=hush2&hush==", Secret: firstSecret,
		Raw: new(true), TimeoutMs: new(int64(5000)), Headers: map[string]string{"Authorization": "Bearer hush"},
	}
}

func mustMergeWebhook(t *testing.T, old, change *pb.Webhook) (*pb.Webhook, string) {
	t.Helper()
	merged, made, err := mergeWebhook(old, change, webhookNow)
	if err != nil {
		t.Fatal(err)
	}
	return merged, made
}

func sameWebhook(t *testing.T, got, want *pb.Webhook) {
	t.Helper()
	if !proto.Equal(got, want) {
		t.Fatalf("got  %v\nwant %v", got, want)
	}
}

func TestAWebhookChangeKeepsWhatItDoesNotName(t *testing.T) {
	got, made := mustMergeWebhook(t, fullWebhook(), &pb.Webhook{Raw: new(false), Headers: map[string]string{"x-tenant": "7"}})
	want := fullWebhook()
	want.Raw, want.Headers["X-Tenant"] = new(false), "7"
	if sameWebhook(t, got, want); made != "" {
		t.Error("a second secret was made")
	}
	got, _ = mustMergeWebhook(t, got, &pb.Webhook{Raw: new(true), Headers: map[string]string{"X-TENANT": ""}})
	sameWebhook(t, got, fullWebhook())
}

func TestAReadHidesSecretsAndCanBeEditedAndSentBack(t *testing.T) {
	read := redactWebhook(fullWebhook())
	if text := read.String(); strings.Contains(text, "hush") || strings.Contains(text, secretPrefix) {
		t.Fatalf("a read shows %s", text)
	}
	read.Url = strings.Replace(read.Url, "/due", "/v2", 1)
	got, _ := mustMergeWebhook(t, fullWebhook(), read)
	want := fullWebhook()
	want.Url = strings.Replace(want.Url, "/due", "/v2", 1)
	sameWebhook(t, got, want)
}

func TestAnImportedWebhookIsOffUntilItHasItsSecrets(t *testing.T) {
	read := redactWebhook(fullWebhook())
	var imported *pb.Webhook
	for _, change := range []*pb.Webhook{read, read, {TimeoutMs: new(int64(5000))}} {
		if imported, _ = mustMergeWebhook(t, imported, change); !imported.GetOff() || imported.Secret != "" {
			t.Fatalf("after %v it is %v", change, imported)
		}
	}
	if _, _, err := mergeWebhook(imported, &pb.Webhook{Secret: firstSecret}, webhookNow); err == nil {
		t.Fatal("it was turned on without its header")
	}
	got, _ := mustMergeWebhook(t, imported, fullWebhook())
	sameWebhook(t, got, fullWebhook())
}

func TestSecretsAreMadeAndRotated(t *testing.T) {
	w, made := mustMergeWebhook(t, nil, &pb.Webhook{Url: "http://localhost/"})
	if _, err := SigningKey(made); err != nil || w.Secret != made {
		t.Fatalf("made %q for %v", made, w)
	}
	for range 2 { // the second is a retry
		w, _ = mustMergeWebhook(t, w, &pb.Webhook{Secret: secondSecret, RotateSecret: true})
		if w.Secret != secondSecret || w.PreviousSecret != made || w.PreviousSecretUntilMs != webhookNow.Add(24*time.Hour).UnixMilli() {
			t.Fatalf("rotated to %v", w)
		}
	}
	if redactWebhook(w).PreviousSecret != "" {
		t.Error("a read shows the previous secret")
	}
	w, _ = mustMergeWebhook(t, w, &pb.Webhook{Secret: firstSecret})
	sameWebhook(t, w, &pb.Webhook{Url: "http://localhost/", Secret: firstSecret})
}

func TestABadWebhookIsRefusedWithoutQuotingSecrets(t *testing.T) {
	for want, change := range map[string]*pb.Webhook{
		"must begin with":     {Url: "example.com/?k=hush"},
		"malformed":           {Url: "https://u:hush@example.com:x/"},
		"65535":               {Url: "https://u:hush@example.com:70000/"},
		"%23":                 {Url: "https://example.com/?k=hu#sh"},
		"Authorization again": {Url: "https://example.org/"},
		"url in full":         {Url: "https://REDACTED@example.org/", Headers: map[string]string{"Authorization": ""}},
		"base64":              {Secret: "hush"},
		"a colon":             {Headers: map[string]string{"Authorization: hush": "x"}},
		"line break":          {Headers: map[string]string{"A": "hush\r\nB: c"}},
		"twice":               {Headers: map[string]string{"A": "hush", "a": "hush"}},
		"which timerd sets":   {Headers: map[string]string{"webhook-id": "hush"}},
		"the limit is 8192":   {Headers: map[string]string{"A": strings.Repeat("hush", 3000)}},
		"at most an hour":     {TimeoutMs: new(int64(-1))},
		"the limit is 1000":   {Concurrency: new(uint32(1001))},
	} {
		_, _, err := mergeWebhook(fullWebhook(), change, webhookNow)
		if err == nil || !strings.Contains(err.Message, want) || strings.Contains(err.Message, "hush") {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}
