package webhook

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/timerd/timerd/internal/telemetry"
)

// maxRetryAfter keeps a receiver's mistake, such as a time given as seconds, from parking a timer for years.
const maxRetryAfter = 24 * time.Hour

// A failure is a request that did not get a 2xx.
type failure struct {
	status     int // zero if there was no reply
	retryAfter time.Duration
	// reason becomes the timer's last_error, which any reader sees. It has no part of the URL, and nothing that the receiver wrote.
	reason string
}

// isFinal reports whether the receiver never wants this firing.
func (f *failure) isFinal() bool { return f.status == http.StatusGone }

// isUnavailable reports whether any other firing would have failed too.
func (f *failure) isUnavailable() bool {
	switch f.status {
	case 0, http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return true
	}
	return false
}

func (f *failure) result() telemetry.WebhookResult {
	switch {
	case f == nil:
		return telemetry.WebhookDelivered
	case f.status == 0:
		return telemetry.WebhookUnanswered
	}
	return telemetry.WebhookRejected
}

func rejected(resp *http.Response, now time.Time) *failure {
	f := &failure{status: resp.StatusCode, retryAfter: retryAfter(resp.Header, now)}
	f.reason = strings.TrimSpace(fmt.Sprintf("webhook: HTTP %d %s", f.status, http.StatusText(f.status)))
	if f.status/100 == 3 {
		f.reason += "; redirects are not followed"
	}
	return f
}

func retryAfter(h http.Header, now time.Time) time.Duration {
	var wait time.Duration
	text := h.Get("Retry-After")
	if seconds, err := strconv.ParseUint(text, 10, 32); err == nil || errors.Is(err, strconv.ErrRange) {
		wait = time.Duration(seconds) * time.Second
	} else if at, err := http.ParseTime(text); err == nil {
		if theirs, err := http.ParseTime(h.Get("Date")); err == nil {
			now = theirs // the two clocks need not agree
		}
		wait = at.Sub(now)
	}
	return min(max(wait, 0), maxRetryAfter)
}

// unanswered uses its own words, as net/http's errors can quote what the other end sent.
func unanswered(err error, timeout time.Duration) *failure {
	reason := "the reply was not valid HTTP, or the TLS handshake failed"
	if errors.Is(err, errForbiddenAddress) {
		reason = errForbiddenAddress.Error()
	} else if _, ok := errors.AsType[*net.DNSError](err); ok {
		reason = "the host's name could not be resolved"
	} else if errors.Is(err, context.DeadlineExceeded) {
		reason = fmt.Sprintf("no reply within %v", timeout)
	} else if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		reason = "the server's certificate has expired, is for another name, or is from an unknown authority"
	} else if errno, ok := errors.AsType[syscall.Errno](err); ok {
		reason = errno.Error()
	} else if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		reason = "the connection closed before the reply"
	}
	return &failure{reason: "webhook: " + reason}
}
