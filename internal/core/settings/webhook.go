package settings

import (
	"cmp"
	"crypto/rand"
	"encoding/base64"
	"maps"
	"net/textproto"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"golang.org/x/net/http/httpguts"
	"google.golang.org/protobuf/proto"

	pb "github.com/timerd/timerd/api/timerd/v1"
	"github.com/timerd/timerd/internal/refusal"
)

const (
	secretPrefix = "whsec_"
	// Standard Webhooks sets these bounds on a key.
	minKeyBytes, maxKeyBytes = 24, 64
	// rotationOverlap is how long a receiver has to take up a new secret.
	rotationOverlap = 24 * time.Hour

	maxWebhookURL         = 4 << 10
	maxWebhookHeaders     = 8 << 10
	maxWebhookTimeout     = time.Hour
	maxWebhookConcurrency = 1000
)

// ownHeaders are set by timerd or by HTTP itself.
var ownHeaders = []string{
	"Connection", "Content-Length", "Expect", "Host", "Keep-Alive", "Te", "Trailer", "Transfer-Encoding", "Upgrade",
	"Webhook-Id", "Webhook-Signature", "Webhook-Timestamp", "Timerd-Attempt", "Timerd-Id", "Timerd-Queue",
}

// mergeWebhook changes what change names, and keeps the rest of old, which may be nil.
// It returns the secret if it made one. No error quotes a secret, a URL or a header's value.
//
// A change may come from a read, and so be redacted. What the read hid is then taken from old.
// With no old webhook to take it from, as in an import, the new one is off.
func mergeWebhook(old, change *pb.Webhook, now time.Time) (merged *pb.Webhook, madeSecret string, err *refusal.Error) {
	merged = proto.CloneOf(cmp.Or(old, new(pb.Webhook)))
	merged.Raw = cmp.Or(change.Raw, merged.Raw)
	merged.TimeoutMs = cmp.Or(change.TimeoutMs, merged.TimeoutMs)
	merged.Concurrency = cmp.Or(change.Concurrency, merged.Concurrency)
	if merged.Off = nil; isOff(old, change) {
		merged.Off = new(true)
	}
	if err := mergeURL(merged, change.Url); err != nil {
		return nil, "", err
	}
	if err := mergeHeaders(merged, change.Headers, sameOrigin(old.GetUrl(), merged.Url)); err != nil {
		return nil, "", err
	}
	if madeSecret, err = mergeSecret(merged, change, now); err != nil {
		return nil, "", err
	}
	if err := checkWebhook(merged); err != nil {
		return nil, "", err
	}
	return merged, madeSecret, nil
}

func isOff(old, change *pb.Webhook) bool {
	switch {
	case change.Redacted && old == nil && change.Secret == "":
		return true
	case change.Off != nil:
		return *change.Off
	case change.Secret != "", change.Url != "" && !change.Redacted:
		return false
	}
	return old.GetOff()
}

func mergeURL(w *pb.Webhook, text string) *refusal.Error {
	text = strings.TrimSpace(text)
	if text == "" && w.Url != "" {
		return nil
	}
	u, err := url.Parse(text)
	switch {
	case text == "":
		return refusal.Invalid("a new webhook needs a url")
	case len(text) > maxWebhookURL:
		return refusal.Invalid("the webhook's url is %d bytes; the limit is %d", len(text), maxWebhookURL)
	case err != nil || strings.Contains(u.RawQuery, " "):
		return refusal.Invalid("the webhook's url is malformed; look for a bad port, or a space or other character that needs percent-encoding")
	case u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "":
		return refusal.Invalid("the webhook's url must begin with https:// or http://, and a host")
	case u.Fragment != "":
		return refusal.Invalid("the webhook's url has a #, and what follows it would never be sent; remove it, or write it as %%23")
	}
	if _, err := strconv.ParseUint(cmp.Or(u.Port(), "0"), 10, 16); err != nil {
		return refusal.Invalid("the port in the webhook's url is over 65535")
	}
	if sameOrigin(w.Url, text) {
		unredactURL(u, w.Url)
	}
	w.Url = u.String()
	return nil
}

