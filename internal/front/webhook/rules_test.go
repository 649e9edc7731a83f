package webhook

import (
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"time"
)

// This calls the dialer's check as a function, and opens no socket.
func TestOnlyPublicAndAllowedAddressesPass(t *testing.T) {
	private := strings.Fields(`127.0.0.1 127.8.9.10 [::1] 0.0.0.0 [::] 10.1.2.3 172.16.0.1 192.168.1.1 169.254.169.254 100.100.100.200
		224.0.0.1 [fd00:ec2::254] [fe80::1%eth0] [::ffff:10.1.2.3] [::ffff:127.0.0.1] [64:ff9b::a01:203] [2002:a01:203::] name`)
	for _, test := range []struct {
		allowed []netip.Prefix
		pass    string
	}{
		{nil, ""},
		{Loopback, "127.0.0.1 127.8.9.10 [::1] [::ffff:127.0.0.1]"},
		{[]netip.Prefix{netip.MustParsePrefix("10.1.0.0/16"), netip.MustParsePrefix("fe80::/10")}, "10.1.2.3 [fe80::1%eth0] [::ffff:10.1.2.3]"},
	} {
		var passed []string
		for _, host := range append(private, "8.8.8.8", "[2606:4700::1111]") {
			if newGuard(test.allowed).check("tcp", host+":8443", nil) == nil {
				passed = append(passed, host)
			}
		}
		if got, want := strings.Join(passed, " "), strings.TrimSpace(test.pass+" 8.8.8.8 [2606:4700::1111]"); got != want {
			t.Errorf("allowing %v passes %s, want %s", test.allowed, got, want)
		}
	}
}

func TestRetryAfterIsSecondsOrADate(t *testing.T) {
	now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	for text, want := range map[string]time.Duration{
		"": 0, "soon": 0, "-5": 0, "120": 2 * time.Minute, "99999999999999": maxRetryAfter,
		"Tue, 01 Jan 2030 00:10:00 GMT": 10 * time.Minute, "Mon, 01 Jan 2029 00:00:00 GMT": 0,
	} {
		if got := retryAfter(http.Header{"Retry-After": {text}}, now); got != want {
			t.Errorf("%q is %v, want %v", text, got, want)
		}
	}
}

func TestProbesSlowDownUnlessTheFiringMayBeAtFault(t *testing.T) {
	h, now := new(health), time.Now()
	h.beginWatch(func(error) {}, now)
	fail := func(status int, attempt uint32) time.Duration {
		h.record(&failure{status: status}, attempt, now)
		rest := max(h.rest(now), 0)
		now = now.Add(rest)
		return rest
	}
	for range failingAfter - 1 {
		if fail(503, 1) != 0 {
			t.Fatal("it rests too soon")
		}
	}
	for _, seconds := range []time.Duration{1, 2, 4, 8, 16, 30, 30} {
		if rest := fail(503, 2); rest != seconds*time.Second {
			t.Fatalf("it rests for %v, want %d s", rest, seconds)
		}
	}
	if rest := fail(500, 2); rest != minRest {
		t.Errorf("a firing that fails again holds back the others for %v", rest)
	}
	if h.record(nil, 1, now); fail(503, 1) != 0 {
		t.Error("a success did not end the probing")
	}
}

func TestMessageIDsTellNamesApart(t *testing.T) {
	if id := messageID("a", "bc", 1); id == messageID("ab", "c", 1) || id == messageID("a", "bc", 2) {
		t.Error("two firings have one id")
	}
}
