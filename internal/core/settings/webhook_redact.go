package settings

import (
	"net/url"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	pb "github.com/timerd/timerd/api/timerd/v1"
)

// redacted stands in for a value that no read returns.
const redacted = "REDACTED"

// redactWebhook returns what a read may show of w, which may be nil.
func redactWebhook(w *pb.Webhook) *pb.Webhook {
	if w == nil {
		return nil
	}
	shown := proto.CloneOf(w)
	shown.Url, shown.Secret, shown.PreviousSecret, shown.Redacted = redactURL(w.Url), "", "", true
	for name := range shown.Headers {
		shown.Headers[name] = redacted
	}
	return shown
}

// redactURL hides the user and password, and the values in the query, where many services take their keys.
func redactURL(text string) string {
	u, err := url.Parse(text)
	if err != nil {
		return redacted
	}
	if u.User != nil {
		u.User = url.User(redacted)
	}
	params := queryParams(u)
	for i, param := range params {
		params[i] = redactParam(param)
	}
	u.RawQuery = strings.Join(params, "&")
	return u.String()
}

func queryParams(u *url.URL) []string {
	if u.RawQuery == "" {
		return nil
	}
	return strings.Split(u.RawQuery, "&")
}

func redactParam(param string) string {
	if name, value, _ := strings.Cut(param, "="); strings.Trim(value, "=") != "" {
		return name + "=" + redacted
	}
	return redacted // a bare key, perhaps in base64
}

// unredactURL fills in, from the old URL, what a read hid in u.
func unredactURL(u *url.URL, oldText string) {
	old, err := url.Parse(oldText)
	if err != nil {
		return
	}
	if u.User.String() == redacted && old.User != nil {
		u.User = old.User
	}
	params, unused := queryParams(u), queryParams(old)
	for i, param := range params {
		if j := slices.IndexFunc(unused, func(was string) bool { return redactParam(was) == param }); j >= 0 {
			params[i] = unused[j]
			unused = slices.Delete(unused, j, j+1)
		}
	}
	u.RawQuery = strings.Join(params, "&")
}

func isRedactedURL(text string) bool {
	u, err := url.Parse(text)
	return err != nil || u.User.String() == redacted || slices.ContainsFunc(queryParams(u), func(param string) bool {
		return param != "" && param == redactParam(param)
	})
}

func sameOrigin(a, b string) bool {
	u, errA := url.Parse(a)
	v, errB := url.Parse(b)
	return errA == nil && errB == nil && u.Scheme == v.Scheme && strings.EqualFold(u.Host, v.Host)
}