// mergeHeaders keeps the old values only for the same origin. Otherwise
// anyone who may change the URL could have them sent to a server of their own.
func mergeHeaders(w *pb.Webhook, changes map[string]string, keepValues bool) *refusal.Error {
	headers := map[string]string{}
	for name, value := range w.Headers {
		if headers[name] = redacted; keepValues {
			headers[name] = value
		}
	}
	seen := map[string]bool{}
	for name, value := range changes {
		name, value = textproto.CanonicalMIMEHeaderKey(name), strings.TrimSpace(value)
		switch {
		case !httpguts.ValidHeaderFieldName(name): // it may be a whole "Name: value", so it is not quoted
			return refusal.Invalid("the name of a webhook header is empty, or has a space, a colon or another character that HTTP forbids")
		case seen[name]:
			return refusal.Invalid("the webhook header %.64s is given twice", name)
		case slices.Contains(ownHeaders, name):
			return refusal.Invalid("a webhook cannot set the header %s, which timerd sets", name)
		case !httpguts.ValidHeaderFieldValue(value):
			return refusal.Invalid("the value of the webhook header %.64s has a line break or another control character", name)
		case value == "":
			delete(headers, name)
		case value != redacted || headers[name] == "":
			headers[name] = value
		}
		seen[name] = true
	}
	w.Headers = headers
	return nil
}

func mergeSecret(w, change *pb.Webhook, now time.Time) (made string, err *refusal.Error) {
	secret := strings.TrimSpace(change.Secret)
	if secret == "" && (change.RotateSecret || w.Secret == "" && !w.GetOff()) {
		key := make([]byte, 32)
		rand.Read(key)
		made = secretPrefix + base64.StdEncoding.EncodeToString(key)
		secret = made
	}
	if secret != "" && secret != w.Secret { // the same secret again is a retry, and changes nothing
		if _, err := SigningKey(secret); err != nil {
			return "", err
		}
		w.PreviousSecret, w.PreviousSecretUntilMs = w.Secret, 0
		if w.Secret = secret; change.RotateSecret && w.PreviousSecret != "" {
			w.PreviousSecretUntilMs = now.Add(rotationOverlap).UnixMilli()
		}
	}
	if w.PreviousSecretUntilMs <= now.UnixMilli() {
		w.PreviousSecret, w.PreviousSecretUntilMs = "", 0
	}
	return made, nil
}

// SigningKey returns the key that a webhook's secret spells.
func SigningKey(secret string) ([]byte, *refusal.Error) {
	encoded, hasPrefix := strings.CutPrefix(secret, secretPrefix)
	key, err := base64.StdEncoding.DecodeString(encoded)
	if !hasPrefix || err != nil || len(key) < minKeyBytes || len(key) > maxKeyBytes {
		return nil, refusal.Invalid("a webhook's secret is %s and then %d to %d random bytes in base64; leave it out to have one made", secretPrefix, minKeyBytes, maxKeyBytes)
	}
	return key, nil
}

func checkWebhook(w *pb.Webhook) *refusal.Error {
	size := 0
	for _, name := range slices.Sorted(maps.Keys(w.Headers)) {
		if !utf8.ValidString(w.Headers[name]) {
			return refusal.Invalid("the value of the webhook header %.64s is not UTF-8", name)
		}
		if size += len(name) + len(w.Headers[name]); w.Headers[name] == redacted && !w.GetOff() {
			return refusal.Invalid("give the value of the webhook header %.64s again, or remove it: a value is not exported, nor kept for another host", name)
		}
	}
	switch {
	case !utf8.ValidString(w.Url):
		return refusal.Invalid("the webhook's url is not UTF-8; percent-encode it")
	case isRedactedURL(w.Url) && !w.GetOff():
		return refusal.Invalid("give the webhook's url in full, with nothing %s: its credentials are not exported, nor kept for another host", redacted)
	case size > maxWebhookHeaders:
		return refusal.Invalid("the webhook's headers are %d bytes; the limit is %d", size, maxWebhookHeaders)
	case w.GetTimeoutMs() < 0 || w.GetTimeoutMs() > maxWebhookTimeout.Milliseconds():
		return refusal.Invalid("the webhook's timeout is %d ms; it must be positive, and at most an hour", w.GetTimeoutMs())
	case w.GetConcurrency() > maxWebhookConcurrency:
		return refusal.Invalid("the webhook's concurrency is %d; the limit is %d", w.GetConcurrency(), maxWebhookConcurrency)
	}
	return nil
}
